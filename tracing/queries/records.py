"""The arguments and results of `Store`'s queries. This module imports no query engine."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, cast

from ...core.errors import CheckreinError
from ..scores import Score
from ..span import Span

KEYS = (
    "model",
    "provider",
    "day",
    "hour",
    "month",
    "user",
    "agent",
    "version",
    "tool",
    "trace",
    "conversation",
    "run",
    "case",
    "purpose",
    "env",
    "release",
    "source",
)
METADATA_KEY_PREFIX = "meta."
STATUSES = ("completed", "failed", "stopped", "suspended", "incomplete")

LABELS = ("agent", "version", "model", "purpose")
LABEL_LENGTH = 100
BUCKET_SECONDS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)
TOKEN_CLASSES = ("input", "cache_read", "cache_write", "output", "reasoning")
STORED_SPANS = "spans"  # a figure with no labels, which falls only when traces are deleted

ExportView = Literal["spans", "traces", "scores"]
FIRST_PAGE = (-1, "")


def check_key(key: str) -> None:
    """Raise CheckreinError unless `key` is one of `KEYS`, or `meta.NAME`."""
    if key not in KEYS and not key.startswith(METADATA_KEY_PREFIX):
        raise CheckreinError(f"{key!r} is not a key. The keys are: {', '.join(KEYS)} and {METADATA_KEY_PREFIX}NAME.")


def check_status(status: str | None) -> None:
    """Raise CheckreinError if `status` is given, and is not one of `STATUSES`."""
    if status and status not in STATUSES:
        raise CheckreinError(f"{status!r} is not a status. The statuses are: {', '.join(STATUSES)}.")


def parse_where(conditions: Iterable[str]) -> dict[str, list[str | None]]:
    """Parse conditions such as `user=u7` for `Filter.where`.

    A repeated key matches any of its values, and an empty value, as in `user=`, matches spans that have none.
    """
    where: dict[str, list[str | None]] = {}
    for condition in conditions:
        key, equals, value = condition.partition("=")
        if not equals:
            raise CheckreinError(f"The filter {condition!r} has no value. Write it as KEY=VALUE, such as user=u7.")
        where.setdefault(key.strip(), []).append(value or None)
    return where


@dataclass(frozen=True)
class ScoreBound:
    """A condition on a score, such as `resolved < 1`."""

    name: str
    operator: Literal["<", "<=", "=", "!=", ">=", ">"]
    value: float

    @classmethod
    def parse(cls, text: str) -> ScoreBound:
        """Parse text such as `resolved<1`. A bare name means a pass, that is `name>=1`."""
        name, *bound = (part.strip() for part in re.split("(<=|>=|!=|==?|<|>)", text, maxsplit=1))
        operator, number = bound or (">=", "1")
        if not name or not re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?", number):
            raise CheckreinError(f"{text!r} is not a bound on a score. Write it as 'resolved<1' or 'rating>=4'.")
        return cls(name, cast(Any, operator.replace("==", "=")), float(number))

    def __str__(self) -> str:
        return f"{self.name} {self.operator} {self.value:g}"


@dataclass(frozen=True)
class Filter:
    """Conditions that select traces. All of them must hold.

    In a cost report, the period and `where` select individual calls, and the other conditions select whole traces.

    Attributes:
        since_ns: The start of the period. A period with a start and no end ends now.
        until_ns: The end of the period, exclusive.
        where: Maps a key to the values that it may have, as in `{"user": ["u7"]}`. A key is one of `KEYS`, or
            `meta.NAME` for metadata. The value None matches a span that has no value for the key.
        run: The name of an evaluation run.
        status: One of `STATUSES`.
        scores: Conditions such as `resolved < 1`. Each is tested on the latest value of the trace's score.
        min_cost_usd: Only traces that cost at least this many dollars match.
        text: Text to find in messages, tool calls or errors, ignoring case. If the text is a trace's id, that trace
            matches too.
        time_zone: The time zone for the keys day, hour and month.
        failure: The name of a group of failures from `Store.failures`, such as "LookupError in get_order". Only traces
            with such a failure match.
        all_traces: Whether to include traces that are not tasks, such as health checks. Without it, a list of traces
            also leaves out those of judges and simulated users, unless the filter selects by purpose, trace id, model,
            provider or cost source.
        trace_ids: If given, only the traces with these ids match. They must be full ids, not prefixes.
    """

    since_ns: int | None = None
    until_ns: int | None = None
    where: dict[str, list[str | None]] = field(default_factory=dict)
    run: str | None = None
    status: str | None = None
    scores: list[ScoreBound] = field(default_factory=list)
    min_cost_usd: float | None = None
    text: str | None = None
    time_zone: str = "UTC"
    failure: str | None = None
    all_traces: bool = False
    trace_ids: list[str] | None = None


@dataclass(frozen=True)
class TraceQuery:
    """A request for one page of results. The order "dearest" puts the most expensive first."""

    filter: Filter = field(default_factory=Filter)
    order: Literal["newest", "oldest", "slowest", "dearest"] = "newest"
    limit: int = 50
    offset: int = 0


@dataclass(frozen=True)
class Spend:
    """Token counts and costs, summed over calls.

    Attributes:
        cost_usd: The cost of the priced calls, or None if no call is priced.
        estimated_calls: Calls whose tokens were counted locally, because the provider gave no usage.
        failed_calls: Calls that failed and reported no usage, and so add nothing.
        cache_savings_usd: The amount that the provider's prompt caching saved.
        sources: Where the costs came from: billed, user, recorded, list, simulated or inexact.
        inexact_calls: Calls whose share of `cost_usd` is only approximate.
    """

    traces: int = 0
    llm_calls: int = 0
    tool_calls: int = 0
    input_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    output_tokens: int | None = None
    reasoning_tokens: int | None = None
    cost_usd: float | None = None
    unpriced_calls: int = 0
    estimated_calls: int = 0
    failed_calls: int = 0
    cache_savings_usd: float | None = None
    sources: list[str] = field(default_factory=list)
    inexact_calls: int = 0


@dataclass(frozen=True, kw_only=True)
class TraceSummary(Spend):
    """A trace as one row of a list of traces.

    The tokens and costs leave out the calls of any simulated user or judge that ran within the trace.

    `input`, `output` and `error` are cut to their first 300 characters. `input` holds only what the user wrote, if that
    can be found in the trace's input. `error` leaves out any traceback.
    """

    trace_id: str
    name: str
    start_ns: int
    duration_ms: float
    status: str
    spans: int
    agent: str | None
    version: str | None
    user: str | None
    conversation: str | None
    env: str | None
    purpose: str
    run: str | None
    case: str | None
    metadata: dict[str, Any]
    input: str | None
    output: str | None
    error: str | None
    scores: dict[str, float]
    release: str | None = None


@dataclass(frozen=True)
class TracePage:
    """One page of a list of traces.

    `total` counts the matching traces on all pages, and `failed` counts how many of those failed.
    """

    traces: list[TraceSummary]
    total: int
    failed: int


@dataclass(frozen=True, kw_only=True)
class ConversationSummary(Spend):
    """One row of a list of conversations, with totals over all of the conversation's turns."""

    conversation: str
    start_ns: int
    last_ns: int  # the start time of its latest trace
    duration_ms: float  # the sum over its traces, without the pauses between them
    failed_traces: int
    user: str | None
    agent: str | None
    last_trace_id: str


@dataclass(frozen=True)
class ConversationPage:
    """One page of a list of conversations. `total` counts the matching conversations on all pages."""

    conversations: list[ConversationSummary]
    total: int


@dataclass(frozen=True)
class CostQuery:
    """A request for a cost report.

    Attributes:
        by: The keys to group by.
        per_task: Whether to fill in the report's `per_task`, which takes another pass over the spans.
        success: The condition on a score that makes a task successful. By default, a task is successful if its status
            is "completed".
        what_if: The name of another model. The report then also says what the same tokens would cost with that model.
    """

    by: list[str] = field(default_factory=list)
    filter: Filter = field(default_factory=Filter)
    per_task: bool = False
    success: ScoreBound | None = None
    what_if: str | None = None


@dataclass(frozen=True, kw_only=True)
class CostGroup(Spend):
    """One row of a cost report: the tokens and cost of one group of calls, such as one model's."""

    key: str | list[str | None] | None  # a list when grouped by several keys; None for calls with no value
    what_if_usd: float | None = None


@dataclass(frozen=True)
class UnpricedModel:
    """A model with calls whose cost is unknown, because the model has no price or the calls reported no usage."""

    model: str | None
    calls: int
    calls_without_usage: int  # a price would not give these a cost
    price_lines: str | None = None  # a template for checkrein.toml, if a price would help


@dataclass(frozen=True)
class InexactCalls:
    """A group of calls to one model whose costs are all inexact, and for the same `reasons`."""

    model: str | None
    calls: int
    reasons: list[str]  # unread attributes, failed checks, and missing rates or counts
    cost_usd: float | None  # an approximation, or None if the calls are also unpriced


@dataclass(frozen=True)
class TaskCost:
    """The cost of one task."""

    trace_id: str
    agent: str | None
    status: str
    llm_calls: int
    cost_usd: float
    unpriced_calls: int
    estimated_calls: int
    simulated: bool
    inexact_calls: int = 0


@dataclass(frozen=True)
class PerTask:
    """Statistics of the cost per task, over the tasks in which every call has a price.

    Calls by a judge or a simulated user are excluded.

    Attributes:
        unpriced_tasks: Tasks that were left out because they have an unpriced call.
        decided_tasks: How many of `tasks` are known to have succeeded or failed. If the query sets `success`, these are
            the tasks that have that score. Otherwise they are the tasks that have ended.
        per_success_usd: The total cost of the `decided_tasks`, including those that failed, divided by `successes`.
        dearest: The most expensive tasks.
        inexact_tasks: How many of `tasks` have an inexact call.
    """

    tasks: int
    unpriced_tasks: int
    mean_usd: float | None
    median_usd: float | None
    p95_usd: float | None
    decided_tasks: int
    successes: int
    per_success_usd: float | None
    dearest: list[TaskCost]
    inexact_tasks: int = 0


@dataclass(frozen=True)
class WhatIf:
    """What a report's calls would have cost with another model, assuming the same token counts and tool calls."""

    model: str
    cost_usd: float | None
    calls_without_usage: int  # these are not in `cost_usd`
    note: str = (
        "This only prices the same tokens at that model's rates. "
        "Another model would count tokens, use the cache and answer differently."
    )
    inexact_calls: int = 0  # calls whose cost is inexact at that model's rates


@dataclass(frozen=True)
class Saving:
    """The money saved by one way of avoiding model calls: the response cache, routing, or a cascade.

    A route sends a call to another model. A cascade tries a cheap model first, and checks its reply.

    Attributes:
        calls: Calls that the cache answered, that a route sent to another model, or that went to the cheap model.
        saved_usd: The saving on the priced calls, or None if none is priced. It is negative for a net loss.
        unpriced_calls: Calls that have no price, or that replaced a call with no price.
        rejected_calls: A cascade's cheap replies that failed the check. Their whole cost counts as a loss.
    """

    way: Literal["cache", "routing", "cascade"]
    calls: int
    saved_usd: float | None
    unpriced_calls: int
    rejected_calls: int
    inexact_calls: int = 0


@dataclass(frozen=True)
class CostReport:
    """The result of `Store.cost`.

    Attributes:
        apart: In a report on an evaluation run, the tokens and costs of the run's judge and simulated user. `total`
            does not include them.
        truncated_spans: The number of spans whose sender dropped attributes, events or links. Their token counts may be
            missing.
        outdated_spans: The number of spans in the whole store that an earlier version of the dialects parsed. Their
            costs may change when they are parsed again.
    """

    total: Spend
    groups: list[CostGroup]
    apart: list[CostGroup]
    unpriced: list[UnpricedModel]
    truncated_spans: int = 0
    per_task: PerTask | None = None
    what_if: WhatIf | None = None
    savings: list[Saving] = field(default_factory=list)
    inexact: list[InexactCalls] = field(default_factory=list)
    outdated_spans: int = 0


@dataclass(frozen=True)
class ScoreMean:
    """The mean of a score over some tasks.

    Attributes:
        mean: The mean of each task's latest value.
        tasks: The number of tasks that have the score.
        pass_fail: Whether the score has only ever been 0 or 1, and has no other declared range.
    """

    mean: float
    tasks: int
    pass_fail: bool


@dataclass(frozen=True)
class TaskStats:
    """Statistics of a set of tasks. The cost excludes calls by a judge or a simulated user.

    Attributes:
        finished: Tasks that are neither suspended nor running. Only these have an outcome and a latency.
        cost_usd: The cost of the priced calls.
        per_task_usd: The mean cost of the tasks whose whole cost is known.
        scores: The mean of each score, with the most common score first.
    """

    tasks: int = 0
    finished: int = 0
    failed: int = 0
    stopped: int = 0
    p50_ms: float | None = None
    p95_ms: float | None = None
    cost_usd: float | None = None
    per_task_usd: float | None = None
    unpriced_calls: int = 0
    estimated: bool = False
    simulated: bool = False
    inexact: bool = False
    scores: dict[str, ScoreMean] = field(default_factory=dict)

    @property
    def failure_rate(self) -> float | None:
        return self.failed / self.finished if self.finished else None


@dataclass(frozen=True)
class TimeSlot:
    """One interval of a timeline.

    `now` has the statistics of the tasks that began in the interval. `before` has those of the corresponding interval
    in the previous period, for comparison.
    """

    start_ns: int
    end_ns: int
    now: TaskStats
    before: TaskStats


@dataclass(frozen=True)
class VersionChange:
    """The time when a prompt version served its first task, or began to serve all traffic, as after a rollback."""

    time_ns: int
    version: str
    first_task: bool  # False for a takeover, as on a promotion or a rollback


@dataclass(frozen=True)
class Health:
    """Statistics of the tasks that began in a period.

    `before` covers the previous period of the same length. It is None unless the filter has `since_ns`.
    """

    now: TaskStats
    before: TaskStats | None
    slots: list[TimeSlot]
    changes: list[VersionChange]
    outdated_spans: int = 0  # as in `CostReport`


@dataclass(frozen=True)
class FailureGroup:
    """Spans that failed in the same way at the same step. An error counts once, in the span where it began.

    Attributes:
        failure: The group's name, for `Filter.failure`.
        kind: The kind of error, such as the exception's type.
        step: The tool's name, or else the span's.
        call: "model", "tool", or None for any other span.
        fatal_traces: How many of `traces` did not recover, and ended with the status "failed" or "stopped".
        last_ns: The start time of the latest span. `message`, `trace_id` and `span_id` are also from that span.
    """

    failure: str
    kind: str
    step: str
    call: str | None
    spans: int
    traces: int
    fatal_traces: int
    last_ns: int
    message: str | None
    trace_id: str
    span_id: str


@dataclass(frozen=True)
class FailurePage:
    """One page of failure groups, most frequent first. `total` counts the groups on all pages."""

    groups: list[FailureGroup]
    total: int


@dataclass(frozen=True)
class DailySum:
    """One day's contribution to a metric of /metrics, for one combination of labels.

    An unknown amount, such as an unpriced model's cost, has no `DailySum`.

    Attributes:
        figure: What is summed, such as "task", "cost" or "input_tokens".
        day: Days since 1970, in UTC.
        labels: The values of `LABELS`. A missing value is an empty string.
        detail: A status, the index of a duration bucket, or an empty string.
    """

    figure: str
    day: int
    labels: tuple[str, ...]
    detail: str
    value: float


@dataclass
class ExportPage:
    """One page of an export: a batch of whole traces that fit in memory together."""

    trace_ids: list[str]
    conversations: list[str]  # the conversations whose scores are exported with this page
    last_start_ns: int

    @property
    def end(self) -> tuple[int, str]:
        """The cursor for fetching the next page: the start time and the id of this page's last trace."""
        return self.last_start_ns, self.trace_ids[-1]


@dataclass(frozen=True)
class ExportContent:
    """The spans and scores of one batch of exported traces (an `ExportPage`).

    In the spans, each image or other media item is only a reference to its digest. `Store.media` returns its data.
    """

    spans: list[Span]
    scores: list[Score]


@dataclass(frozen=True)
class PruneRequest:
    """Conditions that select whole traces to prune. All that are given must hold.

    Attributes:
        before_ns: The trace's last span ended before this time.
        trace_ids: The trace has one of these ids, which may be prefixes.
        users: One of the trace's spans names one of these users.
        content_only: Whether to delete only the message content, and keep the traces.
    """

    before_ns: int | None = None
    trace_ids: list[str] = field(default_factory=list)
    users: list[str] = field(default_factory=list)
    content_only: bool = False

    def __post_init__(self) -> None:
        if self.before_ns is None and not self.trace_ids and not self.users:
            raise CheckreinError("Say what to prune: give --before, --trace or --user.")

    @property
    def is_by_age_alone(self) -> bool:
        return not (self.users or self.trace_ids)


@dataclass(frozen=True)
class PruneResult:
    """What a prune deleted, or would delete."""

    trace_ids: list[str]
    spans: int
    scores: int  # with `content_only`, the scores that lose a comment
    runs: list[str]  # the evaluation runs to which any of the traces belong


@dataclass(frozen=True)
class TaskOutcome:
    """How a task ended, and its duration, cost and scores.

    Attributes:
        status: The task's status. It is "incomplete" if spans of the task's steps are stored, but the task's own span
            is not yet.
        seconds: The working time, without any wait between a suspension and a resume.
        cost_usd: The cost of the calls that have a price. Calls by a judge or a simulated user are left out.
        scores: The latest value of each score, including the scores of the task's conversation.
        error_type: The error type of the span that represents the whole task.
    """

    trace_id: str
    status: str
    seconds: float
    cost_usd: float | None
    unpriced_calls: int = 0
    scores: dict[str, float] = field(default_factory=dict)
    error_type: str | None = None
    inexact_calls: int = 0
