"""Spans and scores as OTLP JSON documents, which decode to the same spans and scores."""

from collections.abc import Iterable
from typing import Any

import orjson

from .. import names
from ..dialects.evaluations import EVALUATION_EVENT, score_attributes
from ..scores import Score
from ..span import Attributes, Span
from .decoded import RARE_FIELDS, present
from .from_json import Document

_NOT_FINITE = ("NaN", "Infinity", "-Infinity")


def encode_traces(spans: Iterable[Span]) -> Document:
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
    """A logs document of evaluation results."""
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
