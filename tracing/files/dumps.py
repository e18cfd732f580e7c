"""Spans that an SDK or a log pipeline wrote one by one, with attributes as a plain object."""

import re
from datetime import datetime
from decimal import Decimal
from typing import Any

from ...core.jsontext import parse_or_keep
from ...core.times import parse_instant
from ..otlp.decoded import RARE_FIELDS, BadRecordError
from ..otlp.from_json import Document, objects, typed
from ..otlp.to_json import to_pairs
from . import phoenix, spellings

_NAMES = {
    "traceId": ("traceId", "trace_id", "context.trace_id"),
    "spanId": ("spanId", "span_id", "context.span_id"),
    "parentSpanId": (
        "parentSpanId",
        "parent_span_id",
        "parent_id",
        "parentId",
        "parentSpanContext.spanId",
        "parent.span_id",
    ),
    "attributes": ("attributes", "span_attributes", "spanAttributes"),
    "start": ("startTimeUnixNano", "start_time_unix_nano", "start_time", "startTime"),
    "end": ("endTimeUnixNano", "end_time_unix_nano", "end_time", "endTime"),
    "time": ("timeUnixNano", "time_unix_nano", "timestamp", "time"),
    "events": ("events", "span_events"),
    "eventName": ("name", "event_name"),
    "scope": ("scope", "instrumentation_scope", "instrumentationScope", "instrumentationLibrary"),
    "resource": ("resource.attributes", "resource"),
    "code": ("status.code", "status.status_code", "status_code", "status"),
    "message": ("status.message", "status.description", "status_message"),
}
_READ = {
    *("name", "kind", "links", *RARE_FIELDS.values()),
    *(name for paths in _NAMES.values() for path in paths for name in (path, path.partition(".")[0])),
}
_PLAUSIBLE_NS = 15 * 10**17, 5 * 10**18  # the years 2017 to 2128


def is_span(value: Document) -> bool:
    return "name" in value and all(_field(value, name) is not None for name in ("traceId", "spanId", "start"))


def unread_fields(span: Document) -> list[str]:
    """The fields that look like the attributes of a span that has none where they are read."""
    if _field(span, "attributes") or any(name.startswith(phoenix.COLUMN_PREFIX) for name in span):
        return []
    filled = {name: value for name, value in span.items() if name not in _READ and value not in (None, "", [], {})}
    return [name for name, value in filled.items() if "." in name or _holds_fields(parse_or_keep(value))]


def _holds_fields(value: Any) -> bool:
    return any(isinstance(item, dict) for item in (value if isinstance(value, list) else [value]))


def to_otlp(span: Document) -> Document:
    scope = typed(_field(span, "scope"), dict, "scope")
    events = objects({"events": phoenix.python_literal(parse_or_keep(_field(span, "events")))}, "events")
    converted = {
        **_ids(span, "traceId", "spanId", "parentSpanId"),
        **{key: span[key] for key in ("name", "kind", *RARE_FIELDS.values()) if key in span},
        "startTimeUnixNano": nanoseconds(_field(span, "start")),
        "endTimeUnixNano": nanoseconds(_field(span, "end") or _field(span, "start")),
        "attributes": to_pairs(phoenix.kind_attribute(span) | phoenix.attributes_in_columns(span))
        + typed(_pairs(_field(span, "attributes")), list, "attributes"),
        "status": {"code": _field(span, "code"), "message": _field(span, "message")},
        "events": [_event(event) for event in events],
        "links": [_ids(link, "traceId", "spanId") | _attributes(link) for link in objects(span, "links")],
    }
    return one_span(converted, _pairs(_field(span, "resource")), scope | _attributes(scope))


def one_span(span: Document, resource: list[Document], scope: Document) -> Document:
    return {
        "resourceSpans": [{"resource": {"attributes": resource}, "scopeSpans": [{"scope": scope, "spans": [span]}]}]
    }


def _field(holder: Document, name: str) -> Any:
    for path in _NAMES[name]:
        outer, _, inner = path.partition(".")
        nested = holder.get(outer) if inner else None
        if (value := nested.get(inner) if isinstance(nested, dict) else holder.get(path)) is not None:
            return value
    return None


def _ids(holder: Document, *names: str) -> Document:
    return {name: _id(_field(holder, name), name) for name in names}


def _id(written: Any, name: str) -> str:
    """Text, or the number that OpenTelemetry's Python SDK holds an id as."""
    if type(written) is int:
        return f"{written:032x}" if name == "traceId" else f"{written:016x}"
    return typed(written, str, name).removeprefix("0x")


def _event(event: Document) -> Document:
    time_ns = nanoseconds(_field(event, "time"))
    return {"name": _field(event, "eventName"), "timeUnixNano": time_ns} | _attributes(event)


def _attributes(holder: Document) -> Document:
    return {"attributes": _pairs(holder.get("attributes"))}


def _pairs(attributes: Any) -> Any:
    attributes = parse_or_keep(attributes)
    return to_pairs(attributes) if isinstance(attributes, dict) else spellings.with_standard_keys(attributes)


def nanoseconds(moment: Any) -> Any:
    """ISO text (UTC unless it says otherwise), JavaScript's pair, or a number in the unit that puts it in our time."""
    match moment:
        case [int(seconds), int(rest)]:
            return seconds * 10**9 + rest
        case datetime():
            return nanoseconds(moment.isoformat())
        case int() | float() | str() if re.fullmatch(r"\d{1,20}(\.\d*)?", str(moment)):
            readings = (int(Decimal(str(moment)) * unit) for unit in (10**9, 10**6, 10**3))
            return next((ns for ns in readings if _PLAUSIBLE_NS[0] <= ns < _PLAUSIBLE_NS[1]), moment)
        case str():
            try:
                to_microseconds = parse_instant(moment)
            except ValueError as error:
                raise BadRecordError(f"{moment[:40]!r} is not a time") from error
            past_microseconds = re.search(r"\.\d{6}(\d{1,3})", moment)
            return to_microseconds + (int(past_microseconds[1].ljust(3, "0")) if past_microseconds else 0)
    return moment
