"""One whole trace, as people and scorers read it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from ..core.jsontext import parse_or_keep
from ..core.usage import Usage
from . import names
from .counting import TOKEN_COLUMNS
from .prices import PriceList
from .rows import Row, to_row
from .scores import Score
from .settling import settle
from .span import STATUS_ERROR, Attributes, Span
from .tree import Node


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
    def input(self) -> Any:
        return self._content("input", names.INPUT_TYPE)

    @property
    def output(self) -> Any:
        return self._content("output", names.OUTPUT_TYPE)

    @property
    def arguments(self) -> Any:
        return parse_or_keep(self.input)

    @property
    def usage(self) -> Usage:
        counts = {column: self.facts.get(column) for column in TOKEN_COLUMNS}
        return Usage(**counts, estimated=bool(self.facts.get("usage_estimated")))

    @property
    def duration_ms(self) -> float:
        return max(self.span.end_ns - self.span.start_ns, 0) / 1e6

    @property
    def error(self) -> str | None:
        if self.span.status_code != STATUS_ERROR:
            return None
        return self.span.status_message or self.facts.get("error_type") or "error"

    def _content(self, side: str, type_key: str) -> Any:
        value = self.facts.get(side)
        return parse_or_keep(value) if self.span.attributes.get(type_key) == names.JSON_TYPE else value


class Trace:
    def __init__(self, spans: Iterable[Span], prices: PriceList, scores: Iterable[Score] = ()) -> None:
        by_id: dict[str, Span] = {}
        for span in spans:
            by_id.setdefault(span.span_id, span)
        nodes = settle([to_row(span) for span in by_id.values()])
        _fold_logs(by_id)
        self.spans = [_place(by_id[node.row["span_id"]], node, prices) for node in nodes]
        self.top = next(span for span in self.spans if span.facts.get("is_top"))
        self.all_scores = sorted(scores, key=lambda score: score.time_ns)
        self._number_steps()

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
        return self.top.input

    @property
    def output(self) -> Any:
        return self.top.output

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
    def priced_usd(self) -> float | None:
        """The sum of the calls that have a price."""
        costs = [span.cost_usd for span in self._own() if span.cost_usd is not None]
        return sum(costs) if costs else None

    @property
    def cost_usd(self) -> float | None:
        """The whole cost, which is unknown if any call is unpriced."""
        return None if self.unpriced_calls else self.priced_usd

    def tokens(self, column: str) -> int | None:
        counts = [span.facts[column] for span in self.model_calls if span.facts.get(column) is not None]
        return sum(counts) if counts else None

    def _own(self) -> list[TraceSpan]:
        """Without the work of a simulated user or a judge within the task."""
        return [span for span in self.spans if span.facts["purpose"] == self.top.facts["purpose"]]

    def _number_steps(self) -> None:
        """Our steps go in the order of their paths, and those of other senders in the order that they began."""
        own = self._own()
        paths = [span for span in own if _path(span) and (span.call or span.kind not in ("llm", "embedding"))]
        if paths:
            numbers = {path: number for number, path in enumerate(sorted({_path(span) for span in paths}), 1)}
            for span in paths:
                span.step = numbers[_path(span)]
        else:
            for number, span in enumerate(sorted((s for s in own if s.call), key=lambda s: s.span.start_ns), 1):
                span.step = number


def _fold_logs(by_id: dict[str, Span]) -> None:
    """Log records become events of their spans, in the order that they were made."""
    logs = [span for span in by_id.values() if isinstance(span.attributes.get(names.LOG_PLACE), int)]
    events: dict[str, list[Attributes]] = defaultdict(list)
    for log in sorted(logs, key=lambda log: (log.start_ns, log.attributes[names.LOG_PLACE])):
        events[log.parent_id or ""] += log.events
    for span_id in by_id.keys() & events.keys():
        by_id[span_id] = replace(by_id[span_id], events=by_id[span_id].events + events[span_id])


def _place(span: Span, node: Node, prices: PriceList) -> TraceSpan:
    cost, source = prices.price(node.row) if node.row.get("call") else (None, None)
    return TraceSpan(span, node.row, node.depth, node.parent, cost, source)


def _path(span: TraceSpan) -> tuple[int, ...]:
    return tuple(int(part) for part in (span.facts.get("step") or "").split(".") if part.isdecimal())
