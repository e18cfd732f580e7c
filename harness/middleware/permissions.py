"""Who may call which tool: allow lists, approval by a person, and the audit log of calls."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Collection, Iterable, Mapping

from ...core.audit import AuditLog, ReportedCall, digest
from ...core.backend import Backend
from ...core.concurrency import call_nonblocking
from ...core.errors import CheckreinError
from ...core.jsontext import parse_or_keep
from ...tracing import names
from ...tracing.privacy.rules import pseudonym
from ...tracing.sdk.outbox import Outbox
from ...tracing.sdk.task_context import active_task
from ..durable.spans import send_approval
from ..execute import tool_error
from ..requests import Answer, ToolRequest
from ..run_mode import current_mode
from ..scope import AllowList, Scope
from ..step import Proceed, Step
from ..tools.base import BadArgumentsError, Tool, as_name_list, call_by_name, matches_any
from .journal import durable_run
from .spans import answer_with

_EDITED = "A person changed the arguments to"


async def load_tools(scope: Scope) -> None:
    """Offer the agent's own tools and those of its MCP servers, filtered by the allow list.

    The servers' listings and the allow list's result are recorded, so a resume or a replay does not ask for them again.
    """
    agent = scope.agent
    if not agent.servers and agent.allow_tools is None:
        return
    served: list[Tool] = []
    for server in agent.servers:
        served += server.tools(await scope.recorded("mcp_tools", server.listing))
    tools = agent.tools_for(scope.prompt, served)
    built_in = {name: each for name, each in scope.tools.items() if name not in tools}
    if agent.allow_tools is not None:
        allowed = await scope.recorded("allowed_tools", lambda: _allowed_names(scope))
        tools = {name: each for name, each in tools.items() if matches_any(name, allowed)}
        scope.listed = frozenset(tools)
    scope.offer(tools | built_in)


def merge_tools(agent: str, own: dict[str, Tool], served: Iterable[Tool]) -> dict[str, Tool]:
    """Return the agent's own tools together with its servers' tools. Raise if two have the same name."""
    tools = dict(own)
    for each in served:
        if tools.setdefault(each.name, each) is not each:
            raise CheckreinError(
                f"The agent {agent} has two tools named {each.name}. "
                "Give its MCP server a `prefix`, or leave one out with `only`."
            )
    return tools


def check_allow_list(agent: str, rule: AllowList | None, tools: Collection[str]) -> None:
    """Raise `CheckreinError` if the allow list `rule` names a tool that is not in `tools`.

    A rule that is a function is not checked, and neither is a name that contains `*`.
    """
    if rule is None or callable(rule):
        return
    lists = rule.values() if isinstance(rule, Mapping) else [rule]
    if unknown := {name for each in lists for name in as_name_list(each) if "*" not in name and name not in tools}:
        raise CheckreinError(
            f"`allow_tools` names tools that the agent {agent} lacks: {', '.join(sorted(unknown))}. "
            f"The agent has: {', '.join(tools) or 'none'}."
        )


async def allow_list(step: Step, proceed: Proceed) -> Answer:
    """Middleware that refuses a tool call if the agent's `allow_tools` no longer lets the user call that tool.

    The list was already applied when the task started. It is checked again here because the task may since have waited
    for days.
    """
    if (tool := step.tool) and not await is_allowed(step):
        return await answer_with(step, tool_error(f"this user may not use {tool.name}.", "blocked", ran=False))
    return await proceed(step)


async def is_allowed(step: Step) -> bool:
    """Return whether the user may still call the step's tool."""
    tool = step.tool
    return not (tool and tool.name in step.scope.listed) or matches_any(tool.name, await _allowed_names(step.scope))


async def _allowed_names(scope: Scope) -> list[str]:
    rule, context = scope.agent.allow_tools, scope.context
    if callable(rule):
        rule = await call_nonblocking(call_by_name, rule, {"user": context.user, "metadata": context.metadata})
    elif isinstance(rule, Mapping):
        by_user = {str(user): names for user, names in rule.items()}
        if not current_mode().is_production:  # a redacted trace has only the user's pseudonym
            by_user |= {pseudonym(user): names for user, names in by_user.items()}
        rule = by_user.get("*" if scope.user is None else scope.user, by_user.get("*"))
    return sorted(as_name_list(rule or ()))


async def approval(step: Step, proceed: Proceed) -> Answer:
    """If a tool call needs approval, suspend the task until a person approves, edits or rejects the call.

    Outside production, as in an evaluation, no approval is asked for.
    """
    request, run = step.request, durable_run(step.owner)
    if not isinstance(request, ToolRequest) or request.tool is None or not current_mode().is_production:
        return await proceed(step)
    if not (run and run.question(step, "approval")) and not _needs_approval(step, request, request.tool):
        return await proceed(step)
    if run is None:
        raise CheckreinError(
            f"The tool {request.tool.name} needs approval and did not run, because this task cannot wait for it. That "
            "needs a durable Agent that is not called inside another task, and that can reach its workspace or server."
        )
    decision = await run.decision(step, "approval")
    asked = run.question(step, "approval")
    details = {names.APPROVAL: decision.word, names.REASON: decision.reason, names.APPROVER: decision.by}
    step.notes.approval = send_approval(
        step, request.call, details, asked.asked_ns if asked else decision.time_ns, decision.time_ns
    )
    if not decision.approved:
        cause = f"this call was rejected, and did not run. {decision.reason or ''}"
        return await answer_with(step, tool_error(cause, "rejected", ran=False))
    if decision.arguments:
        edited = dataclasses.replace(request.call, arguments=decision.arguments)
        step = step.changed(call=edited, preface=f"{_EDITED} {decision.arguments}.\n")
    return await proceed(step)


def without_preface(content: str) -> str:
    """Return a tool's result without the note that a person edited its arguments.

    The note ends with a full stop and a line break, which cannot occur in the JSON of the arguments.
    """
    return content.partition(".\n")[2] if content.startswith(_EDITED) else content


def _needs_approval(step: Step, request: ToolRequest, tool: Tool) -> bool:
    rule = tool.options.approval
    if not rule:
        return False
    try:
        arguments = tool.bind(request.call.arguments) if step.owner else parse_or_keep(request.call.arguments)
    except BadArgumentsError:
        return False  # the call cannot run, and the model gets the error
    if step.owner:
        arguments |= dict.fromkeys(tool.context_names, step.owner.context)
    return bool(call_by_name(rule, arguments)) if callable(rule) else True


async def audit(step: Step, proceed: Proceed) -> Answer:
    """Record a production task's tool call in the audit log.

    This does nothing for a durable task, whose calls are added to the audit log when they are written to its journal.
    """
    request, task = step.request, active_task()
    if isinstance(request, ToolRequest) and task and not durable_run(step.owner) and current_mode().is_audited:
        trace_id = f"{task.span.get_span_context().trace_id:032x}"
        call = ReportedCall(trace_id, task.inherited[names.AGENT], request.call.name, digest(request.call.arguments))
        _outbox(task.backend).put(call)
    return await proceed(step)


@functools.lru_cache(maxsize=8)
def _outbox(backend: Backend) -> Outbox[ReportedCall]:
    return Outbox("audit events", lambda calls: backend.open(AuditLog).add_calls(calls))
