"""Finished spans and scores on their way from this process to the store."""

import functools
from collections.abc import Iterator
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan

from ..core.backend import Backend
from .outbox import Outbox
from .scores import Score
from .span import Span, plain_value
from .store import Store

MAX_BATCH_CHARACTERS = 8 << 20


@functools.lru_cache(maxsize=8)
def span_outbox(backend: Backend) -> Outbox[ReadableSpan]:
    def send(finished: list[ReadableSpan]) -> None:
        for spans in split_by_size([from_sdk(span) for span in finished]):
            backend.open(Store).append(spans)

    return Outbox("spans", send)


@functools.lru_cache(maxsize=8)
def score_outbox(backend: Backend) -> Outbox[Score]:
    return Outbox("scores", lambda scores: backend.open(Store).add_scores(scores))


def split_by_size(spans: list[Span]) -> Iterator[list[Span]]:
    """Batches that a server will take, however long the prompts are."""
    start = size = 0
    for index, span in enumerate(spans):
        length = 300 + sum(len(value) for value in span.attributes.values() if isinstance(value, str))
        if size and size + length > MAX_BATCH_CHARACTERS:
            yield spans[start:index]
            start, size = index, 0
        size += length
    yield spans[start:]


def from_sdk(span: ReadableSpan) -> Span:
    assert span.context is not None
    scope = span.instrumentation_scope
    losses = {
        "dropped_attributes_count": span.dropped_attributes,
        "dropped_events_count": span.dropped_events,
        "dropped_links_count": span.dropped_links,
    }
    return Span(
        trace_id=f"{span.context.trace_id:032x}",
        span_id=f"{span.context.span_id:016x}",
        parent_id=f"{span.parent.span_id:016x}" if span.parent else None,
        name=plain_value(span.name),
        start_ns=span.start_time or 0,
        end_ns=span.end_time or 0,
        attributes=_attributes(span.attributes),
        status_code=span.status.status_code.value,
        status_message=plain_value(span.status.description),
        otel_kind=span.kind.value + 1,  # OTLP keeps 0 for "unspecified"
        events=[
            {"name": plain_value(event.name), "time_ns": event.timestamp, "attributes": _attributes(event.attributes)}
            for event in span.events
        ],
        links=[
            {
                "trace_id": f"{link.context.trace_id:032x}",
                "span_id": f"{link.context.span_id:016x}",
                "attributes": _attributes(link.attributes),
            }
            for link in span.links
        ],
        resource=_attributes(span.resource.attributes),
        scope={"name": scope.name, **({"version": scope.version} if scope.version else {})} if scope else {},
        extras={counter: count for counter, count in losses.items() if count},
    )


def _attributes(attributes: Any) -> dict[str, Any]:
    return {key: plain_value(value) for key, value in attributes.items()} if attributes else {}
