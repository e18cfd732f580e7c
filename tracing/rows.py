"""Converts a span to one flat row of the store, and back. The conversion loses nothing that the sender recorded."""

import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

import orjson

from .dialects.facts import read_facts, read_release
from .dialects.tables import CONTENT_PREFIXES, INPUTS, OUTPUTS
from .span import Span

Row = dict[str, Any]  # by column name; a missing column is null

# Raise this when the same spans would give different rows or sums. The store then remaps its older rows.
DIALECT_VERSION = 2
FIRST_DIALECT_VERSION = 1  # the version of rows that have no `dialect_version`

_CONTENT_KEYS = frozenset((*INPUTS, *OUTPUTS))
_LOSS_COUNTERS = ("dropped_attributes_count", "dropped_events_count", "dropped_links_count")
TOKEN_COLUMNS = (
    "input_tokens",
    "output_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "cache_write_1h_tokens",
    "reasoning_tokens",
    "input_audio_tokens",
    "cache_audio_read_tokens",
    "output_audio_tokens",
    "input_image_tokens",
    "output_image_tokens",
)
COUNT_COLUMNS = (*TOKEN_COLUMNS, "web_searches", "file_searches")
USAGE_COLUMNS = (*COUNT_COLUMNS, "usage_estimated", "inexact", "billed_usd", "recorded_usd")


class _Layout(NamedTuple):
    """Where each of a span's attributes goes in its row.

    `content` names the attributes that hold message text, and `plain` the others. `input` and `output` name the
    attributes that fill the columns of those names.
    """

    plain: tuple[str, ...]
    content: tuple[str, ...]
    input: str | None
    output: str | None


def is_content(key: str) -> bool:
    """Return whether an attribute holds message text, an input or an output."""
    return key in _CONTENT_KEYS or key.startswith(CONTENT_PREFIXES)


def to_rows(spans: Iterable[Span]) -> list[Row]:
    """Convert spans to rows. A resource and scope that consecutive spans share are encoded only once."""
    rows, last, origin = [], None, Row()
    for span in spans:
        if last is None or span.resource is not last.resource or span.scope is not last.scope:
            last, sender = span, str(span.scope.get("name", ""))
            origin = {"sender": sender, "resource": _json(span.resource), "scope": _json(span.scope)}
            origin["dialect_version"] = DIALECT_VERSION
            if release := read_release(span.resource):
                origin["release"] = release
        rows.append(_row(span, origin))
    return rows


def to_row(span: Span) -> Row:
    return to_rows([span])[0]


def _row(span: Span, origin: Row) -> Row:
    attributes = span.attributes
    keys = tuple(attributes)
    layout = _cached_layout(keys) if len(keys) <= 64 else _layout(keys)
    row = read_facts(span, layout.plain)
    if layout.content:
        content = {key: attributes[key] for key in layout.content}
        for column, key in (("input", layout.input), ("output", layout.output)):
            if key and isinstance(content[key], str):
                row[column], row[column + "_key"] = content.pop(key), key
        if content:
            row["content"] = _json(content)
        attributes = {key: attributes[key] for key in layout.plain}
    row |= origin
    row["trace_id"], row["span_id"], row["parent_id"] = span.trace_id, span.span_id, span.parent_id
    row["name"], row["start_ns"], row["end_ns"] = span.name, span.start_ns, span.end_ns
    row["otel_kind"], row["status_code"], row["attributes"] = span.otel_kind, span.status_code, _json(attributes)
    if span.status_message is not None:
        row["status_message"] = span.status_message
    if span.events:
        row["events"] = _json(span.events)
    if span.links:
        row["links"] = _json(span.links)
    if span.extras:
        row["extras"] = _json(span.extras)
        row["truncated"] = any(span.extras.get(counter) for counter in _LOSS_COUNTERS)
    return row


def to_span(row: Row) -> Span:
    """Rebuild the span that a row was made from."""
    attributes = orjson.loads(row["attributes"]) | orjson.loads(row.get("content") or "{}")
    for column, key in (("input", row.get("input_key")), ("output", row.get("output_key"))):
        if key:
            attributes[key] = row[column]
    return Span(
        trace_id=row["trace_id"],
        span_id=row["span_id"],
        parent_id=row.get("parent_id"),
        name=row["name"],
        start_ns=row["start_ns"],
        end_ns=row["end_ns"],
        attributes=attributes,
        status_code=row["status_code"],
        status_message=row.get("status_message"),
        otel_kind=row["otel_kind"],
        events=orjson.loads(row.get("events") or "[]"),
        links=orjson.loads(row.get("links") or "[]"),
        resource=orjson.loads(row["resource"]),
        scope=orjson.loads(row["scope"]),
        extras=orjson.loads(row.get("extras") or "{}"),
    )


def _layout(keys: tuple[str, ...]) -> _Layout:
    content = tuple(filter(is_content, keys))
    present = set(content)
    return _Layout(
        plain=tuple(key for key in keys if key not in present),
        content=content,
        input=next((key for key in INPUTS if key in present), None),
        output=next((key for key in OUTPUTS if key in present), None),
    )


_cached_layout = functools.lru_cache(maxsize=1024)(_layout)


def _json(value: Any) -> str:
    return orjson.dumps(value).decode()
