"""Copies of a task's spans, kept in its journal.

When a process is killed, it loses the spans that it had not yet exported. A resume sends those spans again from the
journal, with the same ids.
"""

import dataclasses
from typing import Any

from ...core.audit import digest
from ...core.backend import current_backend, use
from ...core.messages import ToolCall
from ...tracing import genai, names
from ...tracing.rows import is_content
from ...tracing.sdk.delivery import span_outbox
from ...tracing.sdk.provider import send_finished
from ...tracing.sdk.task_context import active_task
from ...tracing.span import Attributes, Span
from ...tracing.store import Store
from ..requests import path_text
from ..span_attributes import answer_attributes, request_attributes
from ..step import Step
from .records import JournalEntry, SavedTask


def without_content(span: Any) -> Span:
    """Convert an OpenTelemetry span to a `Span` without message content, keeping its usage and cost."""
    return Span(
        f"{span.context.trace_id:032x}",
        f"{span.context.span_id:016x}",
        span.parent and f"{span.parent.span_id:016x}",
        span.name,
        span.start_time,
        span.end_time or span.start_time,
        {key: value for key, value in span.attributes.copy().items() if not is_content(key)},
        span.status.status_code.value,
        span.status.description,
        span.kind.value + 1,
    )


def spans_to_keep(step: Step) -> list[Span]:
    """Return the spans of a step to store in its journal entry."""
    return [*filter(None, [step.notes.approval]), *map(without_content, step.notes.spans)]


def send_approval(step: Step, call: ToolCall, details: Attributes, asked_ns: int, decided_ns: int) -> Span:
    """Send and return a span that covers the wait from an approval request to the person's decision.

    The span's id is a hash of the trace id and the step's path, so every resume sends the same span and not a new one.
    """
    task = active_task()
    assert task is not None
    context, path = task.span.get_span_context(), path_text(step.path)
    trace_id = f"{context.trace_id:032x}"
    own = {names.STEP: path, names.INPUT: call.arguments}
    span = Span(
        trace_id,
        digest(f"{trace_id} approval {path}")[:16],
        f"{context.span_id:016x}",
        f"approval {call.name}: {details[names.APPROVAL]}",
        asked_ns,
        decided_ns,
        genai.without_none(task.inherited | own | details),
    )
    send_finished(span)
    return span


class LostSpans:
    """The spans in a task's journal that never reached the store."""

    def __init__(self, saved: SavedTask | None) -> None:
        self._by_path: dict[str, list[Span]] = {}
        if saved is None or not saved.has_begun:
            return
        span_outbox(current_backend()).flush()
        stored = set(use(Store).span_ids(saved.record.trace_id))
        for entry in saved.entries:
            self._by_path[entry.path] = [span for span in entry.spans if span.span_id not in stored]
        if saved.top and saved.top.span_id not in stored:
            attributes = saved.top.attributes | {names.STATUS: "interrupted"}
            send_finished(dataclasses.replace(saved.top, end_ns=saved.record.updated_ns, attributes=attributes))

    def send_for(self, step: Step, entry: JournalEntry) -> None:
        """Send the spans of this step that never reached the store.

        The journal keeps spans without their content, so the content is rebuilt from the request in `step` and the
        answer in `entry`.
        """
        for span in self._by_path.pop(entry.path, ()):
            is_step_span = names.STEP in span.attributes and names.APPROVAL not in span.attributes
            content = request_attributes(step) if is_step_span else {}
            if content and span is entry.spans[-1] and (answer := entry.reply or entry.result):
                content |= answer_attributes(step, answer)
            send_finished(dataclasses.replace(span, attributes=content | span.attributes))

    def send_remaining(self) -> None:
        """Send the lost spans that `send_for` has not sent.

        They lack content, since this run never reached their steps.
        """
        while self._by_path:
            for span in self._by_path.popitem()[1]:
                send_finished(span)
