"""Sends this process's finished spans and scores to the store, and a copy of each span to any OTLP collector.

The store redacts everything that it writes. Data that crosses the network is also redacted here first, by this
process's privacy rules and by the server's.
"""

import functools
import itertools
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, SpanContext, SpanKind, Status, StatusCode, TraceFlags

from ...core.backend import Backend, current_backend
from ...core.errors import AccessError, CheckreinError, TooLargeError, UnavailableError
from ...core.forks import delay_forks
from .. import names
from ..privacy.filters import PrivacyFilter, filter_for_rules, without_content, workspace_filter
from ..privacy.rules import PrivacyRules
from ..scores import Score
from ..span import STATUS_ERROR, Attributes, Span, plain_value
from ..store import SpanWriter
from .outbox import Outbox

REFRESH_SECONDS = 30  # how long a server's privacy rules are cached

_cached_rules: dict[Backend, tuple[float, PrivacyRules]] = {}
REQUEST_BYTES = 3 << 20  # gRPC receivers take 4 MiB by default
_PERMANENT_ERRORS: dict[int | str, type[CheckreinError]] = {  # by HTTP status or gRPC code; any other is retried
    **dict.fromkeys((400, 422, 500, "INVALID_ARGUMENT", "INTERNAL"), CheckreinError),
    **dict.fromkeys((401, 403, 404, 405, 415, "UNAUTHENTICATED", "PERMISSION_DENIED", "UNIMPLEMENTED"), AccessError),
    413: TooLargeError,
}


@functools.lru_cache(maxsize=8)
def span_outbox(backend: Backend) -> Outbox[ReadableSpan]:
    """Return the queue of spans for a backend."""

    def send(finished: list[ReadableSpan]) -> None:
        spans = backend.before_sending(from_sdk(finished), lambda raw: _redact_spans(raw, backend))
        writer = backend.open(SpanWriter)
        for is_replay, group in itertools.groupby(
            spans, lambda span: span.attributes.get(names.PURPOSE) == names.REPLAY
        ):
            (writer.append_replay if is_replay and backend.enforces_scopes else writer.append)(list(group))

    return Outbox("spans", send, size=span_bytes, shrink=span_without_content)


@functools.lru_cache(maxsize=8)
def score_outbox(backend: Backend) -> Outbox[Score]:
    """Return the queue of scores for a backend."""

    def send(scores: list[Score]) -> None:
        scores = backend.before_sending(scores, lambda raw: _redact_scores(raw, backend))
        backend.open(SpanWriter).add_scores(scores)

    return Outbox("scores", send, size=lambda score: 300 + len(score.comment or ""))


def collector_outbox(backend: Backend) -> Outbox[ReadableSpan] | None:
    """Return the queue for the collector that OTEL_EXPORTER_OTLP_ENDPOINT names, or None if there is no collector."""
    endpoint = _otlp_variable("ENDPOINT")
    if not endpoint or os.environ.get("OTEL_TRACES_EXPORTER") == "none":
        return None
    return _collector_outbox(endpoint, _otlp_variable("PROTOCOL") == "grpc", backend, os.getpid())


def outgoing_filters(backend: Backend) -> list[PrivacyFilter]:
    """Return the privacy filters to apply to data before it leaves this process.

    The first applies this process's own settings. A second applies the server's rules, if they differ.

    Raises:
        UnavailableError: The server's rules have never been fetched, and the server is unreachable.
    """
    own = workspace_filter(backend.settings_workspace)
    stored = backend.read(lambda: own.rules, cached=lambda: _server_rules(backend))
    return [own] if stored == own.rules else [own, filter_for_rules(stored)]


def redact(text: str) -> str:
    """Return `text` redacted as it would be if it were stored.

    This process's privacy rules apply, and so do those of the workspace or server that stores its traces.
    """
    return redact_all([text])[0]


def redact_all(texts: list[str]) -> list[str]:
    """Redact several texts as `redact` does. In remote mode, they all go to the server in one request."""
    backend = current_backend()
    texts = backend.before_sending(texts, lambda raw: list(map(workspace_filter(backend.settings_workspace).text, raw)))
    return backend.open(SpanWriter).redact(texts)


def _server_rules(server: Backend) -> PrivacyRules:
    """Return a server's privacy rules, from a cache. While the server is unreachable, the last known rules apply."""
    if server not in _cached_rules or time.monotonic() - _cached_rules[server][0] > REFRESH_SECONDS:
        try:
            rules = server.open(SpanWriter).privacy()
        except UnavailableError:
            if server not in _cached_rules:
                raise
            rules = _cached_rules[server][1]
        _cached_rules[server] = time.monotonic(), rules
    return _cached_rules[server][1]


def _redact_spans(spans: list[Span], backend: Backend) -> list[Span]:
    for privacy in outgoing_filters(backend):
        spans = privacy.spans(spans)
    return spans


def _redact_scores(scores: list[Score], backend: Backend) -> list[Score]:
    for privacy in outgoing_filters(backend):
        scores = [privacy.score(score) for score in scores]
    return scores


def span_bytes(span: ReadableSpan) -> int:
    """Estimate the memory that a span takes, which is also about its size in a request."""
    size = 1000
    parts: tuple[Any, ...] = (span, *span.events, *span.links)
    for attributes in (part.attributes for part in parts):
        for value in attributes.copy().values() if attributes else ():
            size += value.__sizeof__() if isinstance(value, str | bytes | int | float) else len(repr(value))
    return size


def span_without_content(span: ReadableSpan) -> ReadableSpan:
    """Return a span without its content, but with its model and usage, so that its call is still counted and priced."""
    return to_sdk(without_content(from_sdk([span])[0]))


def from_sdk(spans: Iterable[ReadableSpan]) -> list[Span]:
    """Convert OpenTelemetry's spans to `Span` records.

    Consecutive spans with the same resource and scope share those dicts, so that the store encodes them once.
    """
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
    """Convert a `Span` record to an OpenTelemetry span."""

    def context(trace_id: str, span_id: str) -> SpanContext:
        return SpanContext(int(trace_id, 16), int(span_id, 16), False, TraceFlags(TraceFlags.SAMPLED))

    status = StatusCode(span.status_code if 0 <= span.status_code <= STATUS_ERROR else 0)
    return ReadableSpan(
        span.name,
        context(span.trace_id, span.span_id),
        context(span.trace_id, span.parent_id) if span.parent_id else None,
        Resource(span.resource),
        span.attributes,
        [Event(event["name"], event["attributes"], event["time_ns"]) for event in span.events],
        [Link(context(link["trace_id"], link["span_id"]), link["attributes"]) for link in span.links],
        SpanKind(span.otel_kind - 1 if 1 <= span.otel_kind <= len(SpanKind) else 0),  # a sender may give any number
        status=Status(status, span.status_message if span.status_code == STATUS_ERROR else None),
        start_time=span.start_ns,
        end_time=span.end_ns,
        instrumentation_scope=InstrumentationScope(span.scope.get("name", ""), span.scope.get("version")),
    )


def _attributes(attributes: Any) -> Attributes:
    """Convert an OpenTelemetry span's attributes to a dict of JSON values.

    `attributes.copy()` is used because it returns a dict, which iterates far faster than the SDK's own mapping.
    """
    return {key: plain_value(value) for key, value in attributes.copy().items()} if attributes else {}


def _otlp_variable(name: str) -> str | None:
    return os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}")


@functools.lru_cache(maxsize=4)
def _collector_outbox(endpoint: str, use_grpc: bool, backend: Backend, _process: int) -> Outbox[ReadableSpan]:
    """Create the queue of spans for an OTLP collector.

    `_process` is part of the cache key, so that a child process gets its own connection after `os.fork`.
    """
    exporter, last = _exporter(use_grpc), _LastExport()
    exporter._metrics = last  # type: ignore[attr-defined]

    def send(finished: list[ReadableSpan]) -> None:
        spans = _redact_sdk_spans(finished, backend)
        with delay_forks(False):
            if exporter.export(spans) is not SpanExportResult.SUCCESS:
                raise last.as_error(endpoint)

    what = "spans for the OTLP endpoint"
    return Outbox(what, send, size=span_bytes, shrink=span_without_content, batch_bytes=REQUEST_BYTES)


class _LastExport:
    """Captures the error of an OTLP exporter's latest export.

    The exporter reports the error only to its private metrics recorder, so this object takes the recorder's place.
    """

    @contextmanager
    def export_operation(self, _count: int) -> Iterator[SimpleNamespace]:
        self._result = SimpleNamespace(error=None, error_attrs=None)
        yield self._result

    def as_error(self, endpoint: str) -> CheckreinError:
        """Return an exception that describes why the last export failed.

        The exception's type tells the outbox whether to retry the batch, split it or drop it.
        """
        status = next(iter((self._result.error_attrs or {}).values()), "")
        cause = f"{type(self._result.error).__name__} {self._result.error}"
        is_too_large = "PayloadTooLarge" in cause or (status == "RESOURCE_EXHAUSTED" and "larger than max" in cause)
        kind = TooLargeError if is_too_large else _PERMANENT_ERRORS.get(status, UnavailableError)
        return kind(f"{endpoint} did not accept them" + (f" ({status})" if status else ""))


def _redact_sdk_spans(finished: list[ReadableSpan], backend: Backend) -> list[ReadableSpan]:
    """Redact OpenTelemetry spans. A span that the rules do not change is passed on without conversion."""
    before = from_sdk(finished)
    after = _redact_spans(before, backend)
    return [original if new is old else to_sdk(new) for original, old, new in zip(finished, before, after, strict=True)]


def _exporter(use_grpc: bool) -> SpanExporter:
    """Create an official OTLP exporter, which reads its headers, certificates and compression from the environment."""
    if use_grpc:
        try:
            from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as GrpcExporter
        except ModuleNotFoundError as error:  # checkrein-sdk does not install it
            raise CheckreinError(
                "Sending spans to a collector over gRPC needs `pip install opentelemetry-exporter-otlp-proto-grpc`."
            ) from error
        return GrpcExporter()
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

    return OTLPSpanExporter()
