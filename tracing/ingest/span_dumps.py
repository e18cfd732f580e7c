"""Converts spans that an SDK or a log pipeline wrote as separate records to OTLP JSON.

Such a record usually has its attributes in one plain object. The rows of a DataFrame exported from Phoenix are read
here too. That DataFrame has a column for each attribute, except that Phoenix groups the attributes that it does not
know into nested objects.
"""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from typing import Any

from ...core.jsontext import parse_or_keep, to_text
from ...core.times import parse_iso_time
from ..span import Attributes
from . import otlp_json
from .batch import RARE_FIELDS, BadRecordError, check_nesting
from .otlp_json import Document, objects, to_pairs, typed

_PHOENIX_PREFIX = "attributes."

_PHOENIX_KIND = "openinference.span.kind"
_PHOENIX_NUMBERS = ("llm.token_count.", "llm.cost.")
_PHOENIX_TEXTS = ("input.value", "output.value", "llm.prompt_template.template")  # never parsed
_PHOENIX_JSON = ("metadata", "tool.parameters", "llm.prompt_template.variables", "document.metadata")
_FIELD_NAMES = {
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
_KNOWN_FIELDS = {
    *("name", "kind", "links", *RARE_FIELDS.values()),
    *(name for paths in _FIELD_NAMES.values() for path in paths for name in (path, path.partition(".")[0])),
}
_PLAUSIBLE_NS = 15 * 10**17, 5 * 10**18  # the years 2017 to 2128


def is_span(value: Document) -> bool:
    """Return whether an object has a span's name, ids and start time."""
    return "name" in value and all(_field(value, name) is not None for name in ("traceId", "spanId", "start"))


def unread_fields(span: Document) -> list[str]:
    """Return the span's keys that seem to hold attributes, but that this importer does not read.

    The list is empty if the span has attributes in a supported place.
    """
    if _field(span, "attributes") or any(name.startswith(_PHOENIX_PREFIX) for name in span):
        return []
    filled = {
        name: value for name, value in span.items() if name not in _KNOWN_FIELDS and value not in (None, "", [], {})
    }
    return [name for name, value in filled.items() if "." in name or _holds_fields(parse_or_keep(value))]


def _holds_fields(value: Any) -> bool:
    return any(isinstance(item, dict) for item in (value if isinstance(value, list) else [value]))


def to_otlp(span: Document) -> Document:
    """Convert one span to an OTLP JSON document."""
    scope = typed(_field(span, "scope"), dict, "scope")
    events = objects({"events": _python_literal(parse_or_keep(_field(span, "events")))}, "events")
    converted = {
        **_ids(span, "traceId", "spanId", "parentSpanId"),
        **{key: span[key] for key in ("name", "kind", *RARE_FIELDS.values()) if key in span},
        "startTimeUnixNano": nanoseconds(_field(span, "start")),
        "endTimeUnixNano": nanoseconds(_field(span, "end") or _field(span, "start")),
        "attributes": to_pairs(_phoenix_kind(span) | _phoenix_attributes(span))
        + typed(_pairs(_field(span, "attributes")), list, "attributes"),
        "status": {"code": _field(span, "code"), "message": _field(span, "message")},
        "events": [_event(event) for event in events],
        "links": [_ids(link, "traceId", "spanId") | _attributes(link) for link in objects(span, "links")],
    }
    return one_span(converted, _pairs(_field(span, "resource")), scope | _attributes(scope))


def one_span(span: Document, resource: list[Document], scope: Document) -> Document:
    """Return an OTLP JSON document that holds just `span`, with the given resource attributes and scope."""
    return {
        "resourceSpans": [{"resource": {"attributes": resource}, "scopeSpans": [{"scope": scope, "spans": [span]}]}]
    }


def _field(holder: Document, name: str) -> Any:
    """Return the value of the span field `name` from the dict `holder`, or None.

    Formats name the same field differently, so each spelling in `_FIELD_NAMES[name]` is tried in order.
    """
    for path in _FIELD_NAMES[name]:
        outer, _, inner = path.partition(".")
        nested = holder.get(outer) if inner else None
        if (value := nested.get(inner) if isinstance(nested, dict) else holder.get(path)) is not None:
            return value
    return None


def _ids(holder: Document, *names: str) -> Document:
    return {name: _id(_field(holder, name), name) for name in names}


def _id(written: Any, name: str) -> str:
    """Return an id as text. OpenTelemetry's Python SDK stores ids as integers."""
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
    return to_pairs(attributes) if isinstance(attributes, dict) else otlp_json.with_standard_keys(attributes)


def nanoseconds(moment: Any) -> Any:
    """Convert a time to nanoseconds since the epoch.

    Accept a datetime, ISO text (UTC by default), JavaScript's [seconds, nanoseconds] pair, or a number. A number may be
    in seconds, milliseconds, microseconds or nanoseconds. The unit that gives a year from 2017 to 2128 is assumed.
    """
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
                to_microseconds = parse_iso_time(moment)
            except ValueError as error:
                raise BadRecordError(f"{moment[:40]!r} is not a time") from error
            past_microseconds = re.search(r"\.\d{6}(\d{1,3})", moment)
            return to_microseconds + (int(past_microseconds[1].ljust(3, "0")) if past_microseconds else 0)
    return moment


def _phoenix_attributes(row: Document) -> Attributes:
    """Return the span attributes in a row exported from Phoenix, under their original dotted names."""
    cells = {name.removeprefix(_PHOENIX_PREFIX): cell for name, cell in row.items() if name.startswith(_PHOENIX_PREFIX)}
    return {key: value for name, cell in cells.items() for key, value in _flatten(name, _cell(name, cell), 0)}


def _phoenix_kind(span: Document) -> Attributes:
    """Return the attribute `openinference.span.kind` for a span from Phoenix's REST API, and {} for any other span.

    That API moves the attribute to the field `span_kind`.
    """
    kind = span.get("span_kind")
    return {_PHOENIX_KIND: kind} if "context" in span and isinstance(kind, str) and kind != "UNKNOWN" else {}


def _python_literal(cell: Any) -> Any:
    """Parse a list or dict that pandas wrote in a CSV cell. Return any other value unchanged."""
    if isinstance(cell, str) and cell.startswith(("[", "{")):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return ast.literal_eval(cell)
    return cell


def _cell(name: str, cell: Any) -> Any:
    if name.startswith(_PHOENIX_NUMBERS):
        if isinstance(cell := parse_or_keep(cell), str):
            raise BadRecordError(f"{name} is {cell[:40]!r}, which is not a number such as 100 or 0.5")
        return (
            int(cell) if isinstance(cell, float) and cell.is_integer() else cell
        )  # pandas uses floats if cells are empty
    is_sent_text = name in _PHOENIX_TEXTS or parse_or_keep(cell) is not cell
    return cell if is_sent_text else _python_literal(cell)


def _flatten(key: str, value: Any, depth: int) -> Iterator[tuple[str, Any]]:
    check_nesting(depth)
    if isinstance(value, dict) and f".{key}".endswith(tuple(f".{name}" for name in _PHOENIX_JSON)):
        yield key, to_text({name: item for name, item in value.items() if item is not None})
    elif isinstance(value, dict) or (isinstance(value, list) and any(isinstance(item, dict) for item in value)):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flatten(f"{key}.{name}", item, depth + 1)
    elif value is not None and value == value:  # NaN is pandas' empty cell
        yield key, value
