"""`Rate`, which holds one model's prices during one period, and the checks for whether a cost is inexact.

A call is matched to its rates by a `PriceKey`. `storage/pricing.py` has the arithmetic of `Rate.cost` in SQL, so change
the two together.
"""

from __future__ import annotations

import dataclasses
import functools
from dataclasses import dataclass
from enum import IntFlag, auto
from typing import NamedTuple

import orjson

from ..rows import Row

DAY_SECONDS = 86_400
NO_END = 2**63 - 1
SIMULATED = "simulated"  # the provider of the demo's simulated model, and the source of its made-up price
INEXACT = "inexact"  # the source of a cost that the rates can only approximate
_STANDARD_TIERS = ("", "default", "standard", "standard_only", "auto", "on_demand", "unspecified")


class RateGap(IntFlag):
    """Flags for what a `Rate` cannot price exactly, such as audio input for which it has no price.

    A flag makes a call's cost inexact only if it affects that call. `GapCheck` tests that.
    """

    TIER = auto()
    OTHER_UNITS = auto()
    INPUT_AUDIO = auto()
    CACHE_AUDIO_READ = auto()
    OUTPUT_AUDIO = auto()
    OUTPUT_IMAGE = auto()
    CACHE_WRITE_1H = auto()
    WEB_SEARCH = auto()
    FILE_SEARCH = auto()
    OUTPUT_COUNT = auto()
    AUDIO_COUNT = auto()
    IMAGE_COUNT = auto()
    CACHED_AUDIO_COUNT = auto()
    CACHED_IMAGE_COUNT = auto()


class GapCheck(NamedTuple):
    """The test, in Python and in SQL, for whether a `RateGap` flag makes a given call's cost inexact.

    For example, a missing price for audio input matters only if the call has audio input tokens.

    Attributes:
        reason: The explanation that reports show.
        used: The flag affects only a call whose counts in these columns are all above 0.
        unknown: The flag affects only a call that has no count in this column. Embeddings are exempt, since they have
            no output.
    """

    reason: str
    used: tuple[str, ...] = ()
    unknown: str | None = None

    def applies(self, call: Row) -> bool:
        is_unknown = not self.unknown or (call.get(self.unknown) is None and call.get("kind") != "embedding")
        return is_unknown and all(call.get(column) for column in self.used)

    @property
    def sql(self) -> str:
        unknown = [f"{self.unknown} IS NULL AND kind IS DISTINCT FROM 'embedding'"] if self.unknown else []
        return " AND ".join([*(f"{column} > 0" for column in self.used), *unknown]) or "true"


NO_RATE = "no rate for "  # the prefix of the reasons that a user can fix by setting a price
GAP_CHECKS = {
    RateGap.TIER: GapCheck(NO_RATE + "the service tier on that date"),
    RateGap.OTHER_UNITS: GapCheck("the model also bills units that spans do not count"),
    RateGap.INPUT_AUDIO: GapCheck(NO_RATE + "input_audio", ("input_audio_tokens",)),
    RateGap.CACHE_AUDIO_READ: GapCheck(NO_RATE + "cache_audio_read", ("cache_audio_read_tokens",)),
    RateGap.OUTPUT_AUDIO: GapCheck(NO_RATE + "output_audio", ("output_audio_tokens",)),
    RateGap.OUTPUT_IMAGE: GapCheck(NO_RATE + "output_image", ("output_image_tokens",)),
    RateGap.CACHE_WRITE_1H: GapCheck(NO_RATE + "cache_write_1h", ("cache_write_1h_tokens",)),
    RateGap.WEB_SEARCH: GapCheck(NO_RATE + "web_search", ("web_searches",)),
    RateGap.FILE_SEARCH: GapCheck(NO_RATE + "file_search", ("file_searches",)),
    RateGap.OUTPUT_COUNT: GapCheck("no count of output tokens", unknown="output_tokens"),
    RateGap.AUDIO_COUNT: GapCheck("no count of audio output tokens", unknown="output_audio_tokens"),
    RateGap.IMAGE_COUNT: GapCheck("no count of image output tokens", unknown="output_image_tokens"),
    RateGap.CACHED_AUDIO_COUNT: GapCheck(
        "no count of cached audio tokens", ("input_audio_tokens", "cache_read_tokens"), "cache_audio_read_tokens"
    ),
    RateGap.CACHED_IMAGE_COUNT: GapCheck(
        "no count of cached image tokens", ("input_image_tokens", "cache_read_tokens")
    ),
}


def lacks_rate(reasons: str | None) -> bool:
    """Return whether a cost is inexact because a rate is missing, which is the only cause that a user can fix.

    `reasons` is the comma-separated text from `Rate.why_inexact`.
    """
    return any(reason.startswith(NO_RATE) for reason in (reasons or "").split(", "))


class PriceKey(NamedTuple):
    """Everything that a call's rates depend on, apart from the call's time and input size."""

    model: str | None = None
    request_model: str | None = None
    provider: str | None = None
    server: str | None = None
    service_tier: str | None = None
    tool: str | None = None

    @property
    def tiers(self) -> list[str]:
        """The call's service tiers, without the standard one. A `service_tier` of "fast+us" gives ["fast", "us"]."""
        named = (self.service_tier or "").lower().split("+")
        return [tier.removeprefix("on_demand_") for tier in named if tier not in _STANDARD_TIERS]


_MODEL_COLUMNS = PriceKey._fields[:-1]


@dataclass(frozen=True)
class Rate:
    """One model's or tool's prices, in dollars.

    Each kind of token, such as `input` or `cache_read`, has a price per million tokens. `web_search` and `file_search`
    are per search, and `per_call` is per call. A rate applies only to calls within its bounds of date, time of day and
    input size.
    """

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
    from_second: int = 0  # seconds since midnight, UTC
    until_second: int = DAY_SECONDS
    above_tokens: int = -1  # input tokens
    up_to_tokens: int = NO_END

    @classmethod
    def of(cls, source: str, **given: float | None) -> Rate:
        """Build a rate from the prices in `given`.

        A kind of token that has no price gets the price of the broader kind. For example, cache reads default to the
        input price.
        """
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
        """Return whether the rate applies to a call with this start time and input size."""
        return (
            self.from_ns <= time_ns < self.until_ns
            and self.from_second <= time_ns // 10**9 % DAY_SECONDS < self.until_second
            and self.above_tokens < input_tokens <= self.up_to_tokens
        )

    def cost(self, call: Row) -> float:
        """Return a call's cost in dollars at this rate."""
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
            # The counts above include audio and image tokens, so those add only the difference in rate.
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


# Providers charge separately for these. An input image is billed as text unless it has a rate of its own.
_NEEDS_OWN_RATE = {
    "input_audio": RateGap.INPUT_AUDIO,
    "cache_audio_read": RateGap.CACHE_AUDIO_READ,
    "output_audio": RateGap.OUTPUT_AUDIO,
    "output_image": RateGap.OUTPUT_IMAGE,
    "web_search": RateGap.WEB_SEARCH,
    "file_search": RateGap.FILE_SEARCH,
}


# For each flag, two prices. If they differ, a call that does not report the relevant count cannot be priced exactly.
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


def price_key(call: Row) -> str:
    """Return a call's `PriceKey` as JSON text, on which SQL joins calls to rates."""
    if call["call"] == "tool":
        return _tool_key(call.get("tool"))
    return _as_key(*map(call.get, _MODEL_COLUMNS))


@functools.lru_cache(maxsize=4096)
def _tool_key(tool: str | None) -> str:
    return _as_key(*PriceKey(tool=tool))


@functools.lru_cache(maxsize=4096)
def _as_key(*values: str | None) -> str:
    return orjson.dumps(values).decode()
