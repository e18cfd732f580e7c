"""Tool calls that wait for a person."""

import dataclasses

from ...core.errors import CheckreinError
from ...core.jsontext import parse_or_keep
from ...tracing import names
from ..durable.spans import send_approval
from ..executor import tool_error
from ..interception import current_interception
from ..steps import Answer, Proceed, Step, ToolRequest
from ..tools.base import BadArgumentsError, Tool, call_by_name
from .trace import answer_with

_EDITED = "A person changed the arguments to"


async def approval(step: Step, proceed: Proceed) -> Answer:
    request, run = step.request, step.run
    if not isinstance(request, ToolRequest) or request.tool is None or current_interception():
        return await proceed(step)
    if not (run and run.question(step, "approval")) and not _needs_approval(step, request, request.tool):
        return await proceed(step)
    if run is None:
        raise CheckreinError(
            f"The tool {request.tool.name} needs approval and did not run, because this task cannot wait. Only a "
            "durable Agent can, when it is not called inside another task and its workspace or server is in reach."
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
    """The result as the tool gave it. JSON holds no full stop at the end of a line."""
    return content.partition(".\n")[2] if content.startswith(_EDITED) else content


def _needs_approval(step: Step, request: ToolRequest, tool: Tool) -> bool:
    rule = tool.options.approval
    if not rule:
        return False
    try:
        arguments = tool.bind(request.call.arguments) if step.owner else parse_or_keep(request.call.arguments)
    except BadArgumentsError:
        return False  # it cannot run, and goes back to the model
    if step.owner:
        arguments |= dict.fromkeys(tool.context_names, step.owner.context)
    return bool(call_by_name(rule, arguments)) if callable(rule) else True
