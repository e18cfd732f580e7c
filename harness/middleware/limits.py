"""Limits on a task. A sub-agent's steps count against its own limits and those of every agent above it."""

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
    _notice_a_raised_limit(step)
    if (reason := _earlier_stop(step)) and not _was_admitted(step):
        raise LimitError(reason)
    for ledger in step.scope.ledger.with_parents():
        if (limit := ledger.limit_reached(ledger.budget)) and not _won_a_race(step, ledger, limit):
            raise LimitError(f"It reached {limit}.")
    step.scope.ledger.count(step.path)
    return await meter(step, proceed)


async def meter(step: Step, proceed: Proceed) -> Answer:
    answer = await proceed(step)
    if step.notes.charge:
        step.scope.ledger.add_charge(StepCharge(step.notes.charge, step.notes.replayed))
    return answer


def _notice_a_raised_limit(step: Step) -> None:
    """A replay diverges where its source's limits would stop it, and its own do not."""
    if not (replay := current_mode().recorded_run) or replay.plays(step.path):
        return
    ledgers = list(step.scope.ledger.with_parents())
    if any(ledger.limit_reached(ledger.budget) for ledger in ledgers):
        return
    if limit := next(filter(None, map(_limit_in_source, ledgers)), None):
        raise replay.diverge_at_limit(step.path, limit)


def _won_a_race(step: Step, ledger: UsageLedger, limit: str) -> bool:
    """Parallel work races for a budget that it shares, so a resume or a replay lets the first run's winners through."""
    is_alone = ledger is step.scope.ledger and not isinstance(step.request, ToolRequest)
    return not is_alone and _was_admitted(step) and _limit_in_source(ledger) == limit


def _limit_in_source(ledger: UsageLedger) -> str | None:
    """The limit that would now be reached under the budget of a replay's source. Any other run has only its own."""
    replay = current_mode().recorded_run
    recorded = replay.budget_of(ledger.agent) if replay and ledger.agent is not None else None
    return ledger.limit_reached(recorded or ledger.budget)


def _earlier_stop(step: Step) -> str | None:
    """Why this sub-agent stopped in the first run. Its supervisor has acted on that, so it must go no further now."""
    if replay := current_mode().recorded_run:
        return replay.stop_reason(step.path)
    run = durable_run(step.owner)
    return run.enclosing_stop_reason(step) if run else None


def _was_admitted(step: Step) -> bool:
    if replay := current_mode().recorded_run:
        return replay.plays(step.path)
    run = durable_run(step.owner)
    return run is not None and (run.began(step) or bool(run.entries_inside(step)))


# JOINED: Time limits.


async def task_timeout(step: Step, proceed: Proceed) -> Answer:
    """A write that has begun is left to finish, so that its outcome is known."""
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
    """A sync tool cannot be cancelled: its thread goes on, and its result is dropped."""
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
