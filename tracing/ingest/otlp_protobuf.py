"""Decodes OTLP's protobuf messages.

This is the hot path of ingest, so the common case makes as few function calls as possible.
"""

from collections.abc import Iterable
from operator import attrgetter
from typing import Any

from google.protobuf.message import DecodeError
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.logs.v1 import logs_pb2
from opentelemetry.proto.trace.v1 import trace_pb2

from ...core.errors import CheckreinError
from ..span import Attributes, Span, plain_value
from .batch import (
    MAX_NESTING,
    MAX_TEXT_LENGTH,
    RARE_FIELDS,
    BadRecordError,
    DecodedBatch,
    LogRecord,
    check_events_and_links,
    check_nesting,
    checked_text,
    present,
)

_rare_values = attrgetter(*RARE_FIELDS)


def read_request(signal: str, body: bytes, decoded: DecodedBatch) -> None:
    """Add the records of a "traces" or "logs" request to `decoded`. Raise CheckreinError if it is not protobuf."""
    try:
        (read_traces if signal == "traces" else read_logs)(body, decoded)
    except DecodeError as error:
        raise CheckreinError(
            f"The body is not an OTLP protobuf request ({error}). Check the content type and the compression, "
            f"and that no value nests deeper than {MAX_NESTING}."
        ) from error


def read_traces(body: bytes, decoded: DecodedBatch) -> None:
    """Add the spans of a traces message to `decoded`, rejecting the invalid ones."""
    for group in trace_pb2.TracesData.FromString(body).resource_spans:  # on the wire, the same as an export request
        for scoped in group.scope_spans:
            origin = None
            for span in scoped.spans:
                try:
                    origin = origin or _origin(group, scoped)
                    decoded.add_span(_span(span, *origin))
                except BadRecordError as error:
                    decoded.reject("span", span.name, error)


def read_logs(body: bytes, decoded: DecodedBatch) -> None:
    """Add the records of a logs message to `decoded`, rejecting the invalid ones."""
    for group in logs_pb2.LogsData.FromString(body).resource_logs:
        for scoped in group.scope_logs:
            origin = None
            for record in scoped.log_records:
                try:
                    origin = origin or _origin(group, scoped)
                    decoded.add_log(_log(record, *origin))
                except BadRecordError as error:
                    decoded.reject("log record", record.event_name, error)


def _origin(group: Any, scoped: Any) -> tuple[Attributes, Attributes]:
    """Return the resource and the scope of a group of records."""
    scope = present(
        name=scoped.scope.name,
        version=scoped.scope.version,
        attributes=_attributes(scoped.scope.attributes),
        schema_url=scoped.schema_url,
        resource_schema_url=group.schema_url,
    )
    return _attributes(group.resource.attributes), scope


def _span(span: trace_pb2.Span, resource: Attributes, scope: Attributes) -> Span:
    status, events, links = span.status, span.events, span.links
    if events or links:
        check_events_and_links(len(events) + len(links))
    rare = _rare_values(span)
    return Span(
        span.trace_id.hex(),
        span.span_id.hex(),
        span.parent_span_id.hex(),
        span.name,
        span.start_time_unix_nano,
        span.end_time_unix_nano,
        _attributes(span.attributes[:]),  # a list iterates faster
        status.code,
        status.message or None,
        span.kind,
        [_event(event) for event in events] if events else [],
        [_link(link) for link in links] if links else [],
        resource,
        scope,
        {name: value for name, value in zip(RARE_FIELDS, rare, strict=True) if value} if any(rare) else {},
    )


def _event(event: trace_pb2.Span.Event) -> Attributes:
    fields = {"name": event.name, "time_ns": event.time_unix_nano, "attributes": _attributes(event.attributes)}
    return fields | present(dropped_attributes_count=event.dropped_attributes_count)


def _link(link: trace_pb2.Span.Link) -> Attributes:
    fields = {"trace_id": link.trace_id.hex(), "span_id": link.span_id.hex()}
    rare = {name: value for name in RARE_FIELDS if (value := getattr(link, name, None))}
    return fields | {"attributes": _attributes(link.attributes)} | rare


def _log(record: logs_pb2.LogRecord, resource: Attributes, scope: Attributes) -> LogRecord:
    return LogRecord(
        record.trace_id.hex(),
        record.span_id.hex(),
        record.event_name,
        record.time_unix_nano or record.observed_time_unix_nano,
        _attributes(record.attributes),
        _value(record.body, 0),
        resource,
        scope,
    )


def _attributes(pairs: Iterable[KeyValue], depth: int = 0) -> Attributes:
    attributes: Attributes = {}
    for pair in pairs:
        value = pair.value
        if text := value.string_value:
            attributes[pair.key] = text if len(text) <= MAX_TEXT_LENGTH else checked_text(text)
        else:
            attributes[pair.key] = value.int_value or _value(value, depth)
    return attributes


def _value(value: AnyValue, depth: int) -> Any:
    match value.WhichOneof("value"):
        case "string_value":
            return checked_text(value.string_value)
        case "array_value":
            check_nesting(depth)
            return [_value(item, depth + 1) for item in value.array_value.values]
        case "kvlist_value":
            check_nesting(depth)
            return _attributes(value.kvlist_value.values, depth + 1)
        case None:
            return None
        case field:
            return plain_value(getattr(value, field))
