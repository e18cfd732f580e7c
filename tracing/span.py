"""A span as its sender made it, whichever way it came in."""

from dataclasses import dataclass, field
from typing import Any

STATUS_ERROR = 2

Attributes = dict[str, Any]  # values that JSON can hold


@dataclass(slots=True)
class Span:
    trace_id: str  # 32 lower-case hex digits
    span_id: str  # 16
    parent_id: str | None
    name: str
    start_ns: int
    end_ns: int
    attributes: Attributes = field(default_factory=dict)
    status_code: int = 0
    status_message: str | None = None
    otel_kind: int = 1
    events: list[Attributes] = field(default_factory=list)  # each has name, time_ns and attributes
    links: list[Attributes] = field(default_factory=list)  # each has trace_id, span_id and attributes
    resource: Attributes = field(default_factory=dict)
    scope: Attributes = field(default_factory=dict)  # name, and perhaps version and attributes
    extras: Attributes = field(default_factory=dict)  # OTLP's rarer fields by name, such as dropped_events_count
