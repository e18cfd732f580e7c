"""A write never runs twice. Its start is on disk before it runs, and a start with no outcome goes to a person."""

from dataclasses import dataclass, field

from ..executor import IN_DOUBT, tool_error
from ..steps import Answer, Halt, Proceed, Step, ToolRequest, ToolResult
from ..tools.base import NoAnswerError
from .trace import answer_with

_NOT_REPEATED = "it is not known whether this call took effect, and it was not repeated."


@dataclass
class _UncertainWrites:
    calls: set[tuple[str, str]] = field(default_factory=set)  # by tool and arguments


async def track_uncertain_writes(step: Step, proceed: Proceed) -> Answer:
    """Remember each write that may have taken effect though it ended in an error, until the same call succeeds."""
    answer = await proceed(step)
    if step.writes and isinstance(step.request, ToolRequest) and isinstance(answer, ToolResult):
        if not answer.error_type:
            step.scope.state(_UncertainWrites).calls.discard(step.request.key)
        elif IN_DOUBT in answer.content or answer.error_type == "unknown_outcome":
            step.scope.state(_UncertainWrites).calls.add(step.request.key)
    return answer


async def at_most_once(step: Step, proceed: Proceed) -> Answer:
    run = step.run
    if not step.writes or step.tool is None or not isinstance(step.request, ToolRequest):
        return await proceed(step)
    if step.request.key in step.scope.state(_UncertainWrites).calls or (run and run.began(step)):
        decision = await run.decision(step, "outcome") if run else None
        if not (decision and decision.approved):
            cause = f"{_NOT_REPEATED} {(decision and decision.reason) or ''}"
            return await answer_with(step, tool_error(cause, "unknown_outcome"))
        if decision.result is not None:
            return await answer_with(step, ToolResult(decision.result))
    if run:
        await run.note_start(step)
    try:
        return await proceed(step)
    except NoAnswerError as error:
        if run:
            await run.decision(step, "outcome", is_new=True)
        raise Halt("stopped", f"{step.tool.name} gave {error}, and may or may not have taken effect.") from error
