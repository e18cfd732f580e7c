"""One span of a trace, read the same way whichever instrumentation made it."""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from ...core.jsontext import parse_or_keep
from ...core.messages import Message, ToolCall, last_message_text, tool_calls
from ...core.usage import Usage
from .. import names
from ..cost.prices import PriceList
from ..cost.rates import INEXACT
from ..dialects.content import SpanContent
from ..rows import COUNT_COLUMNS, Row, to_rows
from ..scores import Score
from ..span import STATUS_ERROR, Attributes, Span
from .finalize import finalize_trace
from .tree import SpanNode


@dataclass
class TraceSpan:
    """A span in its place in the tree. Usage and cost are set only where it is a real call."""

    span: Span
    facts: Row = field(repr=False)
    depth: int
    parent: int | None  # its index in the trace's spans
    cost_usd: float | None = None
    cost_source: str | None = None
    step: int | None = None  # attempts at one step share its number
    duplicate_reports: list[Span] = field(default_factory=list, repr=False)  # other reports of the same model call
    request: ToolCall | None = field(default=None, repr=False)  # what a model asked for, where a tool's span lacks it
    inexact: str | None = None  # why `cost_usd` is only the nearest figure

    @property
    def kind(self) -> str:
        return str(self.facts["kind"])

    @property
    def call(self) -> str | None:
        """ "model" or "tool" for a real call, and None for a span that only surrounds or repeats one."""
        return self.facts.get("call")

    @property
    def name(self) -> str:
        """The tool's name for a tool call, and otherwise the span's."""
        return str(self.facts.get("tool") or self.span.name) if self.kind == "tool" else self.span.name

    @property
    def path(self) -> tuple[int, ...]:
        """Its place among an Agent's steps. Empty for any other span."""
        step = self.facts.get("step")
        return tuple(int(part) for part in step.split(".") if part.isdecimal()) if step else ()

    @property
    def input(self) -> Any:
        """As its sender recorded it."""
        return self._contents[0].input()

    @property
    def output(self) -> Any:
        return self._contents[0].output()

    @property
    def input_messages(self) -> list[Message]:
        """What a model was sent, system prompt first. Empty where no messages were recorded."""
        return _fullest([content.input_messages() for content in self._contents])

    @property
    def output_messages(self) -> list[Message]:
        """What a model answered, one message a choice. A failed attempt has no share in its wrapper's answer."""
        contents = self._contents[:1] if self.error else self._contents
        return _fullest([content.output_messages() for content in contents])

    @property
    def output_message(self) -> Message | None:
        return next(iter(self.output_messages), None)

    @property
    def tool_definitions(self) -> list[dict[str, Any]]:
        """The tools that a model was offered, each as {"type": "function", "function": {"name": ...}}."""
        return next(filter(None, (content.tool_definitions() for content in self._contents)), [])

    @property
    def tool_call_id(self) -> str | None:
        return self.facts.get("tool_call_id") or (self.request.id or None if self.request else None)

    @property
    def arguments(self) -> Any:
        """A tool's arguments, as a dict unless they were not valid JSON."""
        return parse_or_keep(self.request.arguments) if self.request else self._contents[0].arguments()

    @property
    def result(self) -> Any:
        """What a tool returned, without what its framework put around it."""
        return self._contents[0].result()

    @property
    def usage(self) -> Usage:
        counts = {column: self.facts.get(column) for column in COUNT_COLUMNS}
        return Usage(**counts, estimated=bool(self.facts.get("usage_estimated")), inexact=self.facts.get("inexact"))

    @property
    def duration_ms(self) -> float:
        return max(self.span.end_ns - self.span.start_ns, 0) / 1e6

    @property
    def error(self) -> str | None:
        if self.span.status_code != STATUS_ERROR:
            return None
        return self.span.status_message or self.facts.get("error_type") or "error"

    @cached_property
    def _contents(self) -> list[SpanContent]:
        return [SpanContent(span, self.kind == "llm") for span in (self.span, *self.duplicate_reports)]


def _fullest(reports: list[list[Message]]) -> list[Message]:
    return reports[0] if len(reports) == 1 else max(reports, key=_fullness)


def _fullness(messages: list[Message]) -> int:
    """An instrumentation that captures no content may still list messages and calls, without their words."""
    calls = [call for message in messages for call in message.get("tool_calls", ()) if call["function"]["arguments"]]
    return len(messages) + len(calls) + sum(bool(message["content"]) for message in messages)


# JOINED: One whole trace, as people and scorers read it.


__all__ = ["Trace", "TraceSpan"]

_MAX_OPEN_REQUESTS = 64  # of one tool, that no span has answered


class Trace:
    def __init__(self, spans: Iterable[Span], prices: PriceList, scores: Iterable[Score] = ()) -> None:
        by_id: dict[str, Span] = {}
        for span in spans:
            by_id.setdefault(span.span_id, span)
        nodes = finalize_trace(to_rows(by_id.values()))
        _fold_logs(by_id)
        self.spans = [_place(by_id, node, prices) for node in nodes]
        self.top = next(span for span in self.spans if span.facts.get("is_top"))
        self.all_scores = sorted(scores, key=lambda score: score.time_ns)
        self._number_steps()
        _match_requests([span for span in self.spans if span.call])

    def __repr__(self) -> str:
        return f"<Trace {self.trace_id} {self.top.name!r}: {self.status}, {len(self.spans)} spans>"

    @property
    def trace_id(self) -> str:
        return self.top.span.trace_id

    @property
    def status(self) -> str:
        return str(self.top.facts["status"])

    @property
    def input(self) -> Any:
        """The task's input. Where another sender's top span holds none, or messages, the user's latest words."""
        speakers = self._speakers(self.top.input)
        return (speakers and last_message_text(speakers[0].input_messages, "user")) or self._outermost("input")

    @property
    def output(self) -> Any:
        """The task's output. Where another sender's top span holds none, or messages, the model's last words."""
        speakers = self._speakers(self.top.output)
        return (speakers and last_message_text(speakers[-1].output_messages, "assistant")) or self._outermost("output")

    @property
    def start_ns(self) -> int:
        return int(self.top.facts["trace_start_ns"])

    @property
    def duration_ms(self) -> float:
        return max(int(self.top.facts["trace_end_ns"]) - self.start_ns, 0) / 1e6

    @property
    def metadata(self) -> dict[str, Any]:
        return dict(parse_or_keep(self.top.facts.get("metadata")) or {})

    @property
    def scores(self) -> dict[str, float]:
        return {score.name: score.value for score in self.all_scores}

    @property
    def steps(self) -> list[TraceSpan]:
        """The last attempt at each step, in order."""
        last = {span.step: span for span in self.spans if span.step is not None}
        return [last[number] for number in sorted(last)]

    @property
    def model_calls(self) -> list[TraceSpan]:
        return [span for span in self._own() if span.call == "model"]

    @property
    def tool_calls(self) -> list[TraceSpan]:
        return sorted((span for span in self._own() if span.call == "tool"), key=lambda span: span.step or 0)

    @property
    def unpriced_calls(self) -> int:
        return sum(span.cost_source == "unpriced" for span in self._own())

    @property
    def inexact_calls(self) -> int:
        return sum(span.cost_source == INEXACT for span in self._own())

    @property
    def priced_usd(self) -> float | None:
        """The sum of the calls that have a price, inexact ones included."""
        costs = [span.cost_usd for span in self._own() if span.cost_usd is not None]
        return round(math.fsum(costs), 12) if costs else None  # as the store sums them

    @property
    def cost_usd(self) -> float | None:
        """The whole cost, which is unknown if any call is unpriced or inexact."""
        return None if self.unpriced_calls or self.inexact_calls else self.priced_usd

    def tokens(self, column: str) -> int | None:
        counts = [span.facts[column] for span in self.model_calls if span.facts.get(column) is not None]
        return sum(counts) if counts else None

    def ancestors(self, span: TraceSpan) -> Iterator[TraceSpan]:
        while span.parent is not None:
            span = self.spans[span.parent]
            yield span

    def _own(self) -> list[TraceSpan]:
        """Without the work of a simulated user or a judge within the task."""
        purpose = self.top.facts["purpose"]
        return [span for span in self.spans if span.facts["purpose"] == purpose]

    def _outermost(self, side: str) -> Any:
        """The top span's value, or that of the first agent or chain where another sender's top span holds none."""
        inner = [] if _is_ours(self.top) else [span for span in self.spans if span.kind in ("agent", "chain")]
        values = (getattr(span, side) for span in (self.top, *sorted(inner, key=lambda span: span.span.start_ns)))
        return next((value for value in values if value is not None), None)

    def _speakers(self, top_value: Any) -> list[TraceSpan]:
        """The spans whose messages say it better than the top span's value, which may be a framework's whole state."""
        if _is_ours(self.top):
            return []
        if top_value is None:
            return sorted(self.model_calls, key=lambda span: span.span.start_ns)
        state = parse_or_keep(top_value)
        return [self.top] if self.top.kind == "llm" or (isinstance(state, dict) and "messages" in state) else []

    def _number_steps(self) -> None:
        """An Agent's steps go in the order of their paths, approval first, and other calls in that of their start."""
        own = self._own()
        paths = [span for span in own if span.path and (span.call or span.kind not in ("llm", "embedding"))]
        places: list[tuple[Any, ...]] = [(s.path, names.APPROVAL not in s.span.attributes) for s in paths]
        outermost = [span for span in paths if len(span.path) == 1]
        others = [] if any(span.call for span in outermost) else [span for span in own if span.call]
        if paths:
            others = [span for span in others if not any(each.path for each in (span, *self.ancestors(span)))]
        for order, span in enumerate(others):  # each goes after the agents that began before it
            began = span.span.start_ns
            after = max((agent.path[0] for agent in outermost if agent.span.start_ns <= began), default=0)
            places.append(((after, math.inf), began, order))
        numbers = {place: number for number, place in enumerate(sorted(set(places)), 1)}
        for span, place in zip([*paths, *others], places, strict=True):
            span.step = numbers[place]


def _fold_logs(by_id: dict[str, Span]) -> None:
    """Log records become events of their spans, in the order that they were made."""
    logs = [span for span in by_id.values() if isinstance(span.attributes.get(names.LOG_PLACE), int)]
    events: dict[str, list[Attributes]] = defaultdict(list)
    for log in sorted(logs, key=lambda log: (log.start_ns, log.attributes[names.LOG_PLACE])):
        events[log.parent_id or ""] += log.events
    for span_id in by_id.keys() & events.keys():
        by_id[span_id] = replace(by_id[span_id], events=by_id[span_id].events + events[span_id])


def _place(by_id: dict[str, Span], node: SpanNode, prices: PriceList) -> TraceSpan:
    cost, source = prices.price(node.row) if node.row.get("call") else (None, None)
    duplicate_reports = [by_id[span_id] for span_id in node.row.pop("twins", ())]
    span, inexact = by_id[node.row["span_id"]], prices.why_inexact(node.row) if source == INEXACT else None
    return TraceSpan(
        span, node.row, node.depth, node.parent, cost, source, duplicate_reports=duplicate_reports, inexact=inexact
    )


def _match_requests(calls: list[TraceSpan]) -> None:
    """Some tool spans lack their call's id or arguments. The answer of the model that asked has both."""
    tools = (span for span in calls if span.call == "tool" and not _is_ours(span))
    if all(span.tool_call_id and isinstance(span.arguments, dict) for span in tools):
        return
    asked: dict[str, deque[ToolCall]] = defaultdict(lambda: deque(maxlen=_MAX_OPEN_REQUESTS))
    for span in sorted(calls, key=lambda span: span.span.start_ns):
        if span.call == "model":
            for request in reversed(tool_calls(span.output_message or {})):
                asked[request.name].appendleft(request)  # the latest answer first, in its own order
        elif fitting := [request for request in asked[span.name] if span.tool_call_id in (None, request.id)]:
            arguments = span.arguments
            span.request = next((r for r in fitting if parse_or_keep(r.arguments) == arguments), fitting[0])
            asked[span.name].remove(span.request)


def _is_ours(span: TraceSpan) -> bool:
    return bool(span.facts["sender"] == names.SCOPE)
