"""Converts the JSON of Jaeger's query API and "Download JSON" button to OTLP JSON. Jaeger's times are microseconds."""

from typing import Any

from ..span import STATUS_ERROR, Attributes
from .otlp_json import Document, objects, text, to_pairs, typed, unsigned
from .span_dumps import one_span


def is_trace(value: Document) -> bool:
    """Return whether an object is one of Jaeger's traces."""
    spans = value.get("spans")
    return isinstance(spans, list) and any(isinstance(span, dict) and "spanID" in span for span in spans)


def to_otlp(span: Document, processes: Any) -> Document:
    """Convert one Jaeger span to an OTLP JSON document.

    Jaeger stores some of OTLP's span fields, such as the status, as tags. Those tags become fields again.
    """
    tags = _tags(span, "tags")
    process = typed(
        span.get("process") or typed(processes, dict, "processes").get(text(span, "processID")), dict, "process"
    )
    references = objects(span, "references")
    own = [reference for reference in references if _ids(reference)["traceId"] == _ids(span)["traceId"]]
    parent = min(own, key=lambda reference: reference.get("refType") != "CHILD_OF", default=None)
    start = unsigned(span.get("startTime"), "startTime")
    code = tags.pop("otel.status_code", None)
    scope = {
        field: tags.pop(f"otel.scope.{field}", None) or tags.pop(f"otel.library.{field}", None)
        for field in ("name", "version")
    }
    converted = {
        **_ids(span),
        "parentSpanId": _ids(parent)["spanId"] if parent else span.get("parentSpanID"),
        "name": span.get("operationName"),
        "kind": tags.pop("span.kind", "internal"),
        "startTimeUnixNano": start * 1000,
        "endTimeUnixNano": (start + unsigned(span.get("duration"), "duration")) * 1000,
        "status": {
            "code": code or (STATUS_ERROR if tags.get("error") in (True, "true") else 0),
            "message": tags.pop("otel.status_description", None),
        },
        "attributes": to_pairs(tags),
        "events": [_event(log) for log in objects(span, "logs")],
        "links": [_ids(reference) for reference in references if reference is not parent],
    }
    return one_span(converted, to_pairs({"service.name": process.get("serviceName")} | _tags(process, "tags")), scope)


def _ids(holder: Document) -> Document:
    """Return the trace and span ids, with the leading zeros that Jaeger omits."""
    return {"traceId": text(holder, "traceID").zfill(32), "spanId": text(holder, "spanID").zfill(16)}


def _tags(holder: Document, key: str) -> Attributes:
    return {text(tag, "key"): tag.get("value") for tag in objects(holder, key)}


def _event(log: Document) -> Document:
    fields = _tags(log, "fields")
    time_ns = unsigned(log.get("timestamp"), "timestamp") * 1000
    return {"name": str(fields.pop("event", "log")), "timeUnixNano": time_ns, "attributes": to_pairs(fields)}
