"""Detects a span that describes a model call which checkrein has already recorded in a different trace.

LangSmith creates its spans after the call, on another thread and in a trace of its own. LiteLLM does the same for a
stream. LangChain's span of an async stream can also end up in a different trace from checkrein's. The store looks for
duplicates only within one trace, so such a call would count twice unless the span were marked here.
"""

import itertools
import time
from collections import deque
from typing import NamedTuple

from opentelemetry.sdk.trace import ReadableSpan

from .. import names
from ..rows import Row, to_row
from ..traces.recorded_calls import CLOCK_SLACK_NS, MODEL_KINDS
from .delivery import from_sdk, to_sdk

_LATE_SENDERS = ("litellm", "langsmith", "openinference.instrumentation.langchain")


class _RecentCall(NamedTuple):
    trace_id: int
    start_ns: int
    end_ns: int
    input_tokens: object
    model: str

    def may_be(self, row: Row) -> bool:
        """Return whether the span `row` could describe this same model call.

        Input token counts are compared if both have one. Otherwise, the model names are compared.
        """
        if self.input_tokens and row.get("input_tokens"):
            return bool(self.input_tokens == row["input_tokens"])
        model = (row.get("request_model") or "").rpartition("/")[2]
        return model in self.model or self.model in model


_recent_calls: deque[_RecentCall] = deque(maxlen=4096)  # in the order in which they ended


def mark_late_report(span: ReadableSpan) -> ReadableSpan:
    """Mark `span` if it duplicates a model call that checkrein recorded in another trace.

    Return a copy with the attribute `DUPLICATE_OF` if it does, and `span` itself otherwise. Call this for every
    finished span, because this function also remembers the calls that checkrein has recorded.
    """
    scope, start, end = span.instrumentation_scope, span.start_time or 0, span.end_time or 0
    if scope is None or span.context is None:
        return span
    if scope.name == names.RECORDER:
        attributes = span.attributes or {}
        tokens, model = attributes.get(names.INPUT_TOKENS), str(attributes.get(names.REQUEST_MODEL, ""))
        _recent_calls.append(_RecentCall(span.context.trace_id, start, time.time_ns(), tokens, model))
    if not scope.name.startswith(_LATE_SENDERS):
        return span
    since = itertools.takewhile(lambda call: call.end_ns >= start, reversed(_recent_calls.copy()))
    calls = [call for call in since if start - CLOCK_SLACK_NS <= call.start_ns <= end]
    if not calls or any(call.trace_id == span.context.trace_id for call in calls):
        return span
    (copy,) = from_sdk([span])
    row = to_row(copy)
    if not (same := _reported_call(row, calls)):
        return span
    copy.attributes[names.DUPLICATE_OF] = f"{same.trace_id:032x}"
    return to_sdk(copy)


def _reported_call(row: Row, calls: list[_RecentCall]) -> _RecentCall | None:
    """Return a call whose usage the span `row` repeats, or None. `calls` are those that started during the span."""
    if row["kind"] in MODEL_KINDS:
        return next((call for call in calls if call.may_be(row)), None)
    # A chain or an agent repeats the total of the model spans below it, which would count once those are marked.
    total = row.get("input_tokens")
    return calls[0] if total and (len(calls) > 1 or calls[0].input_tokens in (None, total)) else None
