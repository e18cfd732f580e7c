"""List prices from genai-prices, as rates by date, hour and size that SQL can join."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

from genai_prices import types

from .listed_models import find_listed_model
from .price_gaps import RateGap
from .prices import DAY_SECONDS, NO_END, PriceKey, Rate

_RATE_NAMES = {
    "input": "input_mtok",
    "cache_read": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
    "cache_write_1h": "cache_write_1h_mtok",
    "output": "output_mtok",
    "reasoning": "output_reasoning_mtok",
    "input_audio": "input_audio_mtok",
    "cache_audio_read": "cache_audio_read_mtok",
    "output_audio": "output_audio_mtok",
    "input_image": "input_image_mtok",
    "output_image": "output_image_mtok",
}
_FEE_NAMES = {
    "web_search": "web_searches_kcount",
    "file_search": "storage_searches_kcount",
    "per_call": "requests_kcount",
}
# Video in the input shows as a count that is not read, and cached images have a check of their own.
_COVERED_NAMES = {*_RATE_NAMES.values(), *_FEE_NAMES.values(), "input_video_mtok", "cache_image_read_mtok"}
_TIER_KEYS = ("service_tier", "processing", "speed")


@functools.lru_cache(maxsize=4096)
def list_rates(priced: PriceKey) -> list[Rate]:
    found = find_listed_model(priced)
    if found is None:
        return []
    provider, model = found
    is_own_model = any(model is own for own in provider.models)  # a reseller has none of the maker's tiers
    variants = _variants(model, priced.tiers[0]) if priced.tiers and is_own_model else []
    days, seconds = _changes(model)
    rates = []
    for (from_ns, until_ns), (from_second, until_second) in itertools.product(
        itertools.pairwise(days), itertools.pairwise(seconds)
    ):
        moment = datetime.fromtimestamp(from_ns // 10**9, UTC) + timedelta(seconds=from_second)
        price, has_tier = _price_at(model, moment, variants)
        gaps = RateGap.TIER if len(priced.tiers) > has_tier else 0
        rates += [
            dataclasses.replace(
                rate, from_ns=from_ns, until_ns=until_ns, from_second=from_second, until_second=until_second
            ).with_gaps(gaps)
            for rate in _rates_by_size(price, only_draws=model.id.startswith("gpt-image"))
        ]
    return rates


def listed_window(priced: PriceKey) -> int | None:
    """The model's context window, in tokens."""
    found = find_listed_model(priced)
    return found[1].context_window if found else None


def _variants(model: types.ModelInfo, tier: str) -> list[types.PriceVariant]:
    contexts = [{key: tier} for key in _TIER_KEYS]
    return [variant for variant in model.price_variants or () if variant.when in contexts]


def _price_at(
    model: types.ModelInfo, moment: datetime, variants: list[types.PriceVariant]
) -> tuple[types.ModelPrice, bool]:
    """Return the price in a tier, and whether the tier had one then. Before it did, its first price is the nearest."""
    context = {key: tier for variant in variants for key, tier in variant.when.items()}
    constraints = [variant.constraint for variant in variants]
    if any(constraint is None or constraint.active(moment) for constraint in constraints):
        return model.get_prices(moment, context), True
    starts = [each.start_date for each in constraints if isinstance(each, types.StartDateConstraint)]
    return model.get_prices(datetime.combine(min(starts), moment.timetz()) if starts else moment, context), False


def _changes(model: types.ModelInfo) -> tuple[list[int], list[int]]:
    """The moments in time, and the seconds of the day, at which the model's prices change."""
    days, seconds = {0, NO_END}, {0, DAY_SECONDS}
    conditional: list[Any] = [*(model.prices if isinstance(model.prices, list) else ()), *(model.price_variants or ())]
    for constraint in (price.constraint for price in conditional):
        if isinstance(constraint, types.StartDateConstraint):
            days.add(_timestamp(constraint.start_date, time()) * 10**9)
        elif isinstance(constraint, types.TimeOfDateConstraint):
            seconds |= {
                _timestamp(date(2000, 1, 1), edge) % DAY_SECONDS
                for edge in (constraint.start_time, constraint.end_time)
            }
    return sorted(days), sorted(seconds)


def _timestamp(day: date, hour: time) -> int:
    return int(datetime.combine(day, hour, hour.tzinfo or UTC).timestamp())


def _rates_by_size(price: types.ModelPrice, only_draws: bool) -> Iterator[Rate]:
    """Past a threshold of input, every token of the call pays the higher rate."""
    given = {name: getattr(price, key) for name, key in _RATE_NAMES.items()}
    if not any(given.values()) and any(vars(price).values()):
        return  # billed by something that spans do not count, such as seconds of audio
    tiers = [tier for rate in given.values() if isinstance(rate, types.TieredPrices) for tier in rate.tiers]
    if only_draws:
        given["output_image"] = given["output_image"] or given["output"]
    listed = {key: rate for key, rate in vars(price).items() if rate is not None}
    fees = {name: (_rate_above(listed[key], 0) or 0) / 1000 for name, key in _FEE_NAMES.items() if key in listed}
    gaps = RateGap.OTHER_UNITS if any(listed[key] for key in listed.keys() - _COVERED_NAMES) else 0
    gaps |= RateGap.CACHE_WRITE_1H if given["cache_write_1h"] is None else 0
    for above, up_to in itertools.pairwise(sorted({-1, NO_END, *(tier.start for tier in tiers)})):
        rate = Rate.of("list", **fees, **{name: _rate_above(rate, above) for name, rate in given.items()})
        yield dataclasses.replace(rate, above_tokens=above, up_to_tokens=up_to).with_gaps(gaps)


def _rate_above(rate: Any, tokens: int) -> float | None:
    if isinstance(rate, types.TieredPrices):
        rate = next((tier.price for tier in reversed(rate.tiers) if tokens >= tier.start), rate.base)
    return None if rate is None else float(rate)
