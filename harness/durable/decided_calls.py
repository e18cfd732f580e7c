"""People's decisions on tool calls: what was decided, by whom, and with which arguments.

The audit log has every decision, but it keeps only digests of texts such as the arguments and the reason. So the texts
are read from the task's journal while the task is unfinished, and from its trace afterwards.
"""

import functools
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

from ...core.audit import AuditEvent, AuditLog
from ...core.backend import use
from ...core.display import shorten
from ...core.errors import NotFoundError
from ...core.jsontext import parse_or_keep, to_text
from ...tracing import names
from ...tracing.store import find_trace
from ...tracing.traces.trace import Trace
from .admin import TaskAdmin
from .records import TIME_LIMIT, Question

Ruling = Literal["approved", "edited", "rejected", "took_effect", "had_no_effect"]

_EVENT_KINDS = ["approval.approved", "approval.edited", "approval.rejected", "outcome.approved", "outcome.rejected"]
_SENTENCES: dict[Ruling, str] = {
    "approved": "{by} approved {call}",
    "edited": "{by} edited and approved {call}",
    "rejected": "{by} rejected {call}",
    "took_effect": "{by} said that {call} took effect",
    "had_no_effect": "{by} said that {call} had no effect, and may run again",
}


@dataclass(frozen=True)
class DecidedCall:
    """A tool call, with a person's decision on it.

    Each of `arguments`, `asked`, `reason` and `result` is None if it was not given, or if it is not recorded.

    Attributes:
        path: The call's position in its task.
        arguments: The call's arguments, as JSON. If the person edited them, these are the edited arguments.
        asked: The arguments that the model gave.
    """

    trace_id: str
    path: str
    tool: str
    ruling: Ruling
    by: str
    time_ns: int
    arguments: str | None = None
    asked: str | None = None
    reason: str | None = None
    result: str | None = None

    def describe(self, width: int = 120) -> str:
        """Return the decision as a sentence without a full stop, with at most `width` characters of the arguments."""
        call = f"{self.tool} {shorten(to_text(parse_or_keep(self.arguments)), width)}" if self.arguments else self.tool
        words = "Nobody approved {call} in time" if self.by == TIME_LIMIT else _SENTENCES[self.ruling]
        return words.format(by=self.by, call=call) + ", with arguments that are not recorded" * (not self.arguments)


def decided_call(trace_id: str, question: Question) -> DecidedCall | None:
    """Return the decision on `question` as a `DecidedCall`, or None if the question has not been answered.

    `question` comes from the journal of the task `trace_id`. It asks a person to approve a tool call, or to say whether
    a call took effect.
    """
    if not (decision := question.decision):
        return None
    ruling = _ruling(f"{question.kind}.{decision.word}", decision.result is not None)
    texts = decision.arguments or question.arguments, question.arguments, decision.reason, decision.result
    return DecidedCall(trace_id, question.path, question.tool, ruling, decision.by, decision.time_ns, *texts)


def logged_decisions(trace_id: str = "", limit: int = 50, offset: int = 0) -> list[DecidedCall]:
    """Return the latest decisions in the audit log, newest first. With `trace_id`, return only those of that task."""
    events = use(AuditLog).events(trace_id, offset + limit, _EVENT_KINDS)[::-1]
    latest = {_question_of(event): event for event in reversed(events)}
    journal, load = functools.cache(_in_journal), functools.cache(find_trace)

    def with_texts(event: AuditEvent) -> DecidedCall:
        ruling, detail = _ruling(event.kind, "result" in event.detail), event.detail
        call = DecidedCall(event.subject, detail["path"], detail["tool"], ruling, event.actor, event.time_ns)
        if latest[_question_of(event)] is not event:  # the question was asked again, and only the last answer is kept
            return call
        kept = (each for each in journal(call.trace_id) if (each.path, each.ruling) == (call.path, ruling))
        return next(kept, None) or _from_trace(call, load)

    return [with_texts(event) for event in events[offset:]]


def _question_of(event: AuditEvent) -> tuple[str, str, str]:
    return event.subject, event.detail["path"], event.kind.partition(".")[0]


def _ruling(event_kind: str, has_result: bool) -> Ruling:
    if event_kind == "outcome.approved":
        return "took_effect" if has_result else "had_no_effect"
    return (
        "rejected" if event_kind.endswith(".rejected") else "edited" if event_kind.endswith(".edited") else "approved"
    )


def _in_journal(trace_id: str) -> list[DecidedCall]:
    with suppress(NotFoundError):  # the task was pruned
        calls = (decided_call(trace_id, question) for question in use(TaskAdmin).task(trace_id).decided)
        return [call for call in calls if call]
    return []


def _from_trace(call: DecidedCall, load: Callable[[str], Trace | None]) -> DecidedCall:
    """Return a copy of `call` with its arguments, and any reason for a rejection, filled in from the task's trace.

    `load` returns the trace for a trace id, or None if the trace is not stored.
    """
    trace = load(call.trace_id)
    spans = [span for span in (trace.spans if trace else []) if span.facts.get("step") == call.path]
    approval = next((span for span in spans if names.APPROVAL in span.span.attributes), None)
    ran = next((span for span in spans if span.kind == "tool"), None)
    asked, used = (None if span is None or span.input is None else to_text(span.input) for span in (approval, ran))
    reason = approval.span.attributes.get(names.REASON) if approval and call.ruling == "rejected" else None
    arguments = used if call.ruling == "edited" else used or asked
    return replace(call, arguments=arguments, asked=asked, reason=None if reason is None else str(reason))
