"""The cost of a call. Costs are computed at query time, so a price that is added later applies to old traces too.

The cost comes from the first of these sources that exists:

1. The amount that the provider says it billed.
2. The user's own price, from checkrein.toml.
3. A cost above 0 that the instrumentation recorded on the span.
4. The provider's published (list) price.

With none of them, the call is unpriced. A cost that is computed from the user's price or the list price is marked as
inexact if the call's token counts are uncertain, or if the call used something that has no rate.

`storage/pricing.py` has the same rule in SQL, so change the two together.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

import orjson

from ...core.display import dollars
from ...core.errors import CheckreinError
from ..rows import Row
from ..span import STATUS_ERROR
from .rates import INEXACT, SIMULATED, PriceKey, Rate, RateGap, price_key
from .savings import FROM_CACHE

if TYPE_CHECKING:
    from ...core.settings import Settings


_SIMULATED_RATE = Rate.of(SIMULATED, input=1.0, output=4.0)
_OTHER_SIMULATED_RATES: dict[str | None, Rate] = {
    "simulated-small": Rate.of(SIMULATED, input=0.25, output=1.0),
    "simulated-large": Rate.of(SIMULATED, input=5.0, output=20.0),
}


def price_lines(model: str) -> str:
    """Return a template for a model's price in checkrein.toml. It is commented out, so it is safe to paste unedited."""
    name = orjson.dumps(model).decode().replace("\x7f", "\\u007f")
    return f"# [prices.{name}]\n# input = DOLLARS_PER_MILLION_TOKENS\n# output = DOLLARS_PER_MILLION_TOKENS"


@dataclass(frozen=True)
class PriceList:
    """The user's own prices, with the list prices as a fallback.

    Attributes:
        models: The user's rate for each model. A key is a model's name, or a pattern with `*`.
        tools: The dollars per call, by tool name.
        tiers: The user's rates for service tiers, such as "flex". `tiers[name][tier]` is the rate of the model `name`,
            which is a key of `models`.
    """

    models: dict[str, Rate] = field(default_factory=dict)
    tools: dict[str, float] = field(default_factory=dict)
    tiers: dict[str, dict[str, Rate]] = field(default_factory=dict)

    @classmethod
    def of(cls, settings: Settings) -> PriceList:
        """Build a price list from the user's settings.

        A service tier, such as "flex", does not inherit the model's standard token prices. It does inherit the model's
        search fees, if it sets none.
        """
        models, tiers = {}, {}
        for name, price in settings.prices.items():
            models[name] = Rate.of("user", **price.model_dump(exclude={"tiers"}))
            fees = {"web_search": price.web_search, "file_search": price.file_search}
            tiers[name] = {
                tier.lower(): Rate.of("user", **fees | rates.model_dump(exclude_none=True))
                for tier, rates in price.tiers.items()
            }
        return cls(models, dict(settings.tool_prices), tiers)

    def rates(self, key: str) -> list[Rate]:
        """Return the rates for a price key, which is the JSON text from `price_key`. An empty list means no price.

        At most one of the rates applies to any call.
        """
        if key not in self._found:
            self._found[key] = self._find(PriceKey(*orjson.loads(key)))
        return self._found[key]

    @functools.cached_property
    def _found(self) -> dict[str, list[Rate]]:
        return {}

    def _find(self, key: PriceKey) -> list[Rate]:
        if key.tool is not None:
            return [Rate("user", per_call=self.tools[key.tool])] if key.tool in self.tools else []
        if own := self._own_rate(key):
            return [own]
        if key.provider == SIMULATED:
            return [_OTHER_SIMULATED_RATES.get(key.model, _SIMULATED_RATE)]
        from .list_prices import list_rates

        return list_rates(key)

    def key_of_model(self, name: str) -> str:
        """Return the key under which `rates` finds a model's prices, which is its `PriceKey` as JSON text.

        `name` is written `model` or `provider:model`.

        Raises:
            CheckreinError: The model has no price.
        """
        provider, _, model = name.partition(":")
        for call in ({"provider": provider, "model": model}, {"model": name}):
            if call["model"] and self.rates(key := price_key({"call": "model", **call})):
                return key
        raise CheckreinError(
            f"The model {name!r} has no price. Check its name, write it as provider:model, "
            f"or give its price in checkrein.toml:\n{price_lines(name)}"
        )

    def price(self, call: Row) -> tuple[float | None, str | None]:
        """Return `(cost, source)` for a call's row: the cost in dollars, and its origin, such as "list".

        If `cost` is None, `source` is "unpriced", "failed" (the call failed and has no usage), or None (a tool with no
        price).
        """
        if call.get("billed_usd") is not None:
            return call["billed_usd"], "cached" if (call.get("saving") or "").startswith(FROM_CACHE) else "billed"
        has_usage = call.get("input_tokens") is not None or call.get("output_tokens") is not None
        rate = self._rate_of(call)
        if call.get("recorded_usd") and not (rate and rate.source == "user"):
            return call["recorded_usd"], "recorded"
        if rate:
            return rate.cost(call), INEXACT if rate.why_inexact(call) else rate.source
        if call["call"] == "tool":
            return None, None
        # A failed call is free, unless its usage is marked as uncertain, as that of a broken stream is.
        is_free = call["status_code"] == STATUS_ERROR and not has_usage and not call.get("inexact")
        return None, "failed" if is_free else "unpriced"

    def why_inexact(self, call: Row) -> str | None:
        """Return the reasons why a call's cost is inexact, or None if there are none."""
        rate = self._rate_of(call)
        return rate.why_inexact(call) if rate else None

    def _rate_of(self, call: Row) -> Rate | None:
        sent = call.get("input_tokens")
        rates = self.rates(call["price_key"]) if sent is not None or call["call"] == "tool" else []
        return next((rate for rate in rates if rate.covers(call["start_ns"], sent or 0)), None)

    def _own_rate(self, key: PriceKey) -> Rate | None:
        if (name := self._own_name(key)) is None:
            return None
        if tier := "+".join(key.tiers):
            return self.tiers.get(name, {}).get(tier) or self.models[name].with_gaps(RateGap.TIER)
        return self.models[name]

    def _own_name(self, key: PriceKey) -> str | None:
        """Return the key of `self.models` (the user's own prices) that matches a call's model, or None.

        An exact name is preferred. Otherwise the longest matching pattern is used.
        """
        models = [model.lower() for model in (key.model, key.request_model) if model]
        spellings = [name for model in models for name in (f"{key.provider}:{model}".lower(), model)]
        own = {name.lower(): name for name in self.models}
        exact = (own[name] for name in spellings if name in own)
        patterns = sorted((name for name in own if "*" in name), key=len, reverse=True)
        matched = (own[pattern] for pattern in patterns if any(_fits(name, pattern) for name in spellings))
        return next(exact, None) or next(matched, None)


def _fits(name: str, pattern: str) -> bool:
    """Match a name against a pattern in which only `*` is special, since some model names contain brackets."""
    return fnmatchcase(name, pattern.replace("[", "[[]").replace("?", "[?]"))


def format_cost(amount: float | None, unpriced_calls: int, estimated: bool, simulated: bool, inexact: bool) -> str:
    """Format a cost in dollars with its caveats, such as "$0.12 (estimated)"."""
    caveats = [INEXACT] * inexact + ["estimated"] * estimated + [SIMULATED] * simulated
    return dollars(amount, unpriced_calls) + (f" ({', '.join(caveats)})" if caveats else "")
