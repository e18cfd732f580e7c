"""Tracing: one span for each attempt at a step."""

from opentelemetry.trace import SpanKind, StatusCode, use_span

from ...tracing.sdk.provider import tracer_setup
from ...tracing.sdk.tasks import mark_failed
from ..context.budget import context_attributes
from ..models import ModelRequest
from ..requests import Answer, ToolResult
from ..span_attributes import answer_attributes, charge_attributes, replayed_attributes, request_attributes, span_name
from ..step import Proceed, Step


async def trace(step: Step, proceed: Proceed) -> Answer:
    """Run the step inside a span that records its request, answer and cost."""
    request, notes = step.request, step.notes
    kind = SpanKind.CLIENT if isinstance(request, ModelRequest) else SpanKind.INTERNAL
    attributes = request_attributes(step) | (replayed_attributes(step) if notes.replayed else {})
    if isinstance(request, ModelRequest) and step.owner and not notes.replayed:
        attributes |= context_attributes(step.owner, request)
    span = tracer_setup().tracer.start_span(span_name(step), kind=kind, attributes=attributes)
    notes.spans.append(span)
    with use_span(span, end_on_exit=not notes.stays_open, record_exception=False, set_status_on_exception=False):
        try:
            answer = await proceed(step)
        except BaseException as error:
            mark_failed(span, error)
            raise
        if not notes.replayed and not step.is_internal:
            notes.charge = charge_attributes(request, answer)
            span.set_attributes(notes.charge)
        span.set_attributes(answer_attributes(step, answer))
        if isinstance(answer, ToolResult) and answer.error_type:
            span.set_status(StatusCode.ERROR, answer.content.removeprefix("Error: "))
        return answer


async def answer_with(step: Step, answer: Answer | Exception) -> Answer:
    """Record a span for a step that a middleware answers by itself.

    Return the answer, or raise it if it is an exception.
    """

    async def give(_: Step) -> Answer:
        if isinstance(answer, Exception):
            raise answer
        return answer

    return await trace(step, give)
