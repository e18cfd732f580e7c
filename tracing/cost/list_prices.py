"""List prices from the genai-prices package.

A call's model is looked up by the server, provider and model names in its span. The model's prices are then expanded to
one `Rate` per date range, time of day and input size, so that SQL can join calls to them.
"""

import dataclasses
import functools
import itertools
import re
from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

from genai_prices import types
from genai_prices.data_snapshot import find_provider_by_id, get_snapshot

from .rates import DAY_SECONDS, NO_END, PriceKey, Rate, RateGap

Listed = tuple[types.Provider, types.ModelInfo]

# Provider ids in genai-prices, by the first word of the name that a span gives.
_PROVIDER_IDS = {"x": "x-ai", "az": "azure", "azure": "azure", "togetherai": "together", "zhipu": "zhipuai"}
# These provider names identify only the client library, which can call any server.
_CLIENTS = re.compile(r"(openai|anthropic|litellm|langchain)|$")
_SELF_HOSTED = re.compile(r"ollama|vllm|sglang|llama[._-]?(cpp|file)|lm[_-]?studio")
_LOCAL_MODEL = re.compile(r":(latest|(\d+x|e)?[\d.]+[bm]|q\d)([-_][\w.-]*)?$|gguf")  # an Ollama tag, or a weights file
_BEDROCK_MODEL = re.compile(r"^([a-z-]+\.)?(anthropic|amazon|meta|mistral|cohere)\.")
# Only their makers can serve these models, so an unknown server that answers with one is a proxy.
_CLOSED_MODEL = re.compile(
    r"(^|[/:.])(gpt-(?!oss)|chatgpt|o\d|text-(multilingual-)?embedding|embed-(english|multilingual|v\d)|claude|gemini|grok)"
)
_GOOGLE_PATH = re.compile(r"^(.*publishers/[^/]+/)?models/")
_PATH_START = re.compile(r"(?<=[\w)])/")  # where the path begins in a provider's URL pattern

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
# The listed prices that do not by themselves make a cost inexact. Video input and cached images have no rate here, but
# other checks mark the calls that use them as inexact.
_COVERED_NAMES = {*_RATE_NAMES.values(), *_FEE_NAMES.values(), "input_video_mtok", "cache_image_read_mtok"}
_TIER_KEYS = ("service_tier", "processing", "speed")


def find_listed_model(priced: PriceKey) -> Listed | None:
    """Return the provider and model that genai-prices lists for a call, or None."""
    for given in filter(None, (priced.model, priced.request_model)):
        for model, provider_id in _places_to_look(_GOOGLE_PATH.sub("", given.lower()), priced):
            if found := _look_up(model, provider_id):
                return found
    return None


def _look_up(model: str, provider_id: str | None) -> Listed | None:
    try:
        return get_snapshot().find_provider_model(model, None, provider_id, None)
    except LookupError:
        return None


def _places_to_look(model: str, priced: PriceKey) -> Iterator[tuple[str, str | None]]:
    """Yield the `(model name, provider id)` pairs under which genai-prices may list a call's model, best first.

    The address that the call was sent to is trusted more than the span's provider name, which is only an
    instrumentation's guess.
    """
    provider, is_closed = (priced.provider or "").lower(), bool(_CLOSED_MODEL.search(model))
    if priced.server:
        if hosts := _providers_at(priced.server):
            yield from _on_host(model, hosts, provider)
            return
        if provider.partition(".")[0] in ("", "openai") and not is_closed:
            return
    prefix, _, rest = model.partition("/")
    if _SELF_HOSTED.search(provider) or (rest and _SELF_HOSTED.search(prefix)):
        return
    if _LOCAL_MODEL.search(model) and not is_closed:
        return
    if provider_id := _provider_id(provider):
        yield model, provider_id
        if rest and _provider_id(prefix) == provider_id:
            yield rest, provider_id
    if _BEDROCK_MODEL.match(model):
        yield model, "aws"
    elif is_closed or _CLIENTS.match(provider):  # other providers set their own prices for an open model
        if rest and (named := _provider_id(prefix)):
            yield _GOOGLE_PATH.sub("", rest), named
        if "distill" not in model:  # a distilled model is named after a maker that does not serve it
            yield model, None
        if is_closed:
            yield from ((model, maker) for maker in ("openai", "google", "cohere"))


def _provider_id(name: str) -> str | None:
    """Return genai-prices' id for a span's provider name, such as `groq.chat`, or None if the provider is unknown."""
    first, providers = re.split(r"[._-]", name)[0], get_snapshot().providers
    spellings = (_PROVIDER_IDS.get(first, name), name.partition(".")[0], name.partition("_")[0])
    return next((found.id for each in spellings if (found := find_provider_by_id(providers, each))), None)


def _providers_at(server: str) -> list[types.Provider]:
    """Return the providers whose API is at the address `server`.

    Most spans record only a host name. So if no provider's full URL matches, every provider on that host is returned.
    """
    url, providers = server if "://" in server else f"https://{server}", get_snapshot().providers
    if whole := next((each for each in providers if re.match(each.api_pattern, url)), None):
        return [whole]
    return [each for each in providers if re.match(_PATH_START.split(each.api_pattern)[0], url)]


def _on_host(model: str, hosts: list[types.Provider], provider: str) -> Iterator[tuple[str, str]]:
    """Yield `(model, provider id)` if exactly one of the providers in `hosts` can be the one that served the model.

    Several providers can share an address, as on Hugging Face's router. There a model name of the form `model:provider`
    selects one.
    """
    if len(hosts) > 1:
        model, _, route = model.partition(":")
        named = [host for host in hosts if host.id.endswith(f"_{route}") or host.id == _provider_id(provider)]
        hosts = [host for host in (named if named or route else hosts) if _look_up(model, host.id)]
    if len(hosts) == 1:
        yield model, hosts[0].id


@functools.lru_cache(maxsize=4096)
def list_rates(priced: PriceKey) -> list[Rate]:
    """Return the published prices of the model that `priced` identifies, as `Rate` objects.

    The list is empty if genai-prices does not have the model.
    """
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
    """Return the model's context window in tokens, or None if it is not listed."""
    found = find_listed_model(priced)
    return found[1].context_window if found else None


def _variants(model: types.ModelInfo, tier: str) -> list[types.PriceVariant]:
    contexts = [{key: tier} for key in _TIER_KEYS]
    return [variant for variant in model.price_variants or () if variant.when in contexts]


def _price_at(
    model: types.ModelInfo, moment: datetime, variants: list[types.PriceVariant]
) -> tuple[types.ModelPrice, bool]:
    """Look up what `model` cost at the time `moment` in one service tier, such as "flex".

    `variants` are the prices that genai-prices lists for that tier.

    Returns:
        `(price, has_tier)`. `has_tier` is whether the tier had a listed price at `moment`. If the tier's prices begin
        later, `price` is the first of them, as the best approximation.
    """
    context = {key: tier for variant in variants for key, tier in variant.when.items()}
    constraints = [variant.constraint for variant in variants]
    if any(constraint is None or constraint.active(moment) for constraint in constraints):
        return model.get_prices(moment, context), True
    starts = [each.start_date for each in constraints if isinstance(each, types.StartDateConstraint)]
    return model.get_prices(datetime.combine(min(starts), moment.timetz()) if starts else moment, context), False


def _changes(model: types.ModelInfo) -> tuple[list[int], list[int]]:
    """Return `(dates, seconds)`: the dates and the times of day at which the model's price changes.

    `dates` are in nanoseconds since the epoch, and `seconds` are in seconds since midnight UTC. Both lists are sorted.
    Each also has the lowest and the highest possible value, so every pair of neighbors is a period with one price.
    """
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
    """Yield a `Rate` for each range of input token counts that has its own price.

    If a call's input exceeds a threshold, all of its tokens are billed at the higher rate, and not only the excess.
    """
    given = {name: getattr(price, key) for name, key in _RATE_NAMES.items()}
    if not any(given.values()) and any(vars(price).values()):
        return  # billed in a unit that spans do not count, such as seconds of audio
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
