"""Enforcing a task's limits on steps, tokens, dollars and time.

A sub-agent's steps count against its own limits and against those of every agent above it.
"""

import asyncio
import time

from ..budget import StepCharge, UsageLedger
from ..execute import tool_error
from ..models import ModelError
from ..requests import Answer, LimitError, ToolRequest
from ..run_mode import current_mode
from ..step import Proceed, Step
from ..tools.base import NoAnswerError
from .journal import durable_run


async def budget(step: Step, proceed: Proceed) -> Answer:
    """Raise `LimitError` if a limit forbids the step. Otherwise run it, and count the step and its cost."""
    _check_recorded_limits(step)
    if (reason := _earlier_stop_reason(step)) and not _was_admitted(step):
        raise LimitError(reason)
    for ledger in step.scope.ledger.with_parents():
        if (limit := ledger.limit_reached(ledger.budget)) and not _won_race(step, ledger, limit):
            raise LimitError(f"It reached {limit}.")
    step.scope.ledger.count(step.path)
    return await meter(step, proceed)


async def meter(step: Step, proceed: Proceed) -> Answer:
    """Run the step, and then add its cost to the scope's usage ledger. No limit is checked."""
    answer = await proceed(step)
    if step.notes.charge:
        step.scope.ledger.add_charge(StepCharge(step.notes.charge, step.notes.replayed))
    return answer


def _check_recorded_limits(step: Step) -> None:
    """End a replay with a divergence if it continues past the point where a limit stopped the recorded task.

    That happens if a limit has been raised since. Do nothing outside a replay, if the recording has `step`, or if the
    agent's current limits stop `step` too.
    """
    if not (replay := current_mode().recorded_run) or replay.plays(step.path):
        return
    ledgers = list(step.scope.ledger.with_parents())
    if any(ledger.limit_reached(ledger.budget) for ledger in ledgers):
        return
    if limit := next(filter(None, map(_recorded_limit_reached, ledgers)), None):
        raise replay.diverge_at_limit(step.path, limit)


def _won_race(step: Step, ledger: UsageLedger, limit: str) -> bool:
    """Return whether this step should run although `limit` is reached, because it ran before the resume or replay.

    Parallel steps race for a shared budget, so timing decides which of them start before it runs out. A resume or a
    replay must let the same steps through, whatever its own timing.
    """
    is_sequential = ledger is step.scope.ledger and not isinstance(step.request, ToolRequest)
    return not is_sequential and _was_admitted(step) and _recorded_limit_reached(ledger) == limit


def _recorded_limit_reached(ledger: UsageLedger) -> str | None:
    """Describe the limit that the usage in `ledger` has reached, or return None if it has reached none.

    In a replay, the usage is compared with the limits that the recorded task had. If those are unknown, or if this is
    not a replay, it is compared with `ledger.budget`.
    """
    replay = current_mode().recorded_run
    recorded = replay.budget_of(ledger.agent) if replay and ledger.agent is not None else None
    return ledger.limit_reached(recorded or ledger.budget)


def _earlier_stop_reason(step: Step) -> str | None:
    """In a resume or a replay, return why the sub-agent that `step` belongs to stopped in the original run.

    Return None if it did not stop. The calling agent's later steps were based on that stop, so the sub-agent must stop
    again.
    """
    if replay := current_mode().recorded_run:
        return replay.stop_reason(step.path)
    run = durable_run(step.owner)
    return run.enclosing_stop_reason(step) if run else None


def _was_admitted(step: Step) -> bool:
    """In a resume or a replay, return whether `step` also ran in the original run. Otherwise return False."""
    if replay := current_mode().recorded_run:
        return replay.plays(step.path)
    run = durable_run(step.owner)
    return run is not None and (run.began(step) or bool(run.entries_inside(step)))


async def task_timeout(step: Step, proceed: Proceed) -> Answer:
    """Enforce the task's `max_seconds`. A write tool that has started may finish, so that its outcome is known."""
    if step.scope.deadline is None:
        return await proceed(step)
    if (left := step.scope.deadline - time.monotonic()) > 0:
        try:
            async with asyncio.timeout(None if step.writes else left) as limit:
                return await proceed(step)
        except TimeoutError:
            if not limit.expired():
                raise
    raise LimitError("It reached its time limit.")


async def step_timeout(step: Step, proceed: Proceed) -> Answer:
    """Enforce `max_step_seconds`.

    A sync tool cannot be cancelled: its thread continues, and its result is discarded.
    """
    if (seconds := step.scope.agent.max_step_seconds) is None:
        return await proceed(step)
    try:
        async with asyncio.timeout(seconds) as limit:
            return await proceed(step)
    except TimeoutError:
        if not limit.expired():
            raise
    cause = f"no answer within {seconds:g} s"
    if step.writes:
        raise NoAnswerError(cause)
    if isinstance(step.request, ToolRequest):
        return tool_error(cause, "timeout")
    raise ModelError(f"The model gave {cause}.")
