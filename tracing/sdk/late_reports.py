"""Marks a model span that reports a recorded call, but is in another trace.

LangSmith, and LiteLLM for a stream, make their spans afterwards on another thread, in a trace of their own. Calls are
matched only within a trace, so such a call would count twice.
"""

from collections import deque
from typing import NamedTuple

from opentelemetry.sdk.trace import ReadableSpan

from .. import names
from ..rows import to_row
from ..traces.recorded_calls import CLOCK_SLACK_NS, MODEL_KINDS
from .delivery import from_sdk, to_sdk

_LATE_SENDERS = ("litellm", "langsmith")


class _RecentCall(NamedTuple):
    trace_id: int
    start_ns: int
    input_tokens: object


_recent_calls: deque[_RecentCall] = deque(maxlen=4096)


def mark_late_report(span: ReadableSpan) -> ReadableSpan:
    """Return the span, or a copy with `DUPLICATE_OF` if it is a late report. Call this for every finished span."""
    scope = span.instrumentation_scope.name if span.instrumentation_scope else ""
    if scope == names.RECORDER and span.context:
        tokens = (span.attributes or {}).get(names.INPUT_TOKENS)
        _recent_calls.append(_RecentCall(span.context.trace_id, span.start_time or 0, tokens))
    if not (scope.startswith(_LATE_SENDERS) and span.context and _recent_calls):
        return span
    (copy,) = from_sdk([span])
    row = to_row(copy)
    calls = [
        call
        for call in _recent_calls.copy()
        if copy.start_ns - CLOCK_SLACK_NS <= call.start_ns <= copy.end_ns
        and (call.input_tokens == row.get("input_tokens") or not (call.input_tokens and row.get("input_tokens")))
    ]
    if row["kind"] not in MODEL_KINDS or not calls or any(call.trace_id == span.context.trace_id for call in calls):
        return span
    copy.attributes[names.DUPLICATE_OF] = f"{calls[-1].trace_id:032x}"
    return to_sdk(copy)
