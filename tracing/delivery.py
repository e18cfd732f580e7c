"""Finished spans and scores on their way from this process to the store."""

import functools
import itertools
from collections.abc import Iterable
from typing import Any

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, SpanContext, SpanKind, Status, StatusCode, TraceFlags

from ..core.backend import Backend, LocalBackend
from . import names
from .outbox import Outbox
from .privacy.content import without_content
from .privacy.guard import PrivacyFilter
from .privacy.outgoing import outgoing_filters
from .scores import Score
from .span import STATUS_ERROR, Attributes, Span, plain_value
from .store import Store


@functools.lru_cache(maxsize=8)
def span_outbox(backend: Backend) -> Outbox[ReadableSpan]:
    def send(finished: list[ReadableSpan]) -> None:
        spans = from_sdk(finished)
        for guard in _before_the_network(backend):
            spans = guard.spans(spans)
        store = backend.open(Store)
        for is_replay, group in itertools.groupby(
            spans, lambda span: span.attributes.get(names.PURPOSE) == names.REPLAY
        ):
            (store.append_replay if is_replay and not isinstance(backend, LocalBackend) else store.append)(list(group))

    return Outbox("spans", send, size=span_bytes, shrink=span_without_content)


@functools.lru_cache(maxsize=8)
def score_outbox(backend: Backend) -> Outbox[Score]:
    def send(scores: list[Score]) -> None:
        for guard in _before_the_network(backend):
            scores = [guard.score(score) for score in scores]
        backend.open(Store).add_scores(scores)

    return Outbox("scores", send, size=lambda score: 300 + len(score.comment or ""))


def _before_the_network(backend: Backend) -> list[PrivacyFilter]:
    """A store applies its own rules, which is soon enough only in this process."""
    return [] if isinstance(backend, LocalBackend) else outgoing_filters(backend)


def span_bytes(span: ReadableSpan) -> int:
    """Estimate the memory that a span takes, which is also about its size in a request."""
    size = 1000
    parts: tuple[Any, ...] = (span, *span.events, *span.links)
    for attributes in (part.attributes for part in parts):
        for value in attributes.copy().values() if attributes else ():
            size += value.__sizeof__() if isinstance(value, str | bytes | int | float) else len(repr(value))
    return size


def span_without_content(span: ReadableSpan) -> ReadableSpan:
    """Keep a span's ids, times, labels and usage, so that its call is still counted and priced."""
    return to_sdk(without_content(from_sdk([span])[0]))


def from_sdk(spans: Iterable[ReadableSpan]) -> list[Span]:
    """Neighbours with one resource and scope share them here too, so that the store encodes those once."""
    converted, source, sender = [], None, None
    for span in spans:
        if span.resource is not source or span.instrumentation_scope is not sender:
            source, sender = span.resource, span.instrumentation_scope
            resource = _attributes(source.attributes)
            scope = {"name": sender.name, **({"version": sender.version} if sender.version else {})} if sender else {}
        converted.append(_span(span, resource, scope))
    return converted


def _span(span: ReadableSpan, resource: Attributes, scope: Attributes) -> Span:
    assert span.context is not None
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
        resource=resource,
        scope=scope,
        extras={counter: count for counter, count in losses.items() if count},
    )


def to_sdk(span: Span) -> ReadableSpan:
    def context(trace_id: str, span_id: str) -> SpanContext:
        return SpanContext(int(trace_id, 16), int(span_id, 16), False, TraceFlags(TraceFlags.SAMPLED))

    return ReadableSpan(
        span.name,
        context(span.trace_id, span.span_id),
        context(span.trace_id, span.parent_id) if span.parent_id else None,
        Resource(span.resource),
        span.attributes,
        [Event(event["name"], event["attributes"], event["time_ns"]) for event in span.events],
        [Link(context(link["trace_id"], link["span_id"]), link["attributes"]) for link in span.links],
        SpanKind(max(span.otel_kind - 1, 0)),
        status=Status(StatusCode(span.status_code), span.status_message if span.status_code == STATUS_ERROR else None),
        start_time=span.start_ns,
        end_time=span.end_ns,
        instrumentation_scope=InstrumentationScope(span.scope.get("name", ""), span.scope.get("version")),
    )


def _attributes(attributes: Any) -> Attributes:
    """A copy is a dict, which is far quicker to go through than the SDK's own mapping."""
    return {key: plain_value(value) for key, value in attributes.copy().items()} if attributes else {}
