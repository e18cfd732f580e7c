"""`tracing.init`, and checkrein's attachment to the process's OpenTelemetry tracer provider.

If the application has set a provider, checkrein adds a span processor to it, and adjusts its sampler and limits so that
no span of a task is lost. OpenTelemetry has no public API for changing an existing provider, so this module uses its
private attributes. If there is no provider, checkrein creates one.
"""

import dataclasses
import logging
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from opentelemetry import context, trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanLimits, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_ON, Decision, Sampler, SamplingResult
from opentelemetry.trace import get_current_span

from ...core.backend import current_backend
from ...core.forks import delay_forks
from .. import names
from .. import span as spans
from .call_recorder import CallRecording, is_wanted
from .delivery import collector_outbox, span_outbox, span_without_content, to_sdk
from .frameworks import declare_reads, enable_instrumentation, install_tool_hooks, with_tool_content
from .hooks import HttpCall, install_hooks, set_recorder
from .late_reports import mark_late_report
from .observation import command_purpose, purpose_attributes
from .open_spans import note_started, parent_of_call
from .outbox import flush_all, flush_if_stopping, flush_on_sigterm
from .release import ReleaseMarker
from .task_context import ActiveTask, active_task

_SDK_DEFAULT = 128
_COUNT_LIMITS = {
    "max_span_attributes": ("OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", "OTEL_ATTRIBUTE_COUNT_LIMIT"),
    "max_events": ("OTEL_SPAN_EVENT_COUNT_LIMIT",),
}

InTask = Callable[[Context | None], bool]

logger = logging.getLogger("checkrein")
_SUPPRESSED = context.create_key("checkrein-silent")


class SpanRecorder(SpanProcessor):
    """The span processor. It copies a task's attributes to the task's spans, and queues finished spans for sending."""

    def __init__(self, forwards: bool) -> None:
        self._forwards = forwards
        self._open: dict[int, ActiveTask] = {}  # by span id
        self.release = ReleaseMarker()

    def track(self, span: trace.Span, task: ActiveTask) -> None:
        """Remember which task an open span belongs to."""
        if span.is_recording():
            self._open[span.get_span_context().span_id] = task

    def enclosing_task(self, parent_context: context.Context | None) -> ActiveTask | None:
        """Return the task that a span starting in `parent_context` would belong to, or None.

        The task is normally stored in the context. Some frameworks pass on only the parent span, so the fallback is the
        task that the parent span belongs to.
        """
        parent = trace.get_current_span(parent_context).get_span_context()
        return active_task(parent_context) or self._open.get(parent.span_id)

    def on_start(self, span: Span, parent_context: context.Context | None = None) -> None:
        note_started(span)
        span._resource = self.release.mark(span.resource)
        if task := self.enclosing_task(parent_context):
            own = span.attributes or {}
            span.set_attributes({key: value for key, value in task.inherited.items() if key not in own})
            self.track(span, task)
        elif purpose := purpose_attributes():
            span.set_attributes({key: value for key, value in purpose.items() if key not in (span.attributes or ())})

    def on_end(self, span: ReadableSpan) -> None:
        task = self._open.pop(span.context.span_id, None) if span.context else None
        if task or _state.records_everything:
            self.deliver(with_tool_content(span), task)

    def deliver(self, span: ReadableSpan, task: ActiveTask | None) -> None:
        """Queue a finished span for the store and any OTLP collector. A failure is logged, and never raised."""
        try:
            backend = task.backend if task else current_backend()
            is_root = span.parent is None or span.parent.is_remote
            if command_purpose() and (starter := collector_outbox(backend)):  # which stores it in the trial's trace
                starter.put(span, more_follows=not is_root)
                return
            if divert := _state.diversions.get(os.getpid()):
                divert(mark_late_report(span), task)
            else:
                span_outbox(backend).put(mark_late_report(span), more_follows=not is_root)
            if task and task.collected is not None:
                task.collected.append(span)
            if self._forwards and (collector := collector_outbox(backend)):
                # The collector may be a third party's. It gets text only from the application's own instrumentation.
                is_recorded = span.instrumentation_scope and span.instrumentation_scope.name == names.RECORDER
                is_recorded = is_recorded or names.TOOL_FRAMEWORK in (span.attributes or ())
                collector.put(span_without_content(span) if is_recorded else span, more_follows=not is_root)
            if is_root:
                flush_if_stopping()
        except Exception:
            logger.exception("checkrein could not record the span %r", span.name)

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        return flush_all()

    def shutdown(self) -> None:
        flush_all()


class TracerSetup:
    """A tracer provider with a `SpanRecorder` attached, and checkrein's own tracer."""

    def __init__(self, provider: TracerProvider, forwards: bool) -> None:
        self.provider = provider
        self.recorder = SpanRecorder(forwards)
        _install_task_sampler(provider, lambda around: self.recorder.enclosing_task(around) is not None)
        _remove_default_limits(provider)
        provider.add_span_processor(self.recorder)
        _separate_litellm_spans()
        self.tracer = provider.get_tracer(names.SCOPE)

    @property
    def resource(self) -> Resource:
        """The provider's resource, with this process's release."""
        return self.recorder.release.mark(self.provider.resource)


class _State:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.setup: TracerSetup | None = None
        self.records_everything = False
        self.diversions: dict[int, Callable[[ReadableSpan, ActiveTask | None], None]] = {}  # by process id


_state = _State()


def init(*, instrument: str | None = None, reads: Iterable[str] = ()) -> None:
    """Record every model call of this process, and every span of any OpenTelemetry instrumentation.

    Calls are recorded at the HTTP layer, with no instrumentation package. The setting `record_model_calls` turns that
    off.

    If the application sets its own global TracerProvider, call this after it does. Calling it again is harmless.

    Args:
        instrument: A framework whose instrumentation to enable too: "anthropic", "crewai", "google-adk", "langchain",
            "langgraph", "llama-index", "openai", "openai-agents" or "pydantic-ai".
        reads: The names of the LangChain, LangGraph, pydantic-ai or Agents SDK tools that change nothing, and so may
            run in a fork or a shadow. Any other tool of those frameworks is blocked in a fork or a shadow.

    Raises:
        CheckreinError: The framework is unknown, its instrumentation cannot start, or `reads` is not a list of names.
    """
    declare_reads(reads)
    with delay_forks(), _state.lock:
        _state.records_everything = True
        make_global()
        flush_on_sigterm()
    if instrument is not None:
        enable_instrumentation(instrument)


def send_finished(span: spans.Span) -> None:
    """Send an already finished span to the store, with the ids and times that it has.

    If the store already has this span, the stored one is kept. When a task is resumed, this sends the spans that were
    lost when its process was killed.
    """
    sdk = tracer_setup()
    resource, scope = span.resource or dict(sdk.resource.attributes), span.scope or {"name": names.SCOPE}
    sdk.recorder.deliver(to_sdk(dataclasses.replace(span, resource=resource, scope=scope)), active_task())


def divert_spans(receive: Callable[[ReadableSpan, ActiveTask | None], None]) -> None:
    """Pass each finished span and its task to `receive` from now on, instead of storing the span.

    This applies only to the current process. A child created by `os.fork` stores its spans as usual.
    """
    _state.diversions[os.getpid()] = receive


def make_global() -> None:
    """Make tasks record their model calls and the spans of other instrumentations.

    This installs the hooks, and makes checkrein's tracer provider the global one if none is set.
    """
    with delay_forks(), _state.lock:
        provider = tracer_setup().provider
        if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
            trace.set_tracer_provider(provider)
        set_recorder(_record_call)
        install_hooks()
        install_tool_hooks()


def _record_call(call: HttpCall, attributes: spans.Attributes, within: Context | None) -> CallRecording | None:
    """Start recording a model call that the HTTP hooks saw. Return None if the call should not be recorded."""
    setup, parent = tracer_setup(), parent_of_call(within)
    within = trace.set_span_in_context(parent, within)
    task = setup.recorder.enclosing_task(within)
    is_suppressed = context.get_value(_SUPPRESSED, within) or isinstance(setup.tracer, trace.NoOpTracer)
    if is_suppressed or not (task or _state.records_everything) or not is_wanted(within, task, attributes):
        return None
    return CallRecording(call, within, task, attributes, setup.resource, setup.recorder.deliver)


def tracer_setup() -> TracerSetup:
    """Return this process's `TracerSetup`, creating it on first use.

    It uses the application's tracer provider if there is one, and otherwise a new provider. A new provider does not
    become the global one until `init` or `make_global` is called.
    """
    current, host = _state.setup, trace.get_tracer_provider()
    if current and (current.provider is host or not isinstance(host, TracerProvider)):
        return current
    with delay_forks(), _state.lock:
        flush_on_sigterm()
        if isinstance(host, TracerProvider):
            if _state.setup is None or _state.setup.provider is not host:
                _state.setup = TracerSetup(host, forwards=not _exports_otlp(host))
        elif _state.setup is None:
            unset = SpanLimits.UNSET
            limits = SpanLimits(unset, unset, unset, unset, unset, unset, unset, unset)
            _state.setup = TracerSetup(
                TracerProvider(ALWAYS_ON, span_limits=limits, shutdown_on_exit=False), forwards=True
            )
        return _state.setup


class TaskSampler(Sampler):
    """A wrapper around the application's sampler that makes sure every span of a task is recorded.

    If the application's sampler would drop such a span, the span is recorded but not marked as sampled. checkrein then
    stores it, and the application's own exporters still do not send it.
    """

    def __init__(self, own: Sampler, in_task: InTask) -> None:
        self._own, self._in_task = own, in_task

    def should_sample(
        self,
        parent_context: Context | None,
        trace_id: int,
        name: str,
        kind: Any = None,
        attributes: Any = None,
        *more: Any,
        **named: Any,
    ) -> SamplingResult:
        if context.get_value(_SUPPRESSED, parent_context):
            return SamplingResult(Decision.DROP)
        result = self._own.should_sample(parent_context, trace_id, name, kind, attributes, *more, **named)
        if result.decision is Decision.DROP and (names.PURPOSE in (attributes or ()) or self._in_task(parent_context)):
            state = result.trace_state or get_current_span(parent_context).get_span_context().trace_state
            return SamplingResult(Decision.RECORD_ONLY, attributes, state)
        return result

    def get_description(self) -> str:
        return self._own.get_description()


@contextmanager
def suppress_spans() -> Iterator[None]:
    """Drop the spans that start in this block.

    Use it for checkrein's own work outside a task, where each span of an instrumented library would become a trace.
    """
    token = context.attach(context.set_value(_SUPPRESSED, True))
    try:
        yield
    finally:
        context.detach(token)


def _install_task_sampler(provider: TracerProvider, in_task: InTask) -> None:
    """Wrap the provider's sampler in a `TaskSampler`.

    Each existing tracer has its own reference to the sampler, so that is wrapped too.
    """
    for holder in (provider, *getattr(provider, "_tracers", {}).values()):
        holder.sampler = TaskSampler(holder.sampler, in_task)


def _remove_default_limits(provider: TracerProvider) -> None:
    """Remove OpenTelemetry's default limits on the number of a span's attributes and events.

    Some instrumentations write two attributes for each message. Past the limit, the oldest attributes are dropped,
    including the token counts. A limit that the application chose is kept, with a warning if it applies to attributes.
    """
    limits = provider._span_limits  # its tracers share this object
    for limit, variables in _COUNT_LIMITS.items():
        if getattr(limits, limit) == _SDK_DEFAULT and not any(map(os.environ.get, variables)):
            setattr(limits, limit, None)
    if limits.max_span_attributes is not None:
        logger.warning(
            "The application limits a span to %d attributes, so a long conversation may lose its usage. "
            "Raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT, or the provider's SpanLimits.",
            limits.max_span_attributes,
        )
    if limits.max_span_attribute_length is not None:
        logger.warning(
            "The application truncates attributes at %d characters, so long messages will be incomplete. "
            "Raise OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT, or the provider's SpanLimits.",
            limits.max_span_attribute_length,
        )


def _exports_otlp(provider: TracerProvider) -> bool:
    """Return whether the application already exports its spans over OTLP."""
    processors = getattr(getattr(provider, "_active_span_processor", None), "_span_processors", ())
    return any("OTLP" in type(getattr(processor, "span_exporter", None)).__name__ for processor in processors)


def _separate_litellm_spans() -> None:
    """Make LiteLLM create a span for each call. By default it overwrites the current span, which may be a task's."""
    os.environ.setdefault("USE_OTEL_LITELLM_REQUEST_SPAN", "true")
