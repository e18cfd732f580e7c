"""Which tools one task gets: the agent's own and its servers', less those that its user may not use."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import TYPE_CHECKING

from ...core.errors import CheckreinError
from ...core.threads import call
from ...tracing.privacy.rules import pseudonym
from ..executor import tool_error
from ..interception import current_interception
from ..steps import Answer, Proceed, Step
from ..tools.base import Tool, as_name_list, call_by_name, matches_any
from .trace import answer_with

if TYPE_CHECKING:
    from ..scope import Scope

AllowList = Collection[str] | Mapping[str, Collection[str]] | Callable[..., Iterable[str]]


async def load_tools(scope: Scope) -> None:
    """Both answers are recorded, so a resume and a replay ask neither a server nor the allow list."""
    agent = scope.agent
    if not agent.servers and agent.allow_tools is None:
        return
    served: list[Tool] = []
    for server in agent.servers:
        served += server.tools(await scope.recorded("mcp_tools", server.listing))
    tools = agent.tools_for(scope.prompt, served)
    built_in = {name: each for name, each in scope.tools.items() if name not in tools}
    if agent.allow_tools is not None:
        allowed = await scope.recorded("allowed_tools", lambda: _allowed(scope))
        tools = {name: each for name, each in tools.items() if matches_any(name, allowed)}
        scope.listed = frozenset(tools)
    scope.offer(tools | built_in)


def merge_tools(agent: str, own: dict[str, Tool], served: Iterable[Tool]) -> dict[str, Tool]:
    tools = dict(own)
    for each in served:
        if tools.setdefault(each.name, each) is not each:
            raise CheckreinError(
                f"The agent {agent} has two tools named {each.name}. "
                "Give its MCP server a `prefix`, or leave one out with `only`."
            )
    return tools


def check_allow_list(agent: str, rule: AllowList | None, tools: Collection[str]) -> None:
    if rule is None or callable(rule):
        return
    lists = rule.values() if isinstance(rule, Mapping) else [rule]
    if unknown := {name for each in lists for name in as_name_list(each) if "*" not in name and name not in tools}:
        raise CheckreinError(
            f"`allow_tools` names tools that the agent {agent} lacks: {', '.join(sorted(unknown))}. "
            f"The agent has: {', '.join(tools) or 'none'}."
        )


async def allow_list(step: Step, proceed: Proceed) -> Answer:
    """A task may wait for days, so the list is asked again before a call really runs."""
    if (tool := step.tool) and not await is_allowed(step):
        return await answer_with(step, tool_error(f"this user may not use {tool.name}.", "blocked", ran=False))
    return await proceed(step)


async def is_allowed(step: Step) -> bool:
    tool = step.tool
    return not (tool and tool.name in step.scope.listed) or matches_any(tool.name, await _allowed(step.scope))


async def _allowed(scope: Scope) -> list[str]:
    rule, context = scope.agent.allow_tools, scope.context
    if callable(rule):
        rule = await call(call_by_name, rule, {"user": context.user, "metadata": context.metadata})
    elif isinstance(rule, Mapping):
        by_user = {str(user): names for user, names in rule.items()}
        if current_interception():  # a fork or a shadow of a redacted trace knows its user only so
            by_user |= {pseudonym(user): names for user, names in by_user.items()}
        rule = by_user.get("*" if scope.user is None else scope.user, by_user.get("*"))
    return sorted(as_name_list(rule or ()))
