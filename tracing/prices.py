"""What a call costs. Dollars are derived when asked, so a price added later applies to old traces.

The cost is the first of: the provider's own bill, the user's price, a cost above 0 that the sender recorded,
the list price. With none of them the call is unpriced. A cost from rates is inexact if the call's usage is in doubt, or
the rates do not cover all of it. store/pricing.py is the same rule in SQL.
"""

from __future__ import annotations

import dataclasses
import functools
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, NamedTuple

import orjson

from ..core.errors import CheckreinError
from .price_gaps import GAP_CHECKS, RateGap
from .rows import Row
from .savings import FROM_CACHE
from .span import STATUS_ERROR

if TYPE_CHECKING:
    from ..core.settings import Settings

DAY_SECONDS = 86_400
NO_END = 2**63 - 1
SIMULATED = "simulated"  # the provider of the demo's stand-in model, and the source of its made-up price
INEXACT = "inexact"  # the source of a cost that is only the nearest figure that the rates give
_STANDARD_TIERS = ("", "default", "standard", "standard_only", "auto", "on_demand", "unspecified")


class PriceKey(NamedTuple):
    """All that a call's rates depend on, apart from its time and size."""

    model: str | None = None
    request_model: str | None = None
    provider: str | None = None
    server: str | None = None
    service_tier: str | None = None
    tool: str | None = None

    @property
    def tiers(self) -> list[str]:
        """The service tiers other than the standard one. Several are joined by `+`, as in `fast+us`."""
        named = (self.service_tier or "").lower().split("+")
        return [tier.removeprefix("on_demand_") for tier in named if tier not in _STANDARD_TIERS]


_MODEL_COLUMNS = PriceKey._fields[:-1]


@dataclass(frozen=True)
class Rate:
    """Dollars for a million tokens of each class, and for one search or call, for calls within the bounds below."""

    source: str
    input: float = 0
    cache_read: float = 0
    cache_write: float = 0
    cache_write_1h: float = 0
    output: float = 0
    reasoning: float = 0
    input_audio: float = 0
    cache_audio_read: float = 0
    output_audio: float = 0
    input_image: float = 0
    output_image: float = 0
    web_search: float = 0
    file_search: float = 0
    per_call: float = 0
    gaps: int = 0  # the flags of `RateGap`
    from_ns: int = 0
    until_ns: int = NO_END
    from_second: int = 0  # of the day, in UTC
    until_second: int = DAY_SECONDS
    above_tokens: int = -1  # of input
    up_to_tokens: int = NO_END

    @classmethod
    def of(cls, source: str, **given: float | None) -> Rate:
        """Make a rate. A class of tokens that has no rate of its own is billed as the class that contains it."""
        own = {name: rate for name, rate in given.items() if rate is not None}
        rates = dict(own)
        for part, whole in _CONTAINED_IN.items():
            rates.setdefault(part, rates.get(whole, 0))
        rates.setdefault("cache_audio_read", own.get("input_audio", rates["cache_read"]))
        gaps = [gap for name, gap in _NEEDS_OWN_RATE.items() if name not in own]
        gaps += [gap for gap, (part, whole) in _NEEDS_COUNT.items() if rates.get(part, 0) != rates.get(whole, 0)]
        return dataclasses.replace(cls(source, gaps=sum(gaps)), **rates)  # type: ignore[arg-type]

    def with_gaps(self, gaps: int) -> Rate:
        return dataclasses.replace(self, gaps=int(self.gaps | gaps))

    def covers(self, time_ns: int, input_tokens: int) -> bool:
        return (
            self.from_ns <= time_ns < self.until_ns
            and self.from_second <= time_ns // 10**9 % DAY_SECONDS < self.until_second
            and self.above_tokens < input_tokens <= self.up_to_tokens
        )

    def cost(self, call: Row) -> float:
        sent, read, written, written_1h, output, reasoning = (call.get(column) or 0 for column in _CLASSES)
        audio_in, audio_read, audio_out, image_in, image_out, web, files = (call.get(name) or 0 for name in EXTRAS)
        written_1h, reasoning = min(written_1h, written), min(reasoning, output)
        dollars: float = (
            max(sent - read - written, 0) * self.input
            + read * self.cache_read
            + (written - written_1h) * self.cache_write
            + written_1h * self.cache_write_1h
            + (output - reasoning) * self.output
            + reasoning * self.reasoning
            # Audio and images are among the tokens above, so they add only the difference in rate.
            + max(audio_in - audio_read, 0) * (self.input_audio - self.input)
            + audio_read * (self.cache_audio_read - self.cache_read)
            + audio_out * (self.output_audio - self.output)
            + image_in * (self.input_image - self.input)
            + image_out * (self.output_image - self.output)
        )
        return dollars / 1e6 + web * self.web_search + files * self.file_search + self.per_call

    def why_inexact(self, call: Row) -> str | None:
        """Return the reasons why `cost` is not exact for this call, or None if it is."""
        gaps = (check.reason for gap, check in GAP_CHECKS.items() if self.gaps & gap.value and check.applies(call))
        return ", ".join(filter(None, (call.get("inexact"), *gaps))) or None


_CONTAINED_IN = {
    **dict.fromkeys(("cache_read", "cache_write", "input_audio", "input_image"), "input"),
    **dict.fromkeys(("reasoning", "output_audio", "output_image"), "output"),
    "cache_write_1h": "cache_write",
}
# Providers charge for these apart. An image in the input is billed as text unless it has a rate.
_NEEDS_OWN_RATE = {
    "input_audio": RateGap.INPUT_AUDIO,
    "cache_audio_read": RateGap.CACHE_AUDIO_READ,
    "output_audio": RateGap.OUTPUT_AUDIO,
    "output_image": RateGap.OUTPUT_IMAGE,
    "web_search": RateGap.WEB_SEARCH,
    "file_search": RateGap.FILE_SEARCH,
}
# A count matters only where these two rates differ.
_NEEDS_COUNT = {
    RateGap.OUTPUT_COUNT: ("output", ""),
    RateGap.AUDIO_COUNT: ("output_audio", "output"),
    RateGap.IMAGE_COUNT: ("output_image", "output"),
    RateGap.CACHED_AUDIO_COUNT: ("input_audio", "input"),
    RateGap.CACHED_IMAGE_COUNT: ("input_image", "input"),
}
EXTRAS = (
    *("input_audio_tokens", "cache_audio_read_tokens", "output_audio_tokens", "input_image_tokens"),
    *("output_image_tokens", "web_searches", "file_searches"),
)
_CLASSES = tuple(
    f"{name}_tokens" for name in ("input", "cache_read", "cache_write", "cache_write_1h", "output", "reasoning")
)
_SIMULATED_RATE = Rate.of(SIMULATED, input=1.0, output=4.0)


def price_key(call: Row) -> str:
    """`PriceKey` as text, by which SQL joins calls to rates."""
    if call["call"] == "tool":
        return _tool_key(call.get("tool"))
    return _as_key(*map(call.get, _MODEL_COLUMNS))


@functools.lru_cache(maxsize=4096)
def _tool_key(tool: str | None) -> str:
    return _as_key(*PriceKey(tool=tool))


@functools.lru_cache(maxsize=4096)
def _as_key(*values: str | None) -> str:
    return orjson.dumps(values).decode()


def price_lines(model: str) -> str:
    """What checkrein.toml needs to price a model. They are comments, so pasting them unedited changes nothing."""
    name = orjson.dumps(model).decode().replace("\x7f", "\\u007f")
    return f"# [prices.{name}]\n# input = DOLLARS_PER_MILLION_TOKENS\n# output = DOLLARS_PER_MILLION_TOKENS"


@dataclass(frozen=True)
class PriceList:
    """The user's own prices, in front of the list prices."""

    models: dict[str, Rate] = field(default_factory=dict)
    tools: dict[str, float] = field(default_factory=dict)
    tiers: dict[str, dict[str, Rate]] = field(default_factory=dict)  # by the names in `models`, and then by tier

    @classmethod
    def of(cls, settings: Settings) -> PriceList:
        """Read the user's prices. A tier has token rates of its own, and the model's fees unless it gives others."""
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
        """Rates that never overlap. None at all means that there is no price."""
        if key not in self._found:
            self._found[key] = self._find(PriceKey(*orjson.loads(key)))
        return self._found[key]

    @functools.cached_property
    def _found(self) -> dict[str, list[Rate]]:
        return {}

    def _find(self, priced: PriceKey) -> list[Rate]:
        if priced.tool is not None:
            return [Rate("user", per_call=self.tools[priced.tool])] if priced.tool in self.tools else []
        if own := self._own_rate(priced):
            return [own]
        if priced.provider == SIMULATED:
            return [_SIMULATED_RATE]
        from .list_prices import list_rates

        return list_rates(priced)

    def key_of_model(self, name: str) -> str:
        """The price key of a model that a user names, as `model` or `provider:model`."""
        provider, _, model = name.partition(":")
        for call in ({"provider": provider, "model": model}, {"model": name}):
            if call["model"] and self.rates(key := price_key({"call": "model", **call})):
                return key
        raise CheckreinError(
            f"The model {name!r} has no price. Check its name, write it as provider:model, "
            f"or give its price in checkrein.toml:\n{price_lines(name)}"
        )

    def price(self, call: Row) -> tuple[float | None, str | None]:
        """A settled call's cost and its source. With no cost that is "unpriced", "failed", or None for a free tool."""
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
        return None, "failed" if call["status_code"] == STATUS_ERROR and not has_usage else "unpriced"

    def why_inexact(self, call: Row) -> str | None:
        """Return the reasons for a call whose source is "inexact"."""
        rate = self._rate_of(call)
        return rate.why_inexact(call) if rate else None

    def _rate_of(self, call: Row) -> Rate | None:
        sent = call.get("input_tokens")
        rates = self.rates(call["price_key"]) if sent is not None or call["call"] == "tool" else []
        return next((rate for rate in rates if rate.covers(call["start_ns"], sent or 0)), None)

    def _own_rate(self, priced: PriceKey) -> Rate | None:
        if (name := self._own_name(priced)) is None:
            return None
        if tier := "+".join(priced.tiers):
            return self.tiers.get(name, {}).get(tier) or self.models[name].with_gaps(RateGap.TIER)
        return self.models[name]

    def _own_name(self, priced: PriceKey) -> str | None:
        models = [model.lower() for model in (priced.model, priced.request_model) if model]
        spellings = [name for model in models for name in (f"{priced.provider}:{model}".lower(), model)]
        own = {name.lower(): name for name in self.models}
        exact = (own[name] for name in spellings if name in own)
        patterns = sorted((name for name in own if "*" in name), key=len, reverse=True)
        matched = (own[pattern] for pattern in patterns if any(_fits(name, pattern) for name in spellings))
        return next(exact, None) or next(matched, None)


def _fits(name: str, pattern: str) -> bool:
    """Only `*` is special: some models have brackets in their names."""
    return fnmatchcase(name, pattern.replace("[", "[[]").replace("?", "[?]"))
