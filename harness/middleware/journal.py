"""Durability: answering finished steps from the task's journal, and making sure that a write never runs twice.

The `durable` package stores the journal.
"""

from dataclasses import dataclass, field
from typing import cast

from ..budget import StepCharge
from ..durable.run import DurableRun
from ..execute import OUTCOME_UNKNOWN, tool_error
from ..models import ModelError
from ..requests import Answer, Halt, ToolRequest, ToolResult, parse_path
from ..scope import Scope
from ..step import Proceed, Step
from ..tools.base import NoAnswerError
from .spans import answer_with

_NOT_REPEATED = "it is not known whether this call took effect, and it was not repeated."


def durable_run(scope: Scope | None) -> DurableRun | None:
    """Return the journal writer of the scope's task, or None if the task keeps no journal."""
    return cast("DurableRun | None", scope.run) if scope else None


async def journal(step: Step, proceed: Proceed) -> Answer:
    """Middleware that saves each step's outcome in the task's journal, and reuses it when the task is resumed.

    A step that the journal shows as finished is answered from there, and does not run again. Before any other step
    runs, the task pauses or stops if a person has asked it to.
    """
    run = durable_run(step.owner)
    if run is None:
        return await proceed(step)
    step = step.with_instructions(run.instructions_for(step))
    if (answer := run.recall(step)) is not None:
        for inner in run.entries_inside(step):  # nested steps are not issued again, but count toward limits
            if not (inner.is_internal or inner.stop):
                step.scope.ledger.count(parse_path(inner.path))
            if inner.charge:
                step.scope.ledger.add_charge(StepCharge(inner.charge))
        return answer
    run.check_signals()
    try:
        answer = await proceed(step)
    except ModelError as error:
        await run.record_outcome(step, error)
        raise
    await run.record_outcome(step, answer)
    return answer


@dataclass
class _UncertainWrites:
    calls: set[tuple[str, str]] = field(default_factory=set)  # each is a `ToolRequest.key`


async def track_uncertain_writes(step: Step, proceed: Proceed) -> Answer:
    """Middleware that remembers each call of a write tool that failed but may have taken effect, as after a timeout.

    `at_most_once` uses this to keep the model from repeating the call. The call is forgotten once the same tool
    succeeds with the same arguments.
    """
    answer = await proceed(step)
    if step.writes and isinstance(step.request, ToolRequest) and isinstance(answer, ToolResult):
        if not answer.error_type:
            step.scope.state(_UncertainWrites).calls.discard(step.request.key)
        elif OUTCOME_UNKNOWN in answer.content or answer.error_type == "unknown_outcome":
            step.scope.state(_UncertainWrites).calls.add(step.request.key)
    return answer


async def at_most_once(step: Step, proceed: Proceed) -> Answer:
    """Middleware that keeps a write tool's call from running twice by accident.

    The call's start is recorded in the journal before it runs. If an earlier attempt may have taken effect, the call is
    not simply repeated: a durable task waits for a person to decide, and in any other task the model gets an error.
    """
    run = durable_run(step.owner)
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
        await run.record_start(step)
    try:
        return await proceed(step)
    except NoAnswerError as error:
        if run:
            await run.decision(step, "outcome", is_new=True)
        raise Halt("stopped", f"{step.tool.name} gave {error}, and may or may not have taken effect.") from error
