"""Finds a model call's parent span when an instrumentation has started a span without making it current.

LangChain's instrumentation does that. Outside a task, checkrein's span of the call and the instrumentation's would then
be in separate traces, and the call would count twice.
"""

from contextvars import ContextVar
from typing import cast

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import Span

from .content_switches import callers, loaded_name, note_openinference_config

_OPENINFERENCE = "openinference."
_LANGCHAIN = "openinference.instrumentation.langchain"  # its module and its scope
_INSTRUMENTATIONS = (
    _OPENINFERENCE,
    "opentelemetry.instrumentation.",
    "opentelemetry.util.genai",
    "langfuse",
    "strands",
)
_MAX_OPEN = 16

_open_spans: ContextVar[tuple[Span, ...]] = ContextVar("open_spans", default=())


def note_started(span: Span) -> None:
    """Remember a span that has just started in this context, if an instrumentation made it."""
    scope = span.instrumentation_scope.name if span.instrumentation_scope else ""
    if scope.startswith(_INSTRUMENTATIONS):
        still_open = [each for each in _open_spans.get() if each.end_time is None]
        _open_spans.set((*still_open[-_MAX_OPEN:], span))
        if scope.startswith(_OPENINFERENCE):
            note_openinference_config()


def innermost_span(within: Context | None) -> trace.Span:
    """Return the innermost open span in the context `within`, even if it was never made the current span.

    This is normally the current span. An instrumentation's latest open span is returned instead if it began later in
    the same trace, or if there is no current span.
    """
    current = trace.get_current_span(within)
    latest = next((span for span in reversed(_open_spans.get()) if span.end_time is None), None)
    return latest if latest and (not current.get_span_context().is_valid or _is_inside(latest, current)) else current


def parent_of_call(within: Context | None) -> trace.Span:
    """Return the parent for the span of a model call."""
    parent, run = innermost_span(within), _langchain_span()
    if run is None:
        return parent
    ids, scope = parent.get_span_context(), getattr(parent, "instrumentation_scope", None)
    if not ids.is_valid or (scope and scope.name == _LANGCHAIN):
        return run
    return run if _is_inside(run, parent) else parent


def _is_inside(span: trace.Span, other: trace.Span) -> bool:
    """Return whether `span` began after `other`, in the same trace."""
    start, other_start = (getattr(each, "start_time", None) or 0 for each in (span, other))
    return span.get_span_context().trace_id == other.get_span_context().trace_id and start >= other_start


def _langchain_span() -> trace.Span | None:
    """Return OpenInference's span of the LangChain operation that is making this model call, or None.

    OpenTelemetry's context cannot identify that span: an async call starts its span in another asyncio task, and a
    batch starts all its spans first.
    """
    instrumentor = getattr(loaded_name(_LANGCHAIN, "LangChainInstrumentor"), "_instance", None)
    if getattr(instrumentor, "_tracer", None) is None:
        return None
    for frame in callers():
        if "run_manager" in frame.f_code.co_varnames + frame.f_code.co_cellvars:
            run_id = getattr(frame.f_locals.get("run_manager"), "run_id", None)
            if span := run_id and instrumentor.get_span(run_id):  # type: ignore[union-attr]
                return cast(trace.Span, span)
    # The request is in a task of its own, as an async stream's is. This gives the span around the model's.
    return cast(trace.Span | None, loaded_name(_LANGCHAIN, "get_current_span")())
