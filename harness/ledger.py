"""What a task has used so far."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from ..core.backend import use
from ..tracing.prices import price_key
from ..tracing.rows import Row, to_row
from ..tracing.span import Attributes, Span
from ..tracing.store import Store
from .steps import Path


@dataclass
class Ledger:
    max_steps: int
    parent: Ledger | None = None
    steps: set[Path] = field(default_factory=set)
    calls: list[Row] = field(default_factory=list)

    def with_parents(self) -> Iterator[Ledger]:
        yield self
        if self.parent:
            yield from self.parent.with_parents()

    def enter(self, attributes: Attributes, time_ns: int) -> None:
        """Note a call by its span's attributes, so that it is priced here just as the store will price it."""
        call = to_row(Span("", "", None, "", time_ns, time_ns, attributes, scope={"name": "checkrein"}))
        call["call"] = "tool" if call["kind"] == "tool" else "model"
        call["price_key"] = price_key(call)
        for ledger in self.with_parents():
            ledger.calls.append(call)

    def cost_usd(self) -> float | None:
        """None if any model call is unpriced."""
        prices = use(Store).prices()
        priced = [prices.price(call) for call in self.calls]
        costs = [cost for cost, _ in priced if cost is not None]
        return sum(costs) if costs and all(source != "unpriced" for _, source in priced) else None
