"""`Span`, the record of one span as its sender made it, whether it came from the SDK, OTLP or a file."""

import base64
import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

STATUS_ERROR = 2
LOG = "log"  # the kind of a row that stores a log record as its only event; its parent is the record's span

Attributes = dict[str, Any]  # values that JSON can hold


@dataclass(slots=True)
class Span:
    """One OpenTelemetry span, as plain values. Times are nanoseconds since the epoch, and codes are OTLP's."""

    trace_id: str  # 32 lower-case hex digits
    span_id: str  # 16 lower-case hex digits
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
    scope: Attributes = field(default_factory=dict)  # name, and optionally version and attributes
    extras: Attributes = field(default_factory=dict)  # OTLP's rarer fields by name, such as dropped_events_count


def trace_id_in(text: str) -> str | None:
    """Return the trace id, or the prefix of one, that a person pasted as `text`. Return None for any other text.

    `text` may be the id's first 8 or more hex digits, the id written as a UUID, or a `traceparent` header's value.
    """
    found = re.fullmatch(
        r"(?:0x)?([0-9a-f]{8,32})|([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})|00-([0-9a-f]{32})-[0-9a-f]{16}-\w\w",
        text.strip(" \t\r\n\"'").lower(),
    )
    return "".join(found.groups("")).replace("-", "") if found else None


def plain_value(value: Any) -> Any:
    """Convert an attribute's value to a form that JSON and Parquet store exactly.

    Bytes, NaN and infinities become OTLP's JSON form, such as `{"bytesValue": ...}`. Integers beyond 64 bits become
    text.
    """
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="replace").decode()  # lone surrogates
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int):
        return value if -(2**63) <= value < 2**63 else str(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else {"doubleValue": json.dumps(value)}
    if isinstance(value, bytes):
        return {"bytesValue": base64.b64encode(value).decode()}
    if isinstance(value, Mapping):
        return {plain_value(str(key)): plain_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain_value(item) for item in value]
    return plain_value(str(value))
