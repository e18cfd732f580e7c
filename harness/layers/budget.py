"""Limits on a task. A sub-agent's steps count against its own limits and those of every agent above it."""

from ..interception import current_interception
from ..ledger import Charge
from ..steps import Answer, LimitError, Proceed, Step, ToolRequest


async def budget(step: Step, proceed: Proceed) -> Answer:
    if (reason := _earlier_stop(step)) and not _was_admitted(step):
        raise LimitError(reason)
    for ledger in step.scope.ledger.with_parents():
        is_alone = ledger is step.scope.ledger and not isinstance(step.request, ToolRequest)  # no other step races it
        if (limit := ledger.limit_reached()) and (is_alone or not _was_admitted(step)):
            raise LimitError(f"It reached {limit}.")
    step.scope.ledger.count(step.path)
    return await meter(step, proceed)


async def meter(step: Step, proceed: Proceed) -> Answer:
    answer = await proceed(step)
    if step.notes.charge:
        step.scope.ledger.enter(Charge(step.notes.charge, step.notes.replayed))
    return answer


def _earlier_stop(step: Step) -> str | None:
    """Why this sub-agent stopped in the first run. Its supervisor has acted on that, so it must go no further now."""
    interception, run = current_interception(), step.run
    if interception and interception.stop_around:
        return interception.stop_around(step.path)
    return run.stop_around(step) if run else None


def _was_admitted(step: Step) -> bool:
    """Parallel work races for a budget that it shares, so a resume or a replay lets the first run's winners through."""
    interception, run = current_interception(), step.run
    if interception and interception.was_recorded:
        return interception.was_recorded(step.path)
    return run is not None and (run.began(step) or bool(run.entries_inside(step)))
