"""The demo's production traffic: the support agent as it is set up there, and `serve`, which answers one customer."""

import functools
import random
import sqlite3
from contextlib import closing
from typing import Any

from ... import tracing
from ...harness import Agent, Budget, Result
from ...harness.shadow.live import shadows
from . import advisor, clock, shop
from .model import SimulatedModel
from .visits import CustomerVisit, visits

RATED_SHARE = 0.3


class SimulatedFallback(SimulatedModel):
    """The cheaper and less careful model that answers while the support agent's own model is overloaded."""

    name = "simulated-small"
    _can_be_overloaded = False


def new_database() -> sqlite3.Connection:
    """Return a new in-memory database with the sample orders, and with the orders of all the visits."""
    return shop.open_database(_all_orders())


_SETTINGS: dict[str, Any] = {
    "prompt": shop.agent.prompt,
    "model": SimulatedModel(seed=1),
    "fallback_models": SimulatedFallback(slips=0.1),
    "retries": 0,
    "tools": shop.TOOLS,
    "deps": new_database,
    "max_steps": shop.agent.max_steps,
}
support = Agent(shop.agent.name, user_budget=Budget(usd=0.01), **_SETTINGS)
# Most tasks never wait for an approval. Without a journal and a daily budget, they take far less time to simulate.
_without_journal = Agent(shop.agent.name, durable=False, **_SETTINGS)
_chance = random.Random(0)


def serve(visit: CustomerVisit) -> Result:
    """Have an agent answer each message of a customer's visit, and return the result of the visit's main request.

    The main request is the message that is not a greeting or a follow-up question. Only its answer is scored.
    """
    labels: dict[str, Any] = {"user": visit.user, "conversation": visit.conversation}
    if visit.case is None:
        result = advisor.agent.run(visit.turns[0], **labels)
        is_resolved = "recommend" in (result.output or "")
        _score(result, is_resolved, None if is_resolved else "no product was recommended")
        return result
    history: list[Any] = []
    with closing(new_database()) as db:
        for text in visit.turns:
            if history:
                clock.spend(25)
            answered = _without_journal.run(text, history=history, deps=db, **labels)
            shadows.wait(60)  # a shadow that ran beside the next task would share its simulated clock
            history = answered.messages
            if text == visit.case.input:
                _score(result := answered, *shop.resolved(answered.output or "", visit.case, db))
    return result


def _score(result: Result, is_resolved: bool, reason: str | None) -> None:
    tracing.score("resolved", is_resolved, trace_id=result.trace_id, comment=reason)
    if _chance.random() < RATED_SHARE:
        stars = _chance.choice((3, 4, 5, 5, 5) if is_resolved else (1, 1, 2, 3))
        tracing.score("rating", stars, range=(1, 5), trace_id=result.trace_id)


@functools.cache
def _all_orders() -> bytes:
    return shop.serialize_orders([*shop.sample_orders(), *(visit.order for visit in visits() if visit.order)])
