"""List prices from genai-prices, as rates by date, hour and size that SQL can join."""

import dataclasses
import functools
import itertools
import re
from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

from genai_prices import types
from genai_prices.data_snapshot import get_snapshot

from .prices import DAY_SECONDS, NO_END, Priced, Rate

_RATE_NAMES = {
    "input": "input_mtok",
    "cache_read": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
    "cache_write_1h": "cache_write_1h_mtok",
    "output": "output_mtok",
    "reasoning": "output_reasoning_mtok",
}
_PROVIDER_IDS = {"x_ai": "x-ai", "xai": "x-ai", "az.ai.openai": "azure", "az.ai.inference": "azure"}
_SELF_HOSTED = ("ollama", "vllm", "llama.cpp", "llamacpp", "lmstudio")
_BEDROCK_MODEL = re.compile(r"^([a-z-]+\.)?(anthropic|amazon|meta|mistral|cohere)\.")
# Nobody else can serve these models, so an unknown server that answers with one is a proxy.
_CLOSED_MODEL = re.compile(r"(^|[/:.])(gpt-(?!oss)|chatgpt|o\d|text-embedding|claude|gemini|grok)")


@functools.lru_cache(maxsize=4096)
def list_rates(priced: Priced) -> list[Rate]:
    found = _find(priced)
    if found is None:
        return []
    provider, model = found
    is_own_model = any(model is own for own in provider.models)  # a reseller has none of the maker's tiers
    tier = priced.service_tier if is_own_model else None
    context = {"service_tier": tier, "processing": tier, "speed": tier} if tier else None
    days, seconds = _changes(model)
    rates = []
    for (from_ns, until_ns), (from_second, until_second) in itertools.product(
        itertools.pairwise(days), itertools.pairwise(seconds)
    ):
        moment = datetime.fromtimestamp(from_ns // 10**9, UTC) + timedelta(seconds=from_second)
        rates += [
            dataclasses.replace(
                rate, from_ns=from_ns, until_ns=until_ns, from_second=from_second, until_second=until_second
            )
            for rate in _rates_by_size(model.get_prices(moment, context))
        ]
    return rates


def listed_window(priced: Priced) -> int | None:
    """The model's context window, in tokens."""
    found = _find(priced)
    return found[1].context_window if found else None


def _find(priced: Priced) -> tuple[types.Provider, types.ModelInfo] | None:
    for model in filter(None, (priced.model, priced.request_model)):
        for name, provider_id in _places_to_look(model.lower(), priced):
            try:
                return get_snapshot().find_provider_model(name, None, provider_id, None)
            except LookupError:
                continue
    return None


def _places_to_look(model: str, priced: Priced) -> Iterator[tuple[str, str | None]]:
    """The server knows best who bills: the provider's name is an instrumentation's guess."""
    provider = (priced.provider or "").lower()
    if priced.server:
        url = priced.server if "://" in priced.server else f"https://{priced.server}"
        if host := next((known for known in get_snapshot().providers if re.match(known.api_pattern, url)), None):
            yield model, host.id
            return
        if provider in ("", "openai") and not _CLOSED_MODEL.search(model):
            return
    if provider.startswith(_SELF_HOSTED):
        return
    if provider:
        yield model, _PROVIDER_IDS.get(provider, provider)
    yield model, "aws" if _BEDROCK_MODEL.match(model) else None
    if "/" in model and _CLOSED_MODEL.search(model):
        maker, _, name = model.partition("/")
        yield name, maker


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


def _rates_by_size(price: types.ModelPrice) -> Iterator[Rate]:
    """Past a threshold of input, every token of the call pays the higher rate."""
    given = {name: getattr(price, key) for name, key in _RATE_NAMES.items()}
    if not any(given.values()) and any(vars(price).values()):
        return  # billed by something that spans do not count, such as seconds of audio
    tiers = [tier for rate in given.values() if isinstance(rate, types.TieredPrices) for tier in rate.tiers]
    per_call = (_rate_above(price.requests_kcount, 0) or 0) / 1000
    for above, up_to in itertools.pairwise(sorted({-1, NO_END, *(tier.start for tier in tiers)})):
        rate = Rate.of("list", per_call=per_call, **{name: _rate_above(rate, above) for name, rate in given.items()})
        yield dataclasses.replace(rate, above_tokens=above, up_to_tokens=up_to)


def _rate_above(rate: Any, tokens: int) -> float | None:
    if isinstance(rate, types.TieredPrices):
        rate = next((tier.price for tier in reversed(rate.tiers) if tokens >= tier.start), rate.base)
    return None if rate is None else float(rate)
