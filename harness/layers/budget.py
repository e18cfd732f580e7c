"""Limits on a task. A sub-agent's steps count against its own limits and those of every agent above it."""

from ..ledger import Charge
from ..steps import Answer, LimitError, Proceed, Step


async def budget(step: Step, proceed: Proceed) -> Answer:
    ledgers = list(step.scope.ledger.with_parents())
    for ledger in ledgers:
        if limit := ledger.limit_reached():
            raise LimitError(f"It reached {limit}.")
    for ledger in ledgers:
        ledger.steps.add(step.path)
    answer = await proceed(step)
    if step.notes.charge:
        step.scope.ledger.enter(Charge(step.notes.charge, step.notes.replayed))
    return answer
