"""The models of the read API's responses about traces, scores and cost."""

from typing import Any, Self

from pydantic import Field

from ...tracing.cost.rates import INEXACT, SIMULATED
from ...tracing.queries.records import STATUSES, CostGroup, Spend, TraceSummary
from ...tracing.scores import Score
from ...tracing.traces.trace import TraceSpan
from ..readings import span_content
from .fields import NextCursor, Notes, PricedModel, ResponseModel, Time, cost_fields, utc_time


class TokenCounts(ResponseModel):
    """Tokens of model calls. A count is null if no call reported it."""

    input_tokens: int | None = Field(description="Includes the tokens that were read from or written to the cache.")
    cache_read_tokens: int | None
    cache_write_tokens: int | None
    output_tokens: int | None = Field(description="Includes the reasoning tokens.")
    reasoning_tokens: int | None


class CallTotals(PricedModel, TokenCounts):
    """The tokens and the cost of some calls."""

    llm_calls: int
    tool_calls: int

    @classmethod
    def of_spend(cls, spend: Spend, /, **given: Any) -> Self:
        applies = {
            INEXACT: spend.inexact_calls,
            "estimated": spend.estimated_calls,
            SIMULATED: SIMULATED in spend.sources,
        }
        caveats = [caveat for caveat in applies if applies[caveat]]
        return cls.build(spend, **cost_fields(spend.cost_usd, spend.unpriced_calls, caveats), **given)


class TraceItem(CallTotals):
    """One task. Its tokens and cost leave out any judge or simulated user that ran within it."""

    trace_id: str
    name: str
    start_time: Time
    duration_ms: float
    status: str = Field(json_schema_extra={"enum": list(STATUSES)})
    error: str | None = Field(description="In a list of traces, only the start of the message.")
    span_count: int
    agent: str | None
    version: str | None
    release: str | None
    user: str | None
    conversation: str | None
    env: str | None
    purpose: str = Field(description="Why the trace was made, such as production or eval.")
    run: str | None
    case: str | None
    metadata: dict[str, Any]
    scores: dict[str, float] = Field(description="The latest value of each score of the trace or its conversation.")
    input_preview: str | None
    output_preview: str | None

    @classmethod
    def of(cls, trace: TraceSummary, **given: Any) -> Self:
        previews = {"input_preview": trace.input, "output_preview": trace.output}
        return cls.of_spend(trace, start_time=utc_time(trace.start_ns), span_count=trace.spans, **previews, **given)


class TraceList(ResponseModel):
    traces: list[TraceItem]
    next_cursor: NextCursor


class SpanEventItem(ResponseModel):
    name: str
    time: Time | None
    attributes: dict[str, Any]

    @classmethod
    def of(cls, event: dict[str, Any]) -> Self:
        time = utc_time(event["time_ns"]) if event["time_ns"] else None  # OTLP sends 0 for a time that is not set
        return cls(name=event["name"], time=time, attributes=event["attributes"])


class SpanItem(TokenCounts):
    """One span. If several spans report the same call, only one of them has `call`, the tokens and the cost."""

    span_id: str
    parent_id: str | None
    name: str
    kind: str = Field(description="Such as agent, llm or tool.")
    call: str | None = Field(description="Either model or tool. Null if the span does not count as a call.")
    step: int | None = Field(description="The step's number, from 1. Retries share a number.")
    purpose: str = Field(description="It differs from the trace's for a judge or a simulated user within the task.")
    start_time: Time
    duration_ms: float
    error: str | None
    provider: str | None
    model: str | None
    cost_usd: float | None
    cost_source: str | None = Field(description="Such as billed, list, inexact or unpriced.")
    input: Any = Field(description="A model's messages in OpenAI's format, a tool's arguments, or a search's query.")
    output: Any = Field(description="A model's reply, a tool's result, or a search's documents.")
    attributes: dict[str, Any] = Field(description="As the sender recorded them, after redaction.")
    events: list[SpanEventItem]

    @classmethod
    def of(cls, span: TraceSpan) -> Self:
        content, recorded = span_content(span, all_messages=True), span.span
        if "documents" in content:
            fields = ("id", "text", "score", "metadata")
            content["output"] = [{name: getattr(each, name) for name in fields} for each in content.pop("documents")]
        return cls.build(
            span,
            span_id=recorded.span_id,
            parent_id=recorded.parent_id,
            start_time=utc_time(recorded.start_ns),
            attributes=recorded.attributes,
            events=list(map(SpanEventItem.of, recorded.events)),
            **content,
            **{name: span.facts.get(name) for name in ("purpose", "provider", "model")},
            **{name: span.facts.get(name) if span.call else None for name in TokenCounts.model_fields},
        )


class TraceDetail(TraceItem):
    """One task with its whole input and output, and a page of its spans."""

    input: Any
    output: Any
    spans: list[SpanItem]
    next_cursor: NextCursor


class ScoreItem(ResponseModel):
    """One score of a trace or, if `trace_id` is null, of a whole conversation."""

    id: str
    name: str
    value: float
    range: list[float] | None = Field(description="The lowest and the highest possible value, if they were declared.")
    trace_id: str | None
    conversation: str | None
    source: str = Field(description="Such as application, person, scorer or judge.")
    comment: str | None
    time: Time

    @classmethod
    def of(cls, score: Score) -> Self:
        return cls.build(score, time=utc_time(score.time_ns))


class ScoreList(ResponseModel):
    scores: list[ScoreItem]
    next_cursor: NextCursor


class CostTotal(CallTotals):
    trace_count: int

    @classmethod
    def of(cls, spend: Spend) -> Self:
        return cls.of_spend(spend, trace_count=spend.traces)


class CostItem(CallTotals):
    """The calls that have the same value for each key."""

    key: dict[str, str | None] = Field(description="The value of each key. Null for the calls that have none.")
    trace_count: int

    @classmethod
    def of(cls, group: CostGroup, keys: list[str]) -> Self:
        return cls.of_spend(group, key=dict(zip(keys, key_values(group), strict=True)), trace_count=group.traces)


def key_values(group: CostGroup) -> list[str | None]:
    return group.key if isinstance(group.key, list) else [group.key]


class CostPerTask(ResponseModel):
    """The cost of a task, over the tasks in which every call has a price."""

    tasks: int
    unpriced_tasks: int = Field(description="The tasks that were left out.")
    mean_usd: float | None
    median_usd: float | None
    p95_usd: float | None
    per_success_usd: float | None = Field(description="What successes and failures cost, divided by the successes.")


class ModelWithoutPrice(ResponseModel):
    model: str | None
    calls: int


class CostBreakdown(ResponseModel):
    """The cost of all the selected calls, and a page of their groups."""

    total: CostTotal
    not_in_total: list[CostItem] = Field(description="With `run`, its judge and its simulated user, by purpose.")
    per_task: CostPerTask | None
    unpriced_models: list[ModelWithoutPrice]
    notes: Notes
    groups: list[CostItem]
    next_cursor: NextCursor
