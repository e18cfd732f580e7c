"""Limits on a task's steps, tokens and dollars, and the ledger of what it has used.

`middleware.limits` enforces them.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real

from ..core.backend import use
from ..core.errors import CheckreinError, UnavailableError
from ..tracing import names
from ..tracing.cost.prices import PriceList
from ..tracing.cost.rates import INEXACT, lacks_rate, price_key
from ..tracing.rows import Row, to_row
from ..tracing.span import Attributes, Span
from ..tracing.store import Store
from .requests import StepPath


def check_limits(owner: str, **limits: object) -> None:
    """Raise `CheckreinError` unless each limit is None or a number of at least 0."""
    for name, limit in limits.items():
        if limit is not None and not (isinstance(limit, Real) and float(limit) >= 0):
            raise CheckreinError(f"The `{name}` of {owner} is {limit!r}. Give a number of 0 or more, or None.")


@dataclass(frozen=True)
class Budget:
    """Limits on dollars, tokens and steps, such as a user's daily limits in `Agent(user_budget=...)`.

    Args:
        usd: The limit in dollars, or None for no limit. If it is set, a call with no known price also stops the task.
        tokens: The limit on input and output tokens together, or None for no limit.
        steps: The limit on model and tool calls together, or None for no limit.

    Raises:
        CheckreinError: If a limit is negative or not a number.
    """

    usd: float | None = None
    tokens: int | None = None
    steps: int | None = None

    def __post_init__(self) -> None:
        check_limits("a Budget", **vars(self))

    def reached(self, steps: int, tokens: int, usd: float | None) -> str | None:
        """Check the given usage against this budget, and describe the first limit that it has reached.

        An example is "the limit of 20 steps". Return None if no limit is reached. Pass None as `usd` if the cost is
        unknown. An unknown cost counts as having reached the dollar limit, if there is one.
        """
        if self.steps is not None and steps >= self.steps:
            return f"the limit of {self.steps:,} steps"
        if self.tokens is not None and tokens >= self.tokens:
            return f"the limit of {self.tokens:,} tokens"
        if self.usd is not None and usd is None:
            return (
                f"a call with no price, or a missing rate, under a limit of ${self.usd:g} "
                "(`checkrein cost` says what to add to checkrein.toml)"
            )
        if self.usd is not None and usd is not None and usd >= self.usd:
            return f"the limit of ${self.usd:g}"
        return None


@dataclass
class StepCharge:
    """The cost of one call.

    It holds the call's span attributes, so that it is priced exactly as the store prices it.
    """

    attributes: Attributes
    replayed: bool = False
    time_ns: int = field(default_factory=time.time_ns)
    _priced: list[tuple[float | None, bool]] = field(default_factory=list)  # caches the result of `_price`

    @property
    def tokens(self) -> int:
        return int(self.attributes.get(names.INPUT_TOKENS, 0) + self.attributes.get(names.OUTPUT_TOKENS, 0))

    def call(self) -> Row:
        """Return this model or tool call as a row of the span store, which is the form that the pricing code takes."""
        call = to_row(Span("", "", None, "", self.time_ns, self.time_ns, self.attributes))
        call["call"] = "tool" if call["kind"] == "tool" else "model"
        call["price_key"] = price_key(call)
        return call

    def usd(self, prices: PriceList | None) -> float | None:
        """Return the dollars that this call counts toward a limit, or None if a price or rate is missing.

        If the call's token counts are uncertain, the result is the closest known cost.
        """
        return self._price(prices)[0]

    def is_inexact(self, prices: PriceList | None) -> bool:
        return self._price(prices)[1]

    def _price(self, prices: PriceList | None) -> tuple[float | None, bool]:
        if not self._priced:
            prices, call = prices or PriceList(), self.call()
            cost, source = prices.price(call)
            is_unknown = source == "unpriced" or (source == INEXACT and lacks_rate(prices.why_inexact(call)))
            self._priced.append((None if is_unknown else cost or 0, source == INEXACT))
        return self._priced[0]


@dataclass
class UsageLedger:
    """The steps, tokens and charges that one agent or branch has used.

    Whatever is added to a ledger is also added to its `parent` and further ancestors. For example, a sub-agent's steps
    also count for the agent that called it.
    """

    budget: Budget
    parent: UsageLedger | None = None
    agent: StepPath | None = None  # the path of the agent that has these limits; None for a branch
    steps: set[StepPath] = field(default_factory=set)
    tokens: int = 0
    charges: list[StepCharge] = field(default_factory=list)

    @cached_property
    def prices(self) -> PriceList | None:
        """The workspace's price list, or None if the checkrein server is down.

        When this is None, costs are computed from the models' public list prices, so dollar limits still apply.
        """
        try:
            return self.parent.prices if self.parent else use(Store).prices()
        except UnavailableError:
            return None

    def with_parents(self) -> Iterator[UsageLedger]:
        yield self
        if self.parent:
            yield from self.parent.with_parents()

    def count(self, step: StepPath) -> None:
        for ledger in self.with_parents():
            ledger.steps.add(step)

    def add_charge(self, charge: StepCharge) -> None:
        for ledger in self.with_parents():
            ledger.charges.append(charge)
            ledger.tokens += charge.tokens

    def limit_reached(self, budget: Budget) -> str | None:
        """Describe the limit of `budget` that this ledger's usage has reached. Return None if none is reached.

        Calls that were answered from a recording count too, so that a replay stops where the recorded task did.
        """
        usd = None if budget.usd is None else self._sum(self.charges)
        return budget.reached(len(self.steps), self.tokens, usd)

    def cost_usd(self) -> float | None:
        """Return the cost in dollars of the calls that really ran, leaving out replayed ones.

        Return None if one of them has no exact price, or if the price list is unavailable.
        """
        live = [charge for charge in self.charges if not charge.replayed]
        return self._sum(live) if self.prices and not any(charge.is_inexact(self.prices) for charge in live) else None

    def _sum(self, charges: list[StepCharge]) -> float | None:
        costs = [charge.usd(self.prices) for charge in charges]
        return None if None in costs else sum(cost or 0.0 for cost in costs)
