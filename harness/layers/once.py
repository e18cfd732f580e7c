"""A write never runs twice. Its start is on disk before it runs, and a start with no outcome goes to a person."""

from ..executor import tool_error
from ..steps import Answer, Halt, Proceed, Step, ToolResult
from ..toolbox.tools import NoAnswerError
from .trace import answer_with


async def once(step: Step, proceed: Proceed) -> Answer:
    run = step.run
    if not step.writes or step.tool is None:
        return await proceed(step)
    if run and run.began(step):
        decision = await run.decision(step, "outcome")
        if not decision.approved:
            cause = f"it is not known whether this call took effect, and it was not repeated. {decision.reason or ''}"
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
