"""OTLP JSON as spans. It is not protobuf's own JSON: ids are hex, and unknown fields are ignored."""

import base64
import functools
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, TypeVar

from ..span import Attributes, Span, plain_value
from .decoded import (
    RARE_FIELDS,
    BadRecordError,
    DecodedBatch,
    LogRecord,
    check_events_and_links,
    check_nesting,
    checked_text,
    present,
)

T = TypeVar("T")
Document = dict[str, Any]

SPAN_KINDS = ("UNSPECIFIED", "INTERNAL", "SERVER", "CLIENT", "PRODUCER", "CONSUMER")
STATUS_CODES = ("UNSET", "OK", "ERROR")
_HEX = re.compile("[0-9a-fA-F]*")


def read_traces(document: Document, decoded: DecodedBatch) -> None:
    """Raises BadRecordError only if the envelope around the spans is wrong."""
    for origin, span in _records(document, "resourceSpans", "scopeSpans", "spans"):
        try:
            decoded.add_span(_span(typed(span, dict, "a span"), *origin()))
        except BadRecordError as error:
            decoded.reject("span", isinstance(span, dict) and span.get("name"), error)


def read_logs(document: Document, decoded: DecodedBatch) -> None:
    for origin, record in _records(document, "resourceLogs", "scopeLogs", "logRecords"):
        try:
            decoded.add_log(_log(typed(record, dict, "a log record"), *origin()))
        except BadRecordError as error:
            decoded.reject("log record", isinstance(record, dict) and record.get("eventName"), error)


def only_span(document: Document) -> Span:
    """The span of a document that holds one. Raises BadRecordError if it cannot be kept."""
    [(origin, span)] = _records(document, "resourceSpans", "scopeSpans", "spans")
    decoded = DecodedBatch()
    decoded.add_span(_span(span, *origin()))
    return decoded.spans[0]


def typed(value: Any, kind: type[T], what: str) -> T:
    """The value, or the empty one of its kind for null."""
    if value is None:
        return kind()
    if not isinstance(value, kind):
        wanted = {"dict": "an object", "list": "a list", "str": "text"}[kind.__name__]
        raise BadRecordError(f"{what} must be {wanted}")
    return value


def objects(holder: Document, key: str) -> list[Document]:
    return [typed(item, dict, f"each of {key}") for item in typed(holder.get(key), list, key)]


def text(holder: Document, key: str) -> str:
    return checked_text(plain_value(typed(holder.get(key), str, key)))


def hex_id(written: str) -> str:
    """Protobuf's own JSON printer writes ids in base64, whose padding tells it from hex."""
    if _HEX.fullmatch(written):
        return written.lower()
    if written.endswith("="):
        with suppress(ValueError):
            return base64.b64decode(written, altchars=b"-_", validate=True).hex()
    raise BadRecordError(f"the id {written[:40]!r} is not hex")


def enum_number(value: Any, words: tuple[str, ...]) -> int:
    """A number, or a name with any prefix, such as SPAN_KIND_CLIENT or SpanKind.CLIENT. An unknown name is 0."""
    if type(number := _integer(value)) is int and abs(number) < 2**31:
        return number
    word = re.split("[._]", str(value))[-1].upper()
    return words.index(word) if word in words else 0


def unsigned(value: Any, what: str, bits: int = 64) -> int:
    number = _integer(value or 0)
    if type(number) is not int or not 0 <= number < 2**bits:
        raise BadRecordError(f"{what} must be a whole number of {bits} bits, and not negative")
    return number


def attributes_of(holder: Document, key: str = "attributes", depth: int = 0) -> Attributes:
    return {text(pair, "key"): _value(pair.get("value"), depth) for pair in objects(holder, key)}


def _records(
    document: Document, groups: str, scopes: str, records: str
) -> Iterator[tuple[Callable[[], tuple[Attributes, Attributes]], Any]]:
    """Each record, with a way to its resource and scope: a fault in those is a fault of the record."""
    for group in objects(document, groups):
        for scoped in objects(group, scopes):
            origin = functools.cache(functools.partial(_origin, group, scoped))
            for record in typed(scoped.get(records), list, records):
                yield origin, record


def _origin(group: Document, scoped: Document) -> tuple[Attributes, Attributes]:
    scope = typed(scoped.get("scope"), dict, "scope")
    return attributes_of(typed(group.get("resource"), dict, "resource")), present(
        name=text(scope, "name"),
        version=text(scope, "version"),
        attributes=attributes_of(scope),
        schema_url=text(scoped, "schemaUrl"),
        resource_schema_url=text(group, "schemaUrl"),
    )


def _span(span: Document, resource: Attributes, scope: Attributes) -> Span:
    status = typed(span.get("status"), dict, "status")
    events, links = (typed(span.get(key), list, key) for key in ("events", "links"))
    check_events_and_links(len(events) + len(links))
    return Span(
        **_ids(span),
        parent_id=hex_id(text(span, "parentSpanId")),
        name=text(span, "name"),
        start_ns=_time(span, "startTimeUnixNano"),
        end_ns=_time(span, "endTimeUnixNano"),
        attributes=attributes_of(span),
        status_code=enum_number(status.get("code", 0), STATUS_CODES),
        status_message=text(status, "message") or None,
        otel_kind=enum_number(span.get("kind", 0), SPAN_KINDS),
        events=[_event(event) for event in objects(span, "events")],
        links=[_ids(link) | {"attributes": attributes_of(link)} | _rare(link) for link in objects(span, "links")],
        resource=resource,
        scope=scope,
        extras=_rare(span),
    )


def _event(event: Document) -> Attributes:
    fields = {"name": text(event, "name"), "time_ns": _time(event, "timeUnixNano"), "attributes": attributes_of(event)}
    return fields | _rare(event)


def _log(record: Document, resource: Attributes, scope: Attributes) -> LogRecord:
    return LogRecord(
        **_ids(record),
        event_name=text(record, "eventName"),
        time_ns=_time(record, "timeUnixNano") or _time(record, "observedTimeUnixNano"),
        attributes=attributes_of(record),
        body=_value(record.get("body"), 0),
        resource=resource,
        scope=scope,
    )


def _ids(holder: Document) -> dict[str, Any]:
    return {"trace_id": hex_id(text(holder, "traceId")), "span_id": hex_id(text(holder, "spanId"))}


def _time(holder: Document, key: str) -> int:
    return unsigned(holder.get(key), key)


def _rare(holder: Document) -> Attributes:
    fields = {
        name: text(holder, key) if name == "trace_state" else unsigned(holder[key], key, bits=32)
        for name, key in RARE_FIELDS.items()
        if key in holder
    }
    return present(**fields)


def _value(wrapped: Any, depth: int) -> Any:
    for field, value in typed(wrapped, dict, "an attribute's value").items():
        if value is None:
            continue
        if field == "arrayValue":
            check_nesting(depth)
            return [_value(item, depth + 1) for item in objects(typed(value, dict, field), "values")]
        if field == "kvlistValue":
            check_nesting(depth)
            return attributes_of(typed(value, dict, field), "values", depth + 1)
        if field == "bytesValue":
            return {field: text(wrapped, field)}
        if field in _SCALARS:
            if isinstance(value, dict | list):
                raise BadRecordError(f"{field} must not be a list or an object")
            return plain_value(_SCALARS[field](checked_text(value) if isinstance(value, str) else value))
    return None


def _integer(value: Any) -> Any:
    """A whole number, in any way that JSON may spell it. Anything else stays as it is."""
    if isinstance(value, str):
        with suppress(ValueError):
            return int(value)
    number = _double(value) if isinstance(value, str) else value
    return int(number) if isinstance(number, float) and number.is_integer() else value


def _double(value: Any) -> Any:
    try:
        return float(value)
    except (ValueError, OverflowError):
        return value


_SCALARS: dict[str, Callable[[Any], Any]] = {
    "stringValue": lambda value: value,
    "boolValue": lambda value: value,
    "intValue": _integer,
    "doubleValue": _double,
}
VALUE_FIELDS = frozenset((*_SCALARS, "arrayValue", "kvlistValue", "bytesValue"))
