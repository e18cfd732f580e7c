"""Extracts a span's "facts": the values of its typed columns, such as kind, model, usage and user.

`tables.py` says which attributes fill each column.
"""

import functools
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

import orjson

from ...core.jsontext import parse_or_keep, to_json
from .. import names
from ..span import Attributes, Span
from . import tables, usage_tables
from .usage import read_usage, with_usage_of
from .values import MAX_COUNT as MAX_COUNT
from .values import MAX_FACT_LENGTH, read_amount, read_count, read_text

Facts = dict[str, Any]  # by column name; an unknown fact is left out


def _kind_reader(words_by_kind: dict[str, tuple[str, ...]]) -> Callable[[Any], str | None]:
    kinds = {word: kind for kind, words in words_by_kind.items() for word in words}
    return lambda value: kinds.get(value.lower()) if isinstance(value, str) else None


class _FactSource(NamedTuple):
    """An attribute, the column that it fills, and the function that converts its value."""

    key: str
    column: str
    read: Callable[[Any], Any]


_SOURCES = [
    *(_FactSource(key, "kind", _kind_reader(words)) for key, words in tables.KINDS.items()),
    *(
        _FactSource(key, column, read)
        for table, read in (
            (tables.TEXTS, read_text),
            (tables.COUNTS, read_count),
            (tables.AMOUNTS, read_amount),
            (tables.FLAGS, lambda value: value is True or None),
        )
        for column, keys in table.items()
        for key in keys
    ),
]
_KIND_SOURCES = [source for source in _SOURCES if source.column == "kind"]
_PACKED = frozenset((*tables.NESTED, *tables.JSON_ENCODED_MARKS))
FACT_KEYS = (
    frozenset(source.key for source in _SOURCES)
    | _PACKED
    | {tables.ENTITY_NAME, *usage_tables.ATTRIBUTES, *usage_tables.FREE_MARKS}
)


class _FactPlan(NamedTuple):
    """Which of a span's attributes fill typed columns (`sources`), and which are metadata.

    It depends only on the attributes' names, so it can be cached.
    """

    sources: list[_FactSource]
    metadata: list[tuple[str, str]]  # attribute and name


def read_facts(span: Span, keys: tuple[str, ...]) -> Facts:
    """Return a span's typed columns, such as its kind, model and token counts.

    `keys` are the names of the span's attributes, without those that hold message content.
    """
    attributes = span.attributes
    if _PACKED.isdisjoint(keys):
        plan = _plan(keys)
    else:
        attributes = _unpack({key: attributes[key] for key in keys})
        plan = _plan(tuple(attributes))
    facts: Facts = {}
    for key, column, read in plan.sources:
        if column not in facts:
            value = attributes[key]
            is_plain_text = (
                read is read_text and type(value) is str and 0 < len(value) <= MAX_FACT_LENGTH
            )  # saves a call
            if is_plain_text or (value := read(value)) is not None:
                facts[column] = value
    if plan.metadata:
        facts["metadata"] = _metadata({name: _unquoted(key, attributes[key]) for key, name in plan.metadata})
    _complete(facts, span, attributes)
    if names.DUPLICATE_OF in attributes:
        kind = "other" if facts["kind"] in ("llm", "embedding") else facts["kind"]
        return facts | {"kind": kind, "recorded_usd": None}
    usage = read_usage(span, keys, facts)
    if facts["kind"] in ("llm", "other") and not usage.get("output_tokens") and _is_no_call(span):
        return facts | {"kind": "other"}
    facts |= usage
    return facts


def read_release(resource: Mapping[str, Any]) -> str | None:
    """Return the release named in `resource`, the attributes of an OpenTelemetry resource, or None."""
    return next(filter(None, (read_text(resource[key]) for key in tables.RELEASES if key in resource)), None)


def keeping_usage(span: Span, attributes: Attributes) -> Attributes:
    """Return `attributes`, with the usage and the model name restored from `span` if they were lost.

    `attributes` are the span's attributes after redaction or the removal of content.
    """
    own = span.attributes
    named = (read(parse_or_keep(own[key])) for key, _, read in _KIND_SOURCES if key in own)
    kind = next(filter(None, named), None) or _implied_kind(span.name, own)
    is_model = kind in ("llm", "embedding")
    if is_model and tables.BARE_MODEL in own:
        attributes = attributes | {tables.BARE_MODEL: read_text(own[tables.BARE_MODEL])}
    return with_usage_of(span, attributes, is_model)


def _is_no_call(span: Span) -> bool:
    return bool(tables.NOT_CALLS.search(f"{span.attributes.get(names.OPERATION)} {span.name}"))


def _implied_kind(name: str, attributes: Attributes) -> str:
    present = (kind for key, kind in tables.KIND_BY_PRESENCE.items() if key in attributes)
    return next(present, None) or tables.KIND_BY_NAME.get(name, "other")


@functools.lru_cache(maxsize=1024)
def _plan(keys: tuple[str, ...]) -> _FactPlan:
    """Work out which of the attribute names `keys` fill columns, and which are metadata.

    The result is cached, since one instrumentation's spans use the same names again and again.
    """
    present = set(keys)
    metadata = [(key, key[len(start) :]) for start in tables.METADATA_PREFIXES for key in keys if key.startswith(start)]
    return _FactPlan(
        [source for source in _SOURCES if source.key in present],
        [pair for pair in metadata if pair[0].startswith(names.SCOPE) or not pair[1].startswith(tables.NOT_METADATA)],
    )


def _unquoted(key: str, value: Any) -> Any:
    """Remove the quotes around a metadata value from Langfuse's SDK, which writes each value as JSON."""
    is_quoted = isinstance(value, str) and value.startswith('"') and key.startswith("langfuse.")
    return parse_or_keep(value) if is_quoted else value


def _metadata(values: Attributes) -> str:
    """Encode metadata as JSON that orjson can parse.

    A value that orjson rejects, such as a huge integer, is stored as a string.
    """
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
    """Return `attributes` with their JSON expanded, so that the values inside it can be looked up by name.

    For example, if the attribute `metadata` is the JSON `{"user_id": "a"}`, the result also has `metadata.user_id`. For
    a sender that writes every value as JSON, as MLflow does, each value is parsed first.
    """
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
    """Fill in the columns of `facts` that no attribute gave directly.

    For example, `model` defaults to the requested model, and a tool's name defaults to the span's name.
    """
    if "kind" not in facts:
        facts["kind"] = _implied_kind(span.name, attributes)
    kind = facts["kind"]
    if kind in ("tool", "agent") and kind not in facts:
        facts[kind] = read_text(attributes.get(tables.ENTITY_NAME)) or read_text(span.name)
    if "model" not in facts:
        if "request_model" in facts:
            facts["model"] = facts["request_model"]
        elif kind in ("llm", "embedding") and (model := read_text(attributes.get(tables.BARE_MODEL))):
            facts["model"] = facts["request_model"] = model
    if "provider" in facts and facts["provider"].lower() in tables.NOT_PROVIDERS:
        del facts["provider"]
    if "prompt_name" in facts or "prompt_version" in facts:
        facts["version"] = "@".join(filter(None, (facts.pop("prompt_name", None), facts.pop("prompt_version", None))))
    if "first_token_seconds" in facts:
        facts["first_token_ms"] = facts.pop("first_token_seconds") * 1000
    elif (span.events or tables.FIRST_TOKEN_MOMENT in attributes) and "first_token_ms" not in facts:
        facts["first_token_ms"] = _first_token_ms(span)
    if "env" not in facts and (env := span.resource.get(names.ENV) or span.resource.get("deployment.environment")):
        facts["env"] = read_text(env)


def _first_token_ms(span: Span) -> float | None:
    moments = [event["time_ns"] for event in span.events if event["name"] in tables.FIRST_TOKEN_EVENTS]
    with suppress(TypeError, ValueError, OverflowError):
        moment = datetime.fromisoformat(parse_or_keep(span.attributes.get(tables.FIRST_TOKEN_MOMENT)))
        moments.append(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1e9)
    return read_amount((min(moments) - span.start_ns) / 1e6) if moments else None
