"""The typed facts of a span (kind, model, usage, user and so on), read by the tables."""

import functools
import math
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

import orjson

from ...core.jsontext import parse_or_keep, to_json
from .. import names
from ..span import Attributes, Span
from . import tables

MAX_COUNT = 10**11  # a larger count is a sender's fault, and sums of such would overflow
MAX_FACT_LENGTH = 1024

Facts = dict[str, Any]  # by column name; an unknown fact is left out


def _text(value: Any) -> str | None:
    if isinstance(value, str):
        return value[:MAX_FACT_LENGTH] or None
    return str(value) if isinstance(value, int | float) else None


def _amount(value: Any) -> float | None:
    try:
        number = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if 0 <= number <= MAX_COUNT else None


def _count(value: Any) -> int | None:
    if type(value) is int:
        return value if 0 <= value <= MAX_COUNT else None
    number = _amount(value)
    return None if number is None else round(number)


def _kind_reader(words_by_kind: dict[str, tuple[str, ...]]) -> Callable[[Any], str | None]:
    kinds = {word: kind for kind, words in words_by_kind.items() for word in words}
    return lambda value: kinds.get(value.lower()) if isinstance(value, str) else None


class _Source(NamedTuple):
    key: str
    column: str
    read: Callable[[Any], Any]


_SOURCES = [
    *(_Source(key, "kind", _kind_reader(words)) for key, words in tables.KINDS.items()),
    *(
        _Source(key, column, read)
        for table, read in (
            (tables.TEXTS, _text),
            (tables.COUNTS, _count),
            (tables.AMOUNTS, _amount),
            (tables.FLAGS, lambda value: value is True or None),
        )
        for column, keys in table.items()
        for key in keys
    ),
]
_PACKED = frozenset((*tables.NESTED, *tables.JSON_ENCODED_MARKS))
FACT_KEYS = frozenset(source.key for source in _SOURCES) | _PACKED | {tables.ENTITY_NAME}


class _Plan(NamedTuple):
    sources: list[_Source]
    metadata: list[tuple[str, str]]  # attribute and name
    exclusive_totals: list[tuple[str, tuple[str, ...]]]


def read_facts(span: Span, keys: tuple[str, ...]) -> Facts:
    """The facts of a span. `keys` are its attributes that are not message text."""
    attributes = span.attributes
    if not _PACKED.isdisjoint(keys):
        attributes = _unpack({key: attributes[key] for key in keys})
        keys = tuple(attributes)
    plan = _plan(keys)
    facts: Facts = {}
    for key, column, read in plan.sources:
        if column not in facts:
            value = attributes[key]
            is_plain_text = read is _text and type(value) is str and 0 < len(value) <= MAX_FACT_LENGTH  # saves a call
            if is_plain_text or (value := read(value)) is not None:
                facts[column] = value
    if plan.metadata:
        facts["metadata"] = _metadata({name: attributes[key] for key, name in plan.metadata})
    for total, details in plan.exclusive_totals:
        if total in facts:
            facts[total] += sum(facts.get(detail, 0) for detail in details)
    _complete(facts, span, attributes)
    return facts


@functools.lru_cache(maxsize=1024)
def _plan(keys: tuple[str, ...]) -> _Plan:
    """Spans of one sender repeat their keys, so the tables are searched once for each set of keys."""
    present = set(keys)
    metadata = [(key, key[len(start) :]) for start in tables.METADATA_PREFIXES for key in keys if key.startswith(start)]
    return _Plan(
        [source for source in _SOURCES if source.key in present],
        [pair for pair in metadata if pair[0].startswith(names.SCOPE) or not pair[1].startswith(tables.NOT_METADATA)],
        [total for key, total in tables.EXCLUSIVE_TOTALS.items() if key in present],
    )


def _metadata(values: Attributes) -> str:
    """Settling reads and writes this with orjson. What that cannot hold, such as a vast number, is kept as text."""
    try:
        return orjson.dumps(values).decode()
    except TypeError:
        return to_json({name: value if _fits_orjson(value) else to_json(value) for name, value in values.items()})


def _fits_orjson(value: Any) -> bool:
    try:
        return bool(orjson.dumps([value]))
    except TypeError:
        return False


def _unpack(attributes: Attributes) -> Attributes:
    if any(mark in attributes for mark in tables.JSON_ENCODED_MARKS):
        attributes = {key: parse_or_keep(value) for key, value in attributes.items()}
    for key in tables.NESTED:
        if key in attributes:
            attributes |= _fields(key, parse_or_keep(attributes[key]), depth=1 if key == "metadata" else 2)
    return attributes


def _fields(prefix: str, value: Any, depth: int) -> Attributes:
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    fields = {}
    for name, item in items:
        fields[f"{prefix}.{name}"] = item
        if depth > 1:
            fields |= _fields(f"{prefix}.{name}", item, depth - 1)
    return fields


def _complete(facts: Facts, span: Span, attributes: Attributes) -> None:
    """Facts that follow from others."""
    if "kind" not in facts:
        facts["kind"] = next((kind for key, kind in tables.KIND_BY_PRESENCE.items() if key in attributes), "other")
    kind = facts["kind"]
    if kind in ("tool", "agent") and kind not in facts:
        facts[kind] = _text(attributes.get(tables.ENTITY_NAME)) or _text(span.name)
    if "model" not in facts and "request_model" in facts:
        facts["model"] = facts["request_model"]
    if "provider" in facts and facts["provider"].lower() in tables.NOT_PROVIDERS:
        del facts["provider"]
    if "prompt_name" in facts or "prompt_version" in facts:
        facts["version"] = "@".join(filter(None, (facts.pop("prompt_name", None), facts.pop("prompt_version", None))))
    if "first_token_seconds" in facts:
        facts["first_token_ms"] = facts.pop("first_token_seconds") * 1000
    elif (span.events or tables.FIRST_TOKEN_MOMENT in attributes) and "first_token_ms" not in facts:
        facts["first_token_ms"] = _first_token_ms(span)
    if "env" not in facts and (env := span.resource.get(names.ENV) or span.resource.get("deployment.environment")):
        facts["env"] = _text(env)
    cached = facts.get("cache_read_tokens", 0) + facts.get("cache_write_tokens", 0)
    if cached and cached > facts.get("input_tokens", cached) and not _input_surely_includes_cache(facts, span):
        facts["input_tokens"] += cached
        facts["input_corrected"] = True


def _first_token_ms(span: Span) -> float | None:
    moments = [event["time_ns"] for event in span.events if event["name"] in tables.FIRST_TOKEN_EVENTS]
    with suppress(TypeError, ValueError, OverflowError):
        moment = datetime.fromisoformat(parse_or_keep(span.attributes.get(tables.FIRST_TOKEN_MOMENT)))
        moments.append(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1e9)
    return _amount((min(moments) - span.start_ns) / 1e6) if moments else None


def _input_surely_includes_cache(facts: Facts, span: Span) -> bool:
    """Ours does. So does a reply that reports the same tokens as both written to the cache and read from it."""
    read = facts.get("cache_read_tokens", 0)
    return span.scope.get("name") == names.SCOPE or facts["input_tokens"] >= read == facts.get("cache_write_tokens")
