"""Keeping the application's own OpenTelemetry set-up from losing a task's spans.

The SDK has no public way to read or change a provider once it is made, so its private names are all used here.
"""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from opentelemetry import context
from opentelemetry.context import Context
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.sampling import Decision, Sampler, SamplingResult
from opentelemetry.trace import get_current_span

from . import names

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
