"""One span for each attempt at a step."""

from opentelemetry.trace import SpanKind, StatusCode, use_span

from ...tracing.sdk import joined
from ...tracing.tasks import mark_failed
from ..attributes import answer_attributes, request_attributes, span_name
from ..models import ModelRequest
from ..steps import Answer, Proceed, Step, ToolResult
from ..tools import SubAgent


async def trace(step: Step, proceed: Proceed) -> Answer:
    request = step.request
    if not isinstance(request, ModelRequest) and isinstance(request.tool, SubAgent):
        return await proceed(step)  # the sub-agent's own span is this step's
    kind = SpanKind.CLIENT if isinstance(request, ModelRequest) else SpanKind.INTERNAL
    span = joined().tracer.start_span(span_name(request), kind=kind, attributes=request_attributes(step))
    with use_span(span, end_on_exit=True, record_exception=False, set_status_on_exception=False):
        try:
            answer = await proceed(step)
        except BaseException as error:
            mark_failed(span, error)
            raise
        span.set_attributes(answer_attributes(request, answer))
        if isinstance(answer, ToolResult) and answer.error_type:
            span.set_status(StatusCode.ERROR, answer.content.removeprefix("Error: "))
        return answer
