"""What a task may use, and what it has used so far."""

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
    for name, limit in limits.items():
        if limit is not None and not (isinstance(limit, Real) and float(limit) >= 0):
            raise CheckreinError(f"The `{name}` of {owner} is {limit!r}. Give a number from 0 up, or None.")


@dataclass(frozen=True)
class Budget:
    """Limits on use. None is no limit. Tokens are input and output together, and steps are model and tool calls."""

    usd: float | None = None
    tokens: int | None = None
    steps: int | None = None

    def __post_init__(self) -> None:
        check_limits("a Budget", **vars(self))

    def reached(self, steps: int, tokens: int, usd: float | None) -> str | None:
        """The limit that allows no further step, in words. A cost that is not known is never taken to be within it."""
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
    """A call by its span's attributes, so that it is priced here just as the store will price it."""

    attributes: Attributes
    replayed: bool = False
    time_ns: int = field(default_factory=time.time_ns)
    _priced: list[tuple[float | None, bool]] = field(default_factory=list)

    @property
    def tokens(self) -> int:
        return int(self.attributes.get(names.INPUT_TOKENS, 0) + self.attributes.get(names.OUTPUT_TOKENS, 0))

    def call(self) -> Row:
        call = to_row(Span("", "", None, "", self.time_ns, self.time_ns, self.attributes))
        call["call"] = "tool" if call["kind"] == "tool" else "model"
        call["price_key"] = price_key(call)
        return call

    def usd(self, prices: PriceList | None) -> float | None:
        """What limits count: None if a price or a rate is missing, and the nearest figure if usage is in doubt."""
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
    budget: Budget
    parent: UsageLedger | None = None
    agent: StepPath | None = None  # the place of the agent whose limits these are. A branch has none of its own.
    steps: set[StepPath] = field(default_factory=set)
    tokens: int = 0
    charges: list[StepCharge] = field(default_factory=list)

    @cached_property
    def prices(self) -> PriceList | None:
        """None while the server is down. Limits then go by list prices."""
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
        """Replayed calls count here, so that a replay stops where its recording did."""
        usd = None if budget.usd is None else self._sum(self.charges)
        return budget.reached(len(self.steps), self.tokens, usd)

    def cost_usd(self) -> float | None:
        """None if any model call is unpriced or inexact, or the user's own prices are out of reach."""
        live = [charge for charge in self.charges if not charge.replayed]
        return self._sum(live) if self.prices and not any(charge.is_inexact(self.prices) for charge in live) else None

    def _sum(self, charges: list[StepCharge]) -> float | None:
        costs = [charge.usd(self.prices) for charge in charges]
        return None if None in costs else sum(cost or 0.0 for cost in costs)
