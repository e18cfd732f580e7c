"""Finds the parent of a recorded call where an instrumentation has started a span without making it current.

LangChain's instrumentation does that. Outside a task, the call would otherwise be in two traces, and count twice.
"""

import weakref
from contextvars import ContextVar

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import Span

from .content_switches import note_openinference_config

_OPENINFERENCE = "openinference."
_INSTRUMENTATIONS = (
    _OPENINFERENCE,
    "opentelemetry.instrumentation.",
    "opentelemetry.util.genai",
    "langfuse",
    "strands",
)
_MAX_OPEN = 16

_open_spans: ContextVar[tuple[Span, ...]] = ContextVar("open_spans", default=())
_claimed: weakref.WeakSet[trace.Span] = weakref.WeakSet()


def note_started(span: Span) -> None:
    """Remember a span that has just started in this context, if an instrumentation made it."""
    scope = span.instrumentation_scope.name if span.instrumentation_scope else ""
    if scope.startswith(_INSTRUMENTATIONS):
        still_open = [each for each in _open_spans.get() if each.end_time is None]
        _open_spans.set((*still_open[-_MAX_OPEN:], span))
        if scope.startswith(_OPENINFERENCE):
            note_openinference_config()


def innermost_span(within: Context | None) -> trace.Span:
    """Return the current span, or an instrumentation's open span that began after it in the same trace."""
    current = trace.get_current_span(within)
    latest = next((span for span in reversed(_open_spans.get()) if span.end_time is None), None)
    if latest is None:
        return current
    ids = current.get_span_context()
    is_inside = latest.get_span_context().trace_id == ids.trace_id and (latest.start_time or 0) >= (
        getattr(current, "start_time", None) or 0
    )
    return latest if is_inside or not ids.is_valid else current


def claim_parent(within: Context | None) -> trace.Span:
    """Return the parent for a model call.

    For a batch, LangChain starts all the spans and then makes the calls in order. So of several open spans that are
    alike, each call takes the first that no other call has taken.
    """
    parent = innermost_span(within)
    if parent is not trace.get_current_span(within) and isinstance(parent, Span):
        alike = (span for span in _open_spans.get() if (span.name, span.parent) == (parent.name, parent.parent))
        parent = next((span for span in alike if span.end_time is None and span not in _claimed), parent)
        _claimed.add(parent)
    return parent


def release_parent(parent: trace.Span) -> None:
    """Let the retry of a failed call take the same parent."""
    if isinstance(parent, Span) and parent in _claimed:
        _claimed.discard(parent)
