"""Limits on a task. A sub-agent's steps count against its own limits and those of every agent above it."""

from ..interception import current_interception
from ..ledger import Charge
from ..steps import Answer, LimitError, Proceed, Step


async def budget(step: Step, proceed: Proceed) -> Answer:
    for ledger in step.scope.ledger.with_parents():
        if (limit := ledger.limit_reached()) and (ledger is step.scope.ledger or not _was_admitted(step)):
            raise LimitError(f"It reached {limit}.")
    step.scope.ledger.count(step.path)
    return await meter(step, proceed)


async def meter(step: Step, proceed: Proceed) -> Answer:
    answer = await proceed(step)
    if step.notes.charge:
        step.scope.ledger.enter(Charge(step.notes.charge, step.notes.replayed))
    return answer


def _was_admitted(step: Step) -> bool:
    """Parallel work races for a budget that it shares, so a resume or a replay lets the first run's winners through."""
    interception, run = current_interception(), step.run
    if interception and interception.was_recorded:
        return interception.was_recorded(step.path)
    return run is not None and (run.began(step) or bool(run.entries_inside(step)))
