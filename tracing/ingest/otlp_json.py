"""Decodes and encodes OTLP JSON. Encoding spans or scores and decoding the result gives the same ones back.

OTLP JSON differs from protobuf's own JSON: ids are hex, and unknown fields are ignored. Files may also use protobuf's
snake_case names, or the names from before OTLP 1.0, which Tempo still writes. `to_standard_otlp` converts both to the
standard names.
"""

import base64
import functools
import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, TypeVar

import orjson
from pydantic.alias_generators import to_camel

from ...core.errors import CheckreinError
from .. import names
from ..dialects.evaluations import EVALUATION_EVENT, score_attributes
from ..scores import Score
from ..span import Attributes, Span, plain_value
from .batch import (
    MAX_NESTING,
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
_NOT_FINITE = ("NaN", "Infinity", "-Infinity")
_STANDARD_ROOT_KEYS = ("resourceSpans", "resourceLogs")
_OTHER_ROOT_KEYS = ("resource_spans", "resource_logs", "batches")
_OLD_NAMES = {
    "batches": "resourceSpans",
    "instrumentationLibrarySpans": "scopeSpans",
    "instrumentationLibrary": "scope",
}


def read_request(signal: str, body: bytes, decoded: DecodedBatch) -> None:
    """Add the records of a "traces" or "logs" request to `decoded`. Raise CheckreinError if it is not OTLP JSON."""
    read, key = (read_traces, "resourceSpans") if signal == "traces" else (read_logs, "resourceLogs")
    try:
        # Not orjson, which would refuse a whole batch for one NaN, or for half an emoji that JavaScript cut off.
        document = typed(json.loads(body or b"{}"), dict, "the request")
        read(document, decoded)
    except RecursionError as error:
        raise CheckreinError(f"The body nests too deeply. A value may nest {MAX_NESTING} deep.") from error
    except ValueError as error:
        raise CheckreinError(f"The body is not an OTLP JSON request: {error}.") from error
    if document and key not in document:
        decoded.reason = f"Nothing was kept, because the request has no {key}."


def read_traces(document: Document, decoded: DecodedBatch) -> None:
    """Add the spans of an OTLP JSON document to `decoded`.

    An invalid span is only counted as rejected. BadRecordError is raised if the lists and objects that enclose the
    spans are invalid.
    """
    for origin, span in _records(document, "resourceSpans", "scopeSpans", "spans"):
        try:
            decoded.add_span(_span(typed(span, dict, "a span"), *origin()))
        except BadRecordError as error:
            decoded.reject("span", isinstance(span, dict) and span.get("name"), error)


def read_logs(document: Document, decoded: DecodedBatch) -> None:
    """Add a document's log records to `decoded`, rejecting the invalid ones."""
    for origin, record in _records(document, "resourceLogs", "scopeLogs", "logRecords"):
        try:
            decoded.add_log(_log(typed(record, dict, "a log record"), *origin()))
        except BadRecordError as error:
            decoded.reject("log record", isinstance(record, dict) and record.get("eventName"), error)


def only_span(document: Document) -> Span:
    """Decode a document that has exactly one span. Raise BadRecordError if the span is invalid."""
    [(origin, span)] = _records(document, "resourceSpans", "scopeSpans", "spans")
    decoded = DecodedBatch()
    decoded.add_span(_span(span, *origin()))
    return decoded.spans[0]


def typed(value: Any, kind: type[T], what: str) -> T:
    """Return `value` if it is an instance of `kind`, and `kind()` (such as `[]`) if it is None.

    Otherwise raise BadRecordError, whose message calls the value `what`.
    """
    if value is None:
        return kind()
    if not isinstance(value, kind):
        wanted = {"dict": "an object", "list": "a list", "str": "text"}[kind.__name__]
        raise BadRecordError(f"{what} must be {wanted}")
    return value


def objects(holder: Document, key: str) -> list[Document]:
    """Return `holder[key]`, which must be a list of JSON objects, or [] if it is absent.

    Raise BadRecordError if it is anything else.
    """
    return [typed(item, dict, f"each of {key}") for item in typed(holder.get(key), list, key)]


def text(holder: Document, key: str) -> str:
    """Return the string under `key`, or "" if it is absent."""
    return checked_text(plain_value(typed(holder.get(key), str, key)))


def hex_id(written: str) -> str:
    """Return a trace id or a span id as lower-case hex.

    `written` is either hex, or the base64 that protobuf's JSON printer writes, which is recognized by its final "=".
    """
    if _HEX.fullmatch(written):
        return written.lower()
    if written.endswith("="):
        with suppress(ValueError):
            return base64.b64decode(written, altchars=b"-_", validate=True).hex()
    raise BadRecordError(f"the id {written[:40]!r} is not hex")


def enum_number(value: Any, words: tuple[str, ...]) -> int:
    """Return the number of an enum value that is written either as a number or as a name.

    `words` lists the enum's names in order, without a prefix: SPAN_KIND_CLIENT matches "CLIENT". An unknown name gives
    0.
    """
    if type(number := _integer(value)) is int and abs(number) < 2**31:
        return number
    word = re.split("[._]", str(value))[-1].upper()
    return words.index(word) if word in words else 0


def unsigned(value: Any, what: str, bits: int = 64) -> int:
    """Parse `value` as an unsigned integer of at most `bits` bits. None gives 0.

    If it is invalid, raise BadRecordError, whose message calls the value `what`.
    """
    number = _integer(value or 0)
    if type(number) is not int or not 0 <= number < 2**bits:
        raise BadRecordError(f"{what} must be a whole number of {bits} bits, and not negative")
    return number


def attributes_of(holder: Document, key: str = "attributes", depth: int = 0) -> Attributes:
    """Convert OTLP's list of key-value pairs under `key` to a dict."""
    return {text(pair, "key"): _value(pair.get("value"), depth) for pair in objects(holder, key)}


def _records(
    document: Document, groups: str, scopes: str, records: str
) -> Iterator[tuple[Callable[[], tuple[Attributes, Attributes]], Any]]:
    """Yield `(origin, record)` for each span or log record in a document. `origin()` returns its resource and scope.

    The resource and scope are decoded only when `origin` is called. An invalid one then rejects only its own records,
    and not the whole request.
    """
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
        links=[
            _ids(link) | {"attributes": attributes_of(link)} | _rare_fields(link) for link in objects(span, "links")
        ],
        resource=resource,
        scope=scope,
        extras=_rare_fields(span),
    )


def _event(event: Document) -> Attributes:
    fields = {"name": text(event, "name"), "time_ns": _time(event, "timeUnixNano"), "attributes": attributes_of(event)}
    return fields | _rare_fields(event)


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


def _rare_fields(holder: Document) -> Attributes:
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
    """Convert a whole number that is written as a string or a float, such as "7" or 7.0, to an int.

    Return any other value unchanged.
    """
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


def encode_traces(spans: Iterable[Span]) -> Document:
    """Return spans as an OTLP JSON traces document."""
    groups: dict[bytes, Document] = {}
    scopes: dict[bytes, Document] = {}
    for span in spans:
        resource_key = orjson.dumps([span.resource, span.scope.get("resource_schema_url")])
        scope_key = resource_key + orjson.dumps(span.scope)
        if resource_key not in groups:
            groups[resource_key] = _encode_resource(span)
        if scope_key not in scopes:
            scopes[scope_key] = _encode_scope(span.scope)
            groups[resource_key]["scopeSpans"].append(scopes[scope_key])
        scopes[scope_key]["spans"].append(_encode_span(span))
    return {"resourceSpans": list(groups.values())}


def encode_scores(scores: Iterable[Score]) -> Document:
    """Return scores as an OTLP JSON logs document of evaluation results."""
    records = [
        present(
            eventName=EVALUATION_EVENT,
            traceId=score.trace_id,
            timeUnixNano=str(score.time_ns),
            attributes=to_pairs(score_attributes(score)),
        )
        for score in scores
    ]
    return {"resourceLogs": [{"scopeLogs": [{"scope": {"name": names.SCOPE}, "logRecords": records}]}]}


def _encode_resource(span: Span) -> Document:
    url = present(schemaUrl=span.scope.get("resource_schema_url"))
    return {"resource": {"attributes": to_pairs(span.resource)}, **url, "scopeSpans": []}


def _encode_scope(scope: Attributes) -> Document:
    named = present(name=scope.get("name"), version=scope.get("version"))
    attributes = present(attributes=to_pairs(scope.get("attributes", {})))
    return {"scope": named | attributes, **present(schemaUrl=scope.get("schema_url")), "spans": []}


def _encode_span(span: Span) -> Document:
    return present(
        traceId=span.trace_id,
        spanId=span.span_id,
        parentSpanId=span.parent_id,
        name=span.name,
        kind=span.otel_kind,
        startTimeUnixNano=str(span.start_ns),
        endTimeUnixNano=str(span.end_ns),
        attributes=to_pairs(span.attributes),
        events=[{"name": e["name"], "timeUnixNano": str(e["time_ns"]), **_encode_details(e)} for e in span.events],
        links=[
            {"traceId": link["trace_id"], "spanId": link["span_id"], **_encode_details(link)} for link in span.links
        ],
        status=present(code=span.status_code, message=span.status_message),
        **_encode_rare_fields(span.extras),
    )


def _encode_details(event_or_link: Attributes) -> Document:
    return {"attributes": to_pairs(event_or_link["attributes"]), **_encode_rare_fields(event_or_link)}


def _encode_rare_fields(fields: Attributes) -> Document:
    return {key: fields[name] for name, key in RARE_FIELDS.items() if name in fields}


def to_pairs(attributes: Attributes) -> list[Document]:
    """Convert a dict of attributes to OTLP's list of key-value pairs."""
    return [{"key": key, "value": _encode_value(value)} for key, value in attributes.items()]


def _encode_value(value: Any) -> Document:
    match value:
        case str():
            return {"stringValue": value}
        case bool():
            return {"boolValue": value}
        case int():
            return {"intValue": str(value)}
        case float():
            return {"doubleValue": value}
        case list():
            return {"arrayValue": {"values": [_encode_value(item) for item in value]}}
        case {"bytesValue": str()} if len(value) == 1:
            return dict(value)
        case {"doubleValue": word} if len(value) == 1 and word in _NOT_FINITE:
            return dict(value)
        case dict():
            return {"kvlistValue": {"values": to_pairs(value)}}
    return {}


def is_otlp(value: Document) -> bool:
    """Return whether a JSON object is an OTLP document. Its keys may be the standard, snake_case or pre-1.0 names."""
    if any(key in value for key in _STANDARD_ROOT_KEYS):
        return True
    groups = next((value[key] for key in _OTHER_ROOT_KEYS if isinstance(value.get(key), list)), ())
    keys = (key for group in groups if isinstance(group, dict) for key in group)
    return any(_standard_key(key) in ("scopeSpans", "scopeLogs") for key in keys)


def to_standard_otlp(document: Document) -> Document:
    """Return an OTLP document with any snake_case or pre-1.0 keys renamed to the standard ones.

    Attribute names are not affected, because OTLP JSON stores them as values, as in `{"key": "user_id", ...}`.
    """
    groups = document.get("resourceSpans", document.get("resourceLogs"))
    if isinstance(groups, list) and not any(isinstance(g, dict) and "instrumentationLibrarySpans" in g for g in groups):
        return document
    return dict(with_standard_keys(document))


def with_standard_keys(value: Any) -> Any:
    """Return `value`, any part of an OTLP document, with snake_case and pre-1.0 keys renamed at every depth."""
    if isinstance(value, dict):
        return {_standard_key(key): with_standard_keys(item) for key, item in value.items()}
    return [with_standard_keys(item) for item in value] if isinstance(value, list) else value


def _standard_key(key: str) -> str:
    camel = to_camel(key) if "_" in key else key
    return _OLD_NAMES.get(camel, camel)
