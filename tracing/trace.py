"""One whole trace, as people and scorers read it."""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from ..core.jsontext import parse_or_keep
from ..core.messages import ToolCall, last_words, tool_calls
from . import names
from .cost.prices import PriceList
from .cost.rates import INEXACT
from .rows import to_rows
from .scores import Score
from .settling import finalize_trace
from .span import Attributes, Span
from .trace_span import TraceSpan
from .tree import SpanNode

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
        return (speakers and last_words(speakers[0].input_messages, "user")) or self._outermost("input")

    @property
    def output(self) -> Any:
        """The task's output. Where another sender's top span holds none, or messages, the model's last words."""
        speakers = self._speakers(self.top.output)
        return (speakers and last_words(speakers[-1].output_messages, "assistant")) or self._outermost("output")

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
    twins = [by_id[span_id] for span_id in node.row.pop("twins", ())]
    span, inexact = by_id[node.row["span_id"]], prices.why_inexact(node.row) if source == INEXACT else None
    return TraceSpan(span, node.row, node.depth, node.parent, cost, source, twins=twins, inexact=inexact)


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
