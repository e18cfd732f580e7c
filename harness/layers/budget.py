"""Limits on a task. A sub-agent's steps count against its own limits and those of every agent above it."""

from ..ledger import Charge
from ..steps import Answer, LimitError, Proceed, Step


async def budget(step: Step, proceed: Proceed) -> Answer:
    for ledger in step.scope.ledger.with_parents():
        if limit := ledger.limit_reached():
            raise LimitError(f"It reached {limit}.")
    step.scope.ledger.count(step.path)
    return await meter(step, proceed)


async def meter(step: Step, proceed: Proceed) -> Answer:
    answer = await proceed(step)
    if step.notes.charge:
        step.scope.ledger.enter(Charge(step.notes.charge, step.notes.replayed))
    return answer
