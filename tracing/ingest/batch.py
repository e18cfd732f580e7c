"""`DecodedBatch`, which collects the valid records of a request or a file, and the limits on those records."""

import hashlib
import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import orjson

from ...core.errors import TooLargeError
from .. import names
from ..dialects.evaluations import EVALUATION_EVENT, scores_in_span, to_score
from ..scores import Score
from ..span import Attributes, Span

MAX_NESTING = 30  # lists and maps within one attribute; protobuf's own parser stops just past this
MAX_TEXT_LENGTH = 32 << 20  # characters in one value
MAX_RECORDS = 250_000  # spans, events, links and log records in a request; events and links in any one span

NO_TRACE_ID = "0" * 32
NO_SPAN_ID = "0" * 16
RARE_FIELDS = {  # kept in a span's `extras`, by their names in protobuf and in JSON
    "flags": "flags",
    "trace_state": "traceState",
    "dropped_attributes_count": "droppedAttributesCount",
    "dropped_events_count": "droppedEventsCount",
    "dropped_links_count": "droppedLinksCount",
}


class BadRecordError(ValueError):
    """One span or log record is invalid. The other records of its request are kept."""


class LogRecord(NamedTuple):
    """An OTLP log record, as plain values."""

    trace_id: str
    span_id: str
    event_name: str
    time_ns: int
    attributes: Attributes
    body: Any
    resource: Attributes
    scope: Attributes


@dataclass
class DecodedBatch:
    """The spans and scores decoded from a request or a file, and a count of the records that were rejected."""

    spans: list[Span] = field(default_factory=list)
    scores: list[Score] = field(default_factory=list)
    rejected: int = 0
    reason: str | None = None  # why the first record was rejected; a warning if none was
    capacity: float = field(default=math.inf, repr=False, compare=False)  # how many more records fit
    _logs_seen: Counter[bytes] = field(default_factory=Counter, repr=False, compare=False)

    def add_span(self, span: Span) -> None:
        """Add a span and any scores that it carries. Raise BadRecordError if one of its ids is invalid."""
        if span.events or span.links:
            self._reserve(len(span.events) + len(span.links))
        if len(span.trace_id) != 32 or span.trace_id == NO_TRACE_ID:
            raise BadRecordError("its trace id is not 16 bytes, or is all zeros")
        if len(span.span_id) != 16 or span.span_id == NO_SPAN_ID:
            raise BadRecordError("its span id is not 8 bytes, or is all zeros")
        if not span.parent_id or span.parent_id == NO_SPAN_ID:
            span.parent_id = None
        elif len(span.parent_id) != 16:
            raise BadRecordError("its parent's id is not 8 bytes")
        self._reserve(1)
        self.spans.append(span)
        self.scores.extend(scores_in_span(span))

    def add_log(self, record: LogRecord) -> None:
        """Add a log record to the batch.

        An evaluation result becomes a score. Any other GenAI event becomes a row of kind "log", which `Trace` later
        attaches to the span that emitted it. Any other record raises BadRecordError.
        """
        name = record.event_name or str(record.attributes.get("event.name", ""))
        if not name.startswith("gen_ai."):
            raise BadRecordError("only GenAI events (gen_ai.*) are kept")
        has_trace = len(record.trace_id) == 32 and record.trace_id != NO_TRACE_ID
        body = {} if record.body is None else record.body if isinstance(record.body, dict) else {"content": record.body}
        event = {"name": name, "time_ns": record.time_ns, "attributes": body | record.attributes}
        if name == EVALUATION_EVENT:
            if not (score := to_score(event, record.trace_id if has_trace else None, record.span_id)):
                raise BadRecordError(
                    "it needs a name, a finite score or a label such as pass, and a trace or a conversation"
                )
            self._reserve(1)
            self.scores.append(score)
            return
        if not has_trace or len(record.span_id) != 16 or record.span_id == NO_SPAN_ID:
            raise BadRecordError("it names no span; emit it while its span is current")
        # A log record has no id. Its digest deduplicates a resend, and its position orders records with equal times.
        digest = hashlib.sha256(orjson.dumps([record.trace_id, record.span_id, event])).digest()
        self._logs_seen[digest] += 1
        row_id = hashlib.sha256(b"%b%d" % (digest, self._logs_seen[digest])).hexdigest()[:16]
        row = Span(record.trace_id, row_id, record.span_id, name, record.time_ns, record.time_ns, events=[event])
        row.attributes[names.LOG_PLACE] = len(self.spans)
        if names.USER in record.attributes:  # Google's ADK names the user nowhere else
            row.attributes[names.USER] = record.attributes[names.USER]
        row.resource, row.scope = record.resource, record.scope
        self._reserve(1)
        self.spans.append(row)

    def reject(self, what: str, name: object, cause: object) -> None:
        """Count one rejected record. If it is the first, store an explanation for the sender in `reason`.

        `what` is the kind of record, such as "span". `name` is the record's name, and `cause` is why it was rejected.
        """
        if not self.rejected:
            label = f"The {what} {str(name)[:80]!r}" if name else f"A {what}"
            self.reason = f"{label} was not kept: {str(cause)[:200]}."
        self._reserve(1)
        self.rejected += 1

    def _reserve(self, records: int) -> None:
        self.capacity -= records
        if self.capacity < 0:
            raise TooLargeError(
                f"The request is past the limit of {MAX_RECORDS:,} spans, events, links and log records. "
                "Send smaller batches."
            )


def check_events_and_links(count: int) -> None:
    if count > MAX_RECORDS:
        raise BadRecordError(f"it has more events and links than the limit of {MAX_RECORDS:,}")


def check_nesting(depth: int) -> None:
    if depth >= MAX_NESTING:
        raise BadRecordError(f"a value nests deeper than the limit of {MAX_NESTING}")


def checked_text(text: str) -> str:
    if len(text) > MAX_TEXT_LENGTH:
        raise BadRecordError(f"a value is longer than the limit of {MAX_TEXT_LENGTH:,} characters")
    return text


def present(**fields: Any) -> Attributes:
    """Return the keyword arguments whose values are truthy. OTLP treats zero and empty values as absent."""
    return {name: value for name, value in fields.items() if value}
