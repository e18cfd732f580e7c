"""Records the span of a framework's tool call.

The span is started through OpenTelemetry in the usual way, so that it is the parent of any spans that the tool starts.
But its arguments, result and error text reach only checkrein's span processor, and not the application's own exporters.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from opentelemetry import trace
from opentelemetry.sdk.trace import ReadableSpan, Span
from opentelemetry.trace import Status, StatusCode

from ....core.errors import describe_exception
from ... import names
from ...span import Attributes
from ..content_switches import is_content_switched_off
from ..open_spans import innermost_span
from .calls import FrameworkCall
from .registry import is_read

logger = logging.getLogger("checkrein")

_CONTENT = (names.TOOL_ARGUMENTS, names.TOOL_RESULT)
_IDENTITY = (names.OPERATION, names.TOOL, names.TOOL_CALL_ID, names.TOOL_EFFECT, names.TOOL_FRAMEWORK)

_withheld: dict[int, tuple[Attributes, Status]] = {}  # by the id of a span that is ending


@contextmanager
def recording(call: FrameworkCall) -> Iterator[Callable[[Any], None]]:
    """Record a span for `call` while the block runs the tool. Yield a function to call with the tool's result."""
    span: trace.Span = trace.INVALID_SPAN
    values: list[Any] = []
    failure = None
    with logging_faults(call.name):
        span = _start(call)
    try:
        with trace.use_span(
            span if span.is_recording() else trace.get_current_span(),
            record_exception=False,
            set_status_on_exception=False,
        ):
            yield values.append
    except BaseException as error:
        failure = error
        raise
    finally:
        content: Attributes = {names.TOOL_ARGUMENTS: call.arguments}
        if names.TOOL_FRAMEWORK not in _attributes(span):
            span.end()
        else:
            with logging_faults(call.name):
                content |= _read_outcome(span, call, values, failure or call.handled_error)
            with logging_faults(call.name):
                end_tool_span(span, call, content)


def _start(call: FrameworkCall) -> trace.Span:
    attributes = {
        names.OPERATION: "execute_tool",
        names.TOOL: call.name,
        names.TOOL_CALL_ID: call.id or "",
        names.TOOL_EFFECT: "read" if call.is_agent or is_read(call.name) else "write",
        names.TOOL_FRAMEWORK: call.framework,
    }
    parent = trace.set_span_in_context(innermost_span(None))
    return trace.get_tracer(names.SCOPE).start_span(f"execute_tool {call.name}", parent, attributes=attributes)


def _read_outcome(span: trace.Span, call: FrameworkCall, values: list[Any], error: BaseException | None) -> Attributes:
    """Return the span attributes that hold the tool's result.

    If the call failed, mark `span` as failed and return an empty dict.
    """
    if error is not None and not call.is_signal(error):
        span.set_attribute(names.ERROR_TYPE, type(error).__name__)
        span.set_status(StatusCode.ERROR, describe_exception(error))
        return {}
    text, is_json = call.record(values[0] if error is None else error)
    return {names.TOOL_RESULT: text} | ({names.OUTPUT_TYPE: names.JSON_TYPE} if is_json else {})


def end_tool_span(span: trace.Span, call: FrameworkCall, content: Attributes | None = None) -> None:
    """End a tool call's span, without showing its arguments, result or error text to the application's own exporters.

    Those values are removed from the span before it ends. checkrein's span processor gets them back by calling
    `with_tool_content`, which also adds the attributes in `content`. If the application hides content from traces, the
    values are discarded instead.
    """
    if not isinstance(span, Span):
        span.end()
        return
    own, status = _attributes(span), span.status
    content = {key: own.pop(key) for key in _CONTENT if key in own} | (content or {})
    span.set_attribute(names.TOOL_FRAMEWORK, call.framework)
    span.set_status(Status(status.status_code))
    if call.hides_content or is_content_switched_off():
        span.set_attribute(names.CONTENT_REMOVED, True)
    else:
        _withheld[span.context.span_id] = content, status
    try:
        span.end()
    finally:
        _withheld.pop(span.context.span_id, None)


def with_tool_content(span: ReadableSpan) -> ReadableSpan:
    """Return a copy of `span` with the arguments, result and error text that `end_tool_span` removed from it.

    Return `span` itself if there is nothing to restore.
    """
    if not span.context or not (found := _withheld.get(span.context.span_id)):
        return span
    return ReadableSpan(
        span.name,
        span.context,
        span.parent,
        span.resource,
        {**(span.attributes or {}), **found[0]},
        span.events,
        span.links,
        span.kind,
        status=found[1],
        start_time=span.start_time,
        end_time=span.end_time,
        instrumentation_scope=span.instrumentation_scope,
    )


def supersede_tool_span(name: str) -> None:
    """Keep a call of the tool `name` from being counted twice, when `@tool` is about to record it.

    If the current span already records that call for a framework, remove the attributes that make it a tool span.
    """
    span = trace.get_current_span()
    own = _attributes(span)
    if names.TOOL_FRAMEWORK in own and own.get(names.TOOL) == name and span.is_recording():
        span.update_name(name)
        for key in _IDENTITY:
            own.pop(key, None)


def is_inside_tool() -> bool:
    """Return whether the current span is checkrein's own span of a tool call."""
    return names.TOOL_EFFECT in _attributes(trace.get_current_span())


@contextmanager
def logging_faults(subject: str) -> Iterator[None]:
    """Catch and log any exception in the block, so that a failure to record `subject` never reaches the application."""
    try:
        yield
    except Exception:
        logger.exception("checkrein could not record %s", subject)


def _attributes(span: trace.Span) -> Any:
    """Return a span's private, mutable attributes, since OpenTelemetry has no public way to remove an attribute."""
    return getattr(span, "_attributes", None) or {}
