"""Limits on a task. A sub-agent's steps count against its own limits and those of every agent above it."""

import time

from ..attributes import billing_attributes
from ..steps import Answer, LimitError, Proceed, Step


async def budget(step: Step, proceed: Proceed) -> Answer:
    ledgers = list(step.scope.ledger.with_parents())
    for ledger in ledgers:
        if len(ledger.steps) >= ledger.max_steps and step.path not in ledger.steps:
            raise LimitError(f"It reached the limit of {ledger.max_steps} steps (max_steps).")
    for ledger in ledgers:
        ledger.steps.add(step.path)
    began_ns = time.time_ns()
    answer = await proceed(step)
    step.scope.ledger.enter(billing_attributes(step.request, answer), began_ns)
    return answer
