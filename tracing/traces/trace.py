"""`Trace` and `TraceSpan`: one whole trace, read the same way whichever instrumentation recorded it."""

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
from ..dialects import crewai
from ..dialects.content import SpanContent
from ..dialects.documents import RetrievedDocument, is_retrieval, read_documents, read_query
from ..rows import COUNT_COLUMNS, Row, to_rows
from ..scores import Score
from ..span import STATUS_ERROR, Attributes, Span
from .finalize import finalize_trace
from .retrievals import after_reranking, distinct, outermost
from .tree import SpanNode, build_tree

_MAX_OPEN_REQUESTS = 64  # for each tool: requests by a model that no tool span has been matched to


@dataclass
class TraceSpan:
    """One span of a `Trace`. Usage and cost are set only on a real model or tool call, so that each counts once.

    Attributes:
        name: The tool's name for a tool span, and otherwise the span's name.
        step: The step's number, from 1, or None if the span is not a step. Retries share a number.
        arguments: A tool call's arguments.
        result: A tool call's result.
        input_messages: The messages sent to the model.
        output_messages: The model's reply.
        query: What a retrieval searched for.
        documents: What a retrieval returned, best first, or None if that was not recorded.
        error: The error message, or None if the span did not fail.
        duration_ms: The span's duration in milliseconds.
        cost_usd: The call's cost in US dollars, or None if it has no price or is not a call.
        cost_source: Where the cost comes from, such as "billed" or "list". It is "unpriced" for a model call that has
            no price.
        inexact: Why `cost_usd` is approximate, if it is.
        span: The span as its sender recorded it.
        facts: The span's row in the store, by column name.
        depth: The number of the span's ancestors, not counting those that are hidden.
        is_hidden: Whether the span is left out when the trace is shown as a tree. That happens if it is another
            instrumentation's record of a call that checkrein also recorded.
        parent: The parent's index in `Trace.spans`.
        duplicate_reports: The spans in which other instrumentations recorded the same model call.
        request: For a tool span, the tool call in the model's reply that asked for it. It supplies the call's id and
            arguments, which some instrumentations do not record. It is None if no such call was found. It is also None
            if the trace's tool spans all have their ids and arguments already.
    """

    span: Span
    facts: Row = field(repr=False)
    depth: int
    parent: int | None
    cost_usd: float | None = None
    cost_source: str | None = None
    step: int | None = None
    duplicate_reports: list[Span] = field(default_factory=list, repr=False)
    request: ToolCall | None = field(default=None, repr=False)
    inexact: str | None = None
    is_hidden: bool = False

    @property
    def kind(self) -> str:
        """The kind of span, such as "llm", "tool" or "agent"."""
        return str(self.facts["kind"])

    @property
    def call(self) -> str | None:
        """Either "model" or "tool" for a real call. None for any other span, including one that repeats a call."""
        return self.facts.get("call")

    @property
    def name(self) -> str:
        """The tool's name for a tool span, and otherwise the span's name."""
        return str(self.facts.get("tool") or self.span.name) if self.kind == "tool" else self.span.name

    @property
    def path(self) -> tuple[int, ...]:
        """The step's path in an `Agent`'s task, such as (3, 1). It is empty for any other span."""
        step = self.facts.get("step")
        return tuple(int(part) for part in step.split(".") if part.isdecimal()) if step else ()

    @property
    def input(self) -> Any:
        """The span's input, as its sender recorded it."""
        return self._contents[0].input()

    @property
    def output(self) -> Any:
        """The span's output, as its sender recorded it."""
        return self._contents[0].output()

    @property
    def input_messages(self) -> list[Message]:
        """The messages sent to the model, in OpenAI's format, system prompt first. Empty if none were recorded."""
        return _most_complete([content.input_messages() for content in self._contents])

    @property
    def output_messages(self) -> list[Message]:
        """The model's reply, as one message for each choice.

        If another instrumentation also recorded the call, the reply may come from its span. That is never done for a
        failed attempt, since the other span may hold the reply to a retry.
        """
        contents = self._contents[:1] if self.error else self._contents
        return _most_complete([content.output_messages() for content in contents])

    @property
    def output_message(self) -> Message | None:
        return next(iter(self.output_messages), None)

    @property
    def reply_body(self) -> dict[str, Any] | None:
        """The provider's reply in its own protocol, if checkrein recorded the call and kept its content."""
        body = parse_or_keep(self.span.attributes.get(names.REPLY))
        return body if isinstance(body, dict) else None

    @property
    def tool_definitions(self) -> list[dict[str, Any]]:
        """The tools offered to the model, each as {"type": "function", "function": {"name": ...}}."""
        return next(filter(None, (content.tool_definitions() for content in self._contents)), [])

    @property
    def tool_call_id(self) -> str | None:
        return self.facts.get("tool_call_id") or (self.request.id or None if self.request else None)

    @property
    def arguments(self) -> Any:
        """A tool call's arguments, as a dict unless they were not valid JSON."""
        return parse_or_keep(self.request.arguments) if self.request else self._contents[0].arguments()

    @property
    def result(self) -> Any:
        """A tool call's result, without any wrapper that its framework added."""
        return self._contents[0].result()

    @property
    def is_replaced(self) -> bool:
        """Whether the span is a tool call whose result was supplied when the trace was forked, as with `--result`."""
        return names.REPLACED in self.span.attributes

    @property
    def is_retrieval(self) -> bool:
        """Whether the span is a search for documents, or a reranking of them."""
        return is_retrieval(self.span, self.kind)

    @property
    def query(self) -> str | None:
        """What a retrieval searched for. None for any other span, or if the query was not recorded."""
        return read_query(self.span) if self.is_retrieval else None

    @cached_property
    def documents(self) -> list[RetrievedDocument] | None:
        """What a retrieval returned, best first. None for any other span, or if the documents were not recorded."""
        if not self.is_retrieval:
            return None
        return [] if self.error else read_documents(self.span)

    @property
    def usage(self) -> Usage:
        counts = {column: self.facts.get(column) for column in COUNT_COLUMNS}
        return Usage(**counts, estimated=bool(self.facts.get("usage_estimated")), inexact=self.facts.get("inexact"))

    @property
    def duration_ms(self) -> float:
        """The span's duration in milliseconds."""
        return max(self.span.end_ns - self.span.start_ns, 0) / 1e6

    @property
    def error(self) -> str | None:
        """The error message, or else the error's type. None if the span did not fail."""
        if self.span.status_code != STATUS_ERROR:
            return None
        return self.span.status_message or self.facts.get("error_type") or "error"

    @cached_property
    def _contents(self) -> list[SpanContent]:
        is_complete = self.facts["sender"] == names.RECORDER and names.INPUT_MESSAGES in self.span.attributes
        reports = () if is_complete else self.duplicate_reports
        return [SpanContent(span, self.kind == "llm") for span in (self.span, *reports)]


def _most_complete(reports: list[list[Message]]) -> list[Message]:
    return reports[0] if len(reports) == 1 else max(reports, key=_completeness)


def _completeness(messages: list[Message]) -> int:
    """Score how much a list of messages contains, to choose between several recordings of one call.

    Text and tool arguments add to the score, because an instrumentation that captures no content may still list empty
    messages.
    """
    calls = [call for message in messages for call in message.get("tool_calls", ()) if call["function"]["arguments"]]
    return len(messages) + len(calls) + sum(bool(message["content"]) for message in messages)


class Trace:
    """The spans and scores of one task. Scorers and results provide one, so you rarely build it yourself.

    Calls by a judge or a simulated user inside the task are in `spans`, but not in its steps, calls, tokens or cost.

    Args:
        spans: The trace's spans, in any order. Of several with one id, the first is used.
        prices: The prices for its calls.
        scores: Its scores.

    Attributes:
        spans: All spans, depth first.
        top: The span that represents the whole task.
        all_scores: Every score, oldest first.
    """

    def __init__(self, spans: Iterable[Span], prices: PriceList, scores: Iterable[Score] = ()) -> None:
        by_id: dict[str, Span] = {}
        for span in spans:
            by_id.setdefault(span.span_id, span)
        nodes = _nest_in_reports(finalize_trace(to_rows(by_id.values())), by_id)
        _attach_logs(by_id)
        self.spans = [_trace_span(by_id, node, prices) for node in nodes]
        self.top = next(span for span in self.spans if span.facts.get("is_top"))
        self.all_scores = sorted(scores, key=lambda score: score.time_ns)
        _hide_duplicates(self.spans)
        self._number_steps()
        _match_requests([span for span in self.spans if span.call])

    def __repr__(self) -> str:
        return f"<Trace {self.trace_id} {self.top.name!r}: {self.status}, {len(self.spans)} spans>"

    @property
    def trace_id(self) -> str:
        """The trace's id, as 32 hex digits."""
        return self.top.span.trace_id

    @property
    def status(self) -> str:
        """How the task ended, such as "completed" or "failed".

        It is "incomplete" if spans of the task's steps have arrived, but the task's own span has not.
        """
        return str(self.top.facts["status"])

    @property
    def input(self) -> Any:
        """The task's input.

        It is normally the input of the span `top`. If another instrumentation recorded that span, and it has no input
        or holds a list of messages, this is the user's latest message instead. For a CrewAI crew that was given no
        inputs, it is the description of the first task.
        """
        spans = self._message_spans(self.top.input)
        if said := spans and last_message_text(spans[0].input_messages, "user"):
            return crewai.task_in_prompt(said)
        given = self._outermost("input")
        if crewai.is_agent_setup(given):
            return next(filter(None, (crewai.first_task(span.span.attributes) for span in self.spans)), None)
        return given

    @property
    def output(self) -> Any:
        """The task's output.

        It is normally the output of the span `top`. If another instrumentation recorded that span, and it has no output
        or holds a list of messages, this is the model's last message instead.
        """
        spans = self._message_spans(self.top.output)
        given = (spans and last_message_text(spans[-1].output_messages, "assistant")) or self._outermost("output")
        return given if _is_ours(self.top) else crewai.answer_in_result(given)

    @property
    def start_ns(self) -> int:
        """The start of the earliest span, in nanoseconds since the epoch."""
        return int(self.top.facts["trace_start_ns"])

    @property
    def duration_ms(self) -> float:
        """The time from the first span's start to the last span's end, in milliseconds."""
        return max(int(self.top.facts["trace_end_ns"]) - self.start_ns, 0) / 1e6

    @property
    def metadata(self) -> dict[str, Any]:
        """The task's metadata, by name."""
        return dict(parse_or_keep(self.top.facts.get("metadata")) or {})

    @property
    def scores(self) -> dict[str, float]:
        """The latest value of each score, by name."""
        return {score.name: score.value for score in self.all_scores}

    @property
    def shown_spans(self) -> list[TraceSpan]:
        """The spans to show when the trace is drawn as a tree, depth first.

        If both checkrein and another instrumentation recorded a model call, only checkrein's span is included.
        """
        return [span for span in self.spans if not span.is_hidden]

    @property
    def steps(self) -> list[TraceSpan]:
        """One span for each of the task's steps, in order. For a step that was retried, it is the last attempt."""
        last = {span.step: span for span in self.spans if span.step is not None}
        return [last[number] for number in sorted(last)]

    @property
    def model_calls(self) -> list[TraceSpan]:
        """The model calls, including embeddings and failed attempts. A call that was reported twice appears once."""
        return [span for span in self._own_spans() if span.call == "model"]

    @property
    def tool_calls(self) -> list[TraceSpan]:
        """The tool calls, in the order of their steps."""
        return sorted((span for span in self._own_spans() if span.call == "tool"), key=lambda span: span.step or 0)

    @cached_property
    def retrievals(self) -> list[TraceSpan]:
        """The searches whose documents reached the agent, in order.

        A search inside another is left out, and a reranking takes the place of the searches that it reranked.
        """
        searches = [span for span in self._own_spans() if span.is_retrieval]
        around = (next((each for each in self.ancestors(span) if each.is_retrieval), None) for span in searches)
        return after_reranking(outermost(list(zip(searches, around, strict=True))))

    @property
    def documents(self) -> list[RetrievedDocument] | None:
        """The documents that the searches in `retrievals` returned, without repeats.

        It is None if the task has no retrieval, or if any retrieval's documents were not recorded.
        """
        if not self.retrievals or any(span.documents is None for span in self.retrievals):
            return None
        return distinct([document for span in self.retrievals for document in span.documents or ()])

    @property
    def unpriced_calls(self) -> int:
        """The number of calls that have no price."""
        return sum(span.cost_source == "unpriced" for span in self._own_spans())

    @property
    def inexact_calls(self) -> int:
        """The number of calls whose cost is approximate."""
        return sum(span.cost_source == INEXACT for span in self._own_spans())

    @property
    def priced_usd(self) -> float | None:
        """The cost in US dollars of the priced calls, including inexact ones. None if no call has a price."""
        costs = [span.cost_usd for span in self._own_spans() if span.cost_usd is not None]
        return round(math.fsum(costs), 12) if costs else None  # rounded as the store rounds its sums

    @property
    def cost_usd(self) -> float | None:
        """The total cost in US dollars. None if any call is unpriced or inexact, or if no call has a price."""
        return None if self.unpriced_calls or self.inexact_calls else self.priced_usd

    def tokens(self, column: str) -> int | None:
        """Sum one count over the model calls.

        Args:
            column: The count's name, such as "input_tokens" or "output_tokens".

        Returns:
            The sum, or None if no call reports that count.
        """
        counts = [span.facts[column] for span in self.model_calls if span.facts.get(column) is not None]
        return sum(counts) if counts else None

    def ancestors(self, span: TraceSpan) -> Iterator[TraceSpan]:
        """Yield a span's parent, then that span's parent, and so on up to the root."""
        while span.parent is not None:
            span = self.spans[span.parent]
            yield span

    def _own_spans(self) -> list[TraceSpan]:
        """Return the spans, except those of a simulated user or a judge inside the task."""
        purpose = self.top.facts["purpose"]
        return [span for span in self.spans if span.facts["purpose"] == purpose]

    def _outermost(self, side: str) -> Any:
        """Return the input or the output of the top span. `side` is "input" or "output".

        If another instrumentation recorded the top span and left that value out, return the value of the earliest span
        of the kind "agent" or "chain" that has one.
        """
        inner = [] if _is_ours(self.top) else [span for span in self.spans if span.kind in ("agent", "chain")]
        values = (getattr(span, side) for span in (self.top, *sorted(inner, key=lambda span: span.span.start_ns)))
        return next((value for value in values if value is not None), None)

    def _message_spans(self, top_value: Any) -> list[TraceSpan]:
        """Return the spans from whose messages the task's input or output should be read.

        `top_value` is the top span's own input or output. An empty result means that the caller should use `top_value`
        itself, and that is always so for a task that checkrein recorded. For other tasks, return the model calls if
        `top_value` is None. Return only the top span if `top_value` holds messages, as a framework's state does.
        """
        if _is_ours(self.top):
            return []
        if top_value is None:
            return sorted(self.model_calls, key=lambda span: span.span.start_ns)
        state = parse_or_keep(top_value)
        return [self.top] if self.top.kind == "llm" or (isinstance(state, dict) and "messages" in state) else []

    def _number_steps(self) -> None:
        """Set `step` on each span that is a step, counting from 1.

        An `Agent`'s steps are ordered by their paths, and an approval comes before the tool call that it approves.
        Calls that have no path are ordered by start time.
        """
        own = self._own_spans()
        paths = [span for span in own if span.path and (span.call or span.kind not in ("llm", "embedding"))]
        sort_keys: list[tuple[Any, ...]] = [(s.path, names.APPROVAL not in s.span.attributes) for s in paths]
        outermost = [span for span in paths if len(span.path) == 1]
        others = [] if any(span.call for span in outermost) else [span for span in own if span.call]
        if paths:
            others = [span for span in others if not any(each.path for each in (span, *self.ancestors(span)))]
        for order, span in enumerate(others):  # a call with no path goes after the steps that began before it
            began = span.span.start_ns
            after = max((agent.path[0] for agent in outermost if agent.span.start_ns <= began), default=0)
            sort_keys.append(((after, math.inf), began, order))
        numbers = {key: number for number, key in enumerate(sorted(set(sort_keys)), 1)}
        for span, key in zip([*paths, *others], sort_keys, strict=True):
            span.step = numbers[key]


def _attach_logs(by_id: dict[str, Span]) -> None:
    """Add log records to their spans as events, in the order in which they were emitted."""
    logs = [span for span in by_id.values() if isinstance(span.attributes.get(names.LOG_PLACE), int)]
    events: dict[str, list[Attributes]] = defaultdict(list)
    for log in sorted(logs, key=lambda log: (log.start_ns, log.attributes[names.LOG_PLACE])):
        events[log.parent_id or ""] += log.events
    for span_id in by_id.keys() & events.keys():
        by_id[span_id] = replace(by_id[span_id], events=by_id[span_id].events + events[span_id])


def _trace_span(by_id: dict[str, Span], node: SpanNode, prices: PriceList) -> TraceSpan:
    cost, source = prices.price(node.row) if node.row.get("call") else (None, None)
    duplicate_reports = [by_id[span_id] for span_id in node.row.pop("duplicate_reports", ())]
    span, inexact = by_id[node.row["span_id"]], prices.why_inexact(node.row) if source == INEXACT else None
    return TraceSpan(
        span, node.row, node.depth, node.parent, cost, source, duplicate_reports=duplicate_reports, inexact=inexact
    )


def _nest_in_reports(nodes: list[SpanNode], by_id: dict[str, Span]) -> list[SpanNode]:
    """Rearrange the tree of a `cmd:` target's trace, so that each model call appears where the command made it.

    One call can have two spans: one from checkrein's proxy, and one from the command's own instrumentation. The proxy's
    span is moved under the command's span. The proxy cannot do that itself, because it does not know that span's id.
    """
    moved = [
        row
        for row, parent, _ in nodes
        if row["sender"] == names.RECORDER
        and row.get("duplicate_reports")
        and parent is not None
        and names.PROGRAM in by_id[row["parent_id"]].attributes
    ]
    for row in moved:
        row["parent_id"] = row["duplicate_reports"][0]
    return build_tree([node.row for node in nodes]) if moved else nodes


def _hide_duplicates(spans: list[TraceSpan]) -> None:
    """Set `is_hidden` on other instrumentations' spans of the model calls that checkrein also recorded.

    Model spans nested in a hidden span are hidden too, unless they are real calls. Each span's `depth` is then
    recomputed without the hidden spans.
    """
    recorded = (span for span in spans if span.facts["sender"] == names.RECORDER)
    if not (duplicates := {report.span_id for span in recorded for report in span.duplicate_reports}):
        return
    for span in spans:
        parent = None if span.parent is None else spans[span.parent]
        is_inside = parent is not None and parent.is_hidden and span.kind == parent.kind and not span.call
        span.is_hidden = is_inside or span.span.span_id in duplicates
        span.depth = parent.depth + (not parent.is_hidden) if parent else 0


def _match_requests(calls: list[TraceSpan]) -> None:
    """Set `request` on each tool span in `calls` to the tool call in a model's reply that asked for it.

    Some instrumentations record a tool span without the call's id or arguments, and `request` supplies them. If no tool
    span lacks them, nothing is set.
    """
    tools = (span for span in calls if span.call == "tool" and not _is_ours(span))
    if all(span.tool_call_id and isinstance(span.arguments, dict) for span in tools):
        return
    asked: dict[str, deque[ToolCall]] = defaultdict(lambda: deque(maxlen=_MAX_OPEN_REQUESTS))
    for span in sorted(calls, key=lambda span: span.span.start_ns):
        if span.call == "model":
            for request in reversed(tool_calls(span.output_message or {})):
                asked[request.name].appendleft(request)  # the latest reply's requests first, in their order
        elif matching := [request for request in asked[span.name] if span.tool_call_id in (None, request.id)]:
            arguments = span.arguments
            span.request = next((r for r in matching if parse_or_keep(r.arguments) == arguments), matching[0])
            asked[span.name].remove(span.request)


def _is_ours(span: TraceSpan) -> bool:
    return bool(span.facts["sender"] == names.SCOPE)
