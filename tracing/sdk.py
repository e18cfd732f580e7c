"""Joining the OpenTelemetry SDK of the process, or starting one."""

import dataclasses
import logging
import threading

from opentelemetry import context, trace
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanLimits, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

from ..core.backend import current_backend
from ..core.forks import forks_wait
from . import names
from . import span as spans
from .delivery import span_outbox, to_sdk
from .forwarding import collector_outbox
from .host import exports_otlp, lift_limits, record_all_of_tasks
from .instrumenting import keep_litellm_calls_apart, switch_on
from .observing import purpose_attributes
from .outbox import flush_all
from .recording import ActiveTask, active_task
from .sigterm import flush_if_stopping, flush_on_sigterm

logger = logging.getLogger("checkrein")


class SpanRecorder(SpanProcessor):
    """Stamps the spans of a task with what they inherit, and hands finished spans to the outboxes."""

    def __init__(self, forwards: bool) -> None:
        self._forwards = forwards
        self._open: dict[int, ActiveTask] = {}  # by span id

    def follow(self, span: trace.Span, recording: ActiveTask) -> None:
        if span.is_recording():
            self._open[span.get_span_context().span_id] = recording

    def recording_around(self, parent_context: context.Context | None) -> ActiveTask | None:
        """Some frameworks hand on the parent span alone, without the rest of the context."""
        parent = trace.get_current_span(parent_context).get_span_context()
        return active_task(parent_context) or self._open.get(parent.span_id)

    def on_start(self, span: Span, parent_context: context.Context | None = None) -> None:
        if recording := self.recording_around(parent_context):
            own = span.attributes or {}
            span.set_attributes({key: value for key, value in recording.inherited.items() if key not in own})
            self.follow(span, recording)
        elif marks := purpose_attributes():
            span.set_attributes({key: value for key, value in marks.items() if key not in (span.attributes or ())})

    def on_end(self, span: ReadableSpan) -> None:
        recording = self._open.pop(span.context.span_id, None) if span.context else None
        if recording or _state.records_everything:
            self.deliver(span, recording)

    def deliver(self, span: ReadableSpan, recording: ActiveTask | None) -> None:
        try:
            backend = recording.backend if recording else current_backend()
            is_root = span.parent is None or span.parent.is_remote
            span_outbox(backend).put(span, more_follows=not is_root)
            if recording and recording.collected is not None:
                recording.collected.append(span)
            if self._forwards and (collector := collector_outbox(backend)):
                collector.put(span, more_follows=not is_root)
            if is_root:
                flush_if_stopping()
        except Exception:
            logger.exception("checkrein could not record the span %r", span.name)

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        return flush_all()

    def shutdown(self) -> None:
        flush_all()


class TracerSetup:
    """A tracer provider with our recorder on it."""

    def __init__(self, provider: TracerProvider, forwards: bool) -> None:
        self.provider = provider
        self.recorder = SpanRecorder(forwards)
        record_all_of_tasks(provider, lambda around: self.recorder.recording_around(around) is not None)
        lift_limits(provider)
        provider.add_span_processor(self.recorder)
        keep_litellm_calls_apart()
        self.tracer = provider.get_tracer(names.SCOPE)


class _State:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.joined: TracerSetup | None = None
        self.records_everything = False


_state = _State()


def init(*, instrument: str | None = None) -> None:
    """Record every span of this process, from any OpenTelemetry instrumentation.

    `instrument` also switches one on: that of "langgraph", "langchain", "pydantic-ai" or "openai".
    Call it after the application has set its own global TracerProvider, if it sets one. Calling it again is harmless.
    """
    with forks_wait(), _state.lock:
        _state.records_everything = True
        make_global()
        flush_on_sigterm()
    if instrument is not None:
        switch_on(instrument)


def send_finished(span: spans.Span) -> None:
    """Send a span under its own ids and times, as a resume does for those that a kill lost. Its first copy wins."""
    sdk = tracer_setup()
    resource, scope = span.resource or dict(sdk.provider.resource.attributes), span.scope or {"name": names.SCOPE}
    sdk.recorder.deliver(to_sdk(dataclasses.replace(span, resource=resource, scope=scope)), active_task())


def make_global() -> None:
    """Let any instrumentation's spans reach the tasks that they begin in."""
    with forks_wait(), _state.lock:
        provider = tracer_setup().provider
        if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
            trace.set_tracer_provider(provider)


def tracer_setup() -> TracerSetup:
    """The application's provider if it has set one. Otherwise our own, which only `init` makes the global one."""
    current, host = _state.joined, trace.get_tracer_provider()
    if current and (current.provider is host or not isinstance(host, TracerProvider)):
        return current
    with forks_wait(), _state.lock:
        flush_on_sigterm()
        if isinstance(host, TracerProvider):
            if _state.joined is None or _state.joined.provider is not host:
                _state.joined = TracerSetup(host, forwards=not exports_otlp(host))
        elif _state.joined is None:
            unset = SpanLimits.UNSET
            limits = SpanLimits(unset, unset, unset, unset, unset, unset, unset, unset)
            _state.joined = TracerSetup(
                TracerProvider(ALWAYS_ON, span_limits=limits, shutdown_on_exit=False), forwards=True
            )
        return _state.joined
