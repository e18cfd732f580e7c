"""Keeping the application's own OpenTelemetry set-up from losing a task's spans.

The SDK has no public way to read or change a provider once it is made, so its private names are all used here.
"""

import dataclasses
import importlib
import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from opentelemetry import context, trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanLimits, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_ON, Decision, Sampler, SamplingResult
from opentelemetry.trace import get_current_span

from ...core.backend import current_backend
from ...core.errors import CheckreinError
from ...core.forks import delay_forks
from .. import names
from .. import span as spans
from .delivery import collector_outbox, span_outbox, to_sdk
from .observation import purpose_attributes
from .outbox import flush_all, flush_if_stopping, flush_on_sigterm
from .task_context import ActiveTask, active_task

_SDK_DEFAULT = 128
_COUNT_LIMITS = {
    "max_span_attributes": ("OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", "OTEL_ATTRIBUTE_COUNT_LIMIT"),
    "max_events": ("OTEL_SPAN_EVENT_COUNT_LIMIT",),
}

InTask = Callable[[Context | None], bool]

logger = logging.getLogger("checkrein")
_SILENT = context.create_key("checkrein-silent")


class TaskSampler(Sampler):
    """Records what the application's sampler drops within a task. It stays unsampled, so no exporter sends it."""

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
        if context.get_value(_SILENT, parent_context):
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
    """For our own work outside any task, where each span of a library would become a trace."""
    token = context.attach(context.set_value(_SILENT, True))
    try:
        yield
    finally:
        context.detach(token)


def record_all_of_tasks(provider: TracerProvider, in_task: InTask) -> None:
    """Tracers that instrumentations have already taken hold the sampler too."""
    for holder in (provider, *getattr(provider, "_tracers", {}).values()):
        holder.sampler = TaskSampler(holder.sampler, in_task)


def lift_limits(provider: TracerProvider) -> None:
    """Some instrumentations write two attributes a message, and past the limit the oldest go, usage among them."""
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
            "The application cuts attributes at %d characters, so long messages will not be whole. "
            "Raise OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT, or the provider's SpanLimits.",
            limits.max_span_attribute_length,
        )


def exports_otlp(provider: TracerProvider) -> bool:
    """Whether the application already sends its spans to the OTLP endpoint."""
    processors = getattr(getattr(provider, "_active_span_processor", None), "_span_processors", ())
    return any("OTLP" in type(getattr(processor, "span_exporter", None)).__name__ for processor in processors)


# JOINED: Switching on a framework's own OpenTelemetry instrumentation, by the framework's name.


_LANGCHAIN = ("openinference-instrumentation-langchain", "openinference.instrumentation.langchain")
_INSTRUMENTATIONS = {  # the package, its module, and the class in that
    "langchain": (*_LANGCHAIN, "LangChainInstrumentor"),
    "langgraph": (*_LANGCHAIN, "LangChainInstrumentor"),
    "openai": ("openinference-instrumentation-openai", "openinference.instrumentation.openai", "OpenAIInstrumentor"),
    "pydantic-ai": ("pydantic-ai-slim", "pydantic_ai", "Agent"),
}


def switch_on(framework: str) -> None:
    found = _load(framework)
    if framework == "pydantic-ai":
        found.instrument_all()
    elif not (instrumentor := found()).is_instrumented_by_opentelemetry:
        instrumentor.instrument()


def keep_litellm_calls_apart() -> None:
    """Make LiteLLM give each call a span. By default it writes over the current span, which may be a task's."""
    os.environ.setdefault("USE_OTEL_LITELLM_REQUEST_SPAN", "true")


def _load(framework: str) -> Any:
    if framework not in _INSTRUMENTATIONS:
        raise CheckreinError(
            f"tracing.init cannot instrument {framework!r}. Give one of {', '.join(_INSTRUMENTATIONS)}, "
            "or leave `instrument` out and switch on any other OpenTelemetry instrumentation yourself."
        )
    package, module, name = _INSTRUMENTATIONS[framework]
    try:
        return getattr(importlib.import_module(module), name)
    except ModuleNotFoundError as error:
        raise CheckreinError(f"Tracing {framework} needs its instrumentation. Run `pip install {package}`.") from error


# JOINED: Joining the OpenTelemetry SDK of the process, or starting one.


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
    with delay_forks(), _state.lock:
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
    with delay_forks(), _state.lock:
        provider = tracer_setup().provider
        if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
            trace.set_tracer_provider(provider)


def tracer_setup() -> TracerSetup:
    """The application's provider if it has set one. Otherwise our own, which only `init` makes the global one."""
    current, host = _state.joined, trace.get_tracer_provider()
    if current and (current.provider is host or not isinstance(host, TracerProvider)):
        return current
    with delay_forks(), _state.lock:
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
