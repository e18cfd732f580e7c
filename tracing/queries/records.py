"""What can be asked of the store, and what it answers."""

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
    "source",
)
METADATA_KEY_PREFIX = "meta."
STATUSES = ("completed", "failed", "stopped", "suspended", "incomplete")


def parse_where(conditions: Iterable[str]) -> dict[str, list[str | None]]:
    """From texts such as `user=u7`. A key that comes again means any of its values, and `user=` means none."""
    where: dict[str, list[str | None]] = {}
    for condition in conditions:
        key, equals, value = condition.partition("=")
        if not equals:
            raise CheckreinError(f"The filter {condition!r} has no value. Write it as KEY=VALUE, such as user=u7.")
        where.setdefault(key.strip(), []).append(value or None)
    return where


@dataclass(frozen=True)
class ScoreBound:
    name: str
    operator: Literal["<", "<=", "=", "!=", ">=", ">"]
    value: float

    @classmethod
    def parse(cls, text: str) -> ScoreBound:
        """From text such as `resolved<1`. A bare name means a pass: at least 1."""
        name, *bound = (part.strip() for part in re.split("(<=|>=|!=|==?|<|>)", text, maxsplit=1))
        operator, number = bound or (">=", "1")
        if not name or not re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?", number):
            raise CheckreinError(f"{text!r} is not a bound on a score. Write it as 'resolved<1' or 'rating>=4'.")
        return cls(name, cast(Any, operator.replace("==", "=")), float(number))

    def __str__(self) -> str:
        return f"{self.name} {self.operator} {self.value:g}"


@dataclass(frozen=True)
class Filter:
    """Every part must hold. In a cost report the time and `where` pick calls, and the rest pick whole traces.

    A period that has a start and no end ends now.
    """

    since_ns: int | None = None
    until_ns: int | None = None
    where: dict[str, list[str | None]] = field(default_factory=dict)  # a key, and the values that it may have
    run: str | None = None
    status: str | None = None
    scores: list[ScoreBound] = field(default_factory=list)
    min_cost_usd: float | None = None
    text: str | None = None
    time_zone: str = "UTC"  # of the keys day, hour and month
    failure: str | None = None  # a group of `Store.failures`, such as "LookupError in get_order"
    all_traces: bool = False  # also those that are no task, such as a health check's


@dataclass(frozen=True)
class TraceQuery:
    filter: Filter = field(default_factory=Filter)
    order: Literal["newest", "oldest", "slowest", "dearest"] = "newest"
    limit: int = 50
    offset: int = 0


@dataclass(frozen=True)
class Spend:
    """Sums over calls. `cost_usd` covers the priced ones, and is None when none is."""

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
    estimated_calls: int = 0  # their tokens were counted by us, not by the provider
    failed_calls: int = 0  # they ended in an error and reported no usage, so they add nothing
    cache_savings_usd: float | None = None
    sources: list[str] = field(default_factory=list)  # of the prices: billed, user, recorded, list, simulated, inexact
    inexact_calls: int = 0  # `cost_usd` has only the nearest figure for them


@dataclass(frozen=True, kw_only=True)
class TraceSummary(Spend):
    """A trace in one row. Its spend leaves out a simulated user or a judge that worked within it."""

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
    input: str | None  # the start of it
    output: str | None
    error: str | None
    scores: dict[str, float]


@dataclass(frozen=True)
class TracePage:
    traces: list[TraceSummary]
    total: int  # that match, on all pages
    failed: int  # of those


@dataclass(frozen=True, kw_only=True)
class ConversationSummary(Spend):
    """The matching traces of one conversation, in one row."""

    conversation: str
    start_ns: int
    last_ns: int  # when its latest trace began
    duration_ms: float  # of its traces, without the pauses between them
    failed_traces: int
    user: str | None
    agent: str | None
    last_trace_id: str


@dataclass(frozen=True)
class ConversationPage:
    conversations: list[ConversationSummary]
    total: int


@dataclass(frozen=True)
class CostQuery:
    by: list[str] = field(default_factory=list)
    filter: Filter = field(default_factory=Filter)
    per_task: bool = False  # also fill in the report's `per_task`, which takes another pass
    success: ScoreBound | None = None  # what makes a task a success; by default, that it completed
    what_if: str | None = None  # a model to price the same tokens on


@dataclass(frozen=True, kw_only=True)
class CostGroup(Spend):
    key: str | list[str | None] | None  # a list when grouped by several keys; None where calls have no value
    what_if_usd: float | None = None


@dataclass(frozen=True)
class UnpricedModel:
    model: str | None
    calls: int
    calls_without_usage: int  # no price can help these
    price_lines: str | None = None  # for checkrein.toml, where a price would help


@dataclass(frozen=True)
class InexactCalls:
    """A model's calls whose cost is in doubt for the same reasons."""

    model: str | None
    calls: int
    reasons: list[str]  # attributes that were not read, checks that failed, and missing rates or counts
    cost_usd: float | None  # the nearest figure; None for calls that are unpriced too


@dataclass(frozen=True)
class TaskCost:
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
    """Figures over the tasks whose whole cost is known. A judge's or a simulated user's calls are no part of it."""

    tasks: int
    unpriced_tasks: int  # left out, because they have an unpriced call
    mean_usd: float | None
    median_usd: float | None
    p95_usd: float | None
    decided_tasks: int  # those of `tasks` that have an outcome: the score, or a final status
    successes: int
    per_success_usd: float | None  # what the decided tasks cost, failures included, for each success
    dearest: list[TaskCost]
    inexact_tasks: int = 0  # those of `tasks` that have an inexact call


@dataclass(frozen=True)
class WhatIf:
    """The same tokens and tool calls, at another model's rates."""

    model: str
    cost_usd: float | None
    calls_without_usage: int  # left out
    note: str = (
        "This only prices the same tokens at that model's rates. "
        "Another model would count tokens, use the cache and answer differently."
    )
    inexact_calls: int = 0  # at that model's rates


@dataclass(frozen=True)
class Saving:
    """What one way of spending less came to. `saved_usd` covers the priced calls, and is None when none is."""

    way: Literal["cache", "routing", "cascade"]
    calls: int  # that the cache answered, that a route sent elsewhere, or that went to the cheap model
    saved_usd: float | None  # below 0 where it cost more than it saved
    unpriced_calls: int  # they, or the calls that they stood in for, have no price
    rejected_calls: int  # a cascade's cheap replies that failed the check, whose whole cost counts against it
    inexact_calls: int = 0


@dataclass(frozen=True)
class CostReport:
    total: Spend
    groups: list[CostGroup]
    apart: list[CostGroup]  # of a run: its judge and its simulated user, by purpose, which `total` leaves out
    unpriced: list[UnpricedModel]
    truncated_spans: int = 0  # their sender dropped attributes, events or links, perhaps the usage too
    per_task: PerTask | None = None
    what_if: WhatIf | None = None
    savings: list[Saving] = field(default_factory=list)
    inexact: list[InexactCalls] = field(default_factory=list)
    outdated_spans: int = 0  # in the whole store: those that an earlier version read, and that are not remapped yet


# JOINED: What the store says about many tasks at once: how they fared, over time, and how they failed.


@dataclass(frozen=True)
class ScoreMean:
    mean: float  # of each task's latest value
    tasks: int  # that have the score
    pass_fail: bool  # it has only ever been 0 or 1, and has no other declared range


@dataclass(frozen=True)
class TaskStats:
    """Some tasks in a few numbers. A judge's or a simulated user's calls are no part of the cost."""

    tasks: int = 0
    finished: int = 0  # neither suspended nor still running: the rest have no outcome and no latency
    failed: int = 0
    stopped: int = 0
    p50_ms: float | None = None
    p95_ms: float | None = None
    cost_usd: float | None = None  # of the priced calls
    per_task_usd: float | None = None  # over the tasks whose whole cost is known
    unpriced_calls: int = 0
    estimated: bool = False
    simulated: bool = False
    inexact: bool = False
    scores: dict[str, ScoreMean] = field(default_factory=dict)  # the commonest first

    @property
    def failure_rate(self) -> float | None:
        return self.failed / self.finished if self.finished else None


@dataclass(frozen=True)
class TimeSlot:
    start_ns: int
    end_ns: int
    now: TaskStats
    before: TaskStats  # the same stretch of the period before


@dataclass(frozen=True)
class VersionChange:
    time_ns: int
    version: str
    first_task: bool  # or else it took over all the traffic, as on a promotion or a rollback


@dataclass(frozen=True)
class Health:
    """The tasks that began in a period. Only a filter with `since_ns` has a period before, of the same length."""

    now: TaskStats
    before: TaskStats | None
    slots: list[TimeSlot]
    changes: list[VersionChange]
    outdated_spans: int = 0  # as in the cost report


@dataclass(frozen=True)
class FailureGroup:
    """Spans that failed in one way at one step. An error that a parent only passed on counts once, where it began."""

    failure: str  # for `Filter.failure`
    kind: str  # such as the exception's type
    step: str  # the tool's name, or else the span's
    call: str | None  # "model", "tool", or None for any other span
    spans: int
    traces: int
    fatal_traces: int  # that did not recover: they failed or were stopped
    last_ns: int  # the rest is of the latest span
    message: str | None
    trace_id: str
    span_id: str


@dataclass(frozen=True)
class FailurePage:
    groups: list[FailureGroup]  # the most frequent first
    total: int


# JOINED: Sums over the whole store, in the shape that counters need.


LABELS = ("agent", "version", "model", "purpose")
LABEL_LENGTH = 100
BUCKET_SECONDS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)
TOKEN_CLASSES = ("input", "cache_read", "cache_write", "output", "reasoning")
STORED_SPANS = "spans"  # a figure with no labels, which falls only when traces are deleted


@dataclass(frozen=True)
class DailySum:
    """A part of one figure of one day. What is unknown, such as an unpriced model's cost, has no tally."""

    figure: str
    day: int  # since 1970, in UTC
    labels: tuple[str, ...]  # the values of LABELS, empty where there is none
    detail: str  # a status, or the number of a bucket of durations
    value: float


# JOINED: What an export asks the store for.


ExportView = Literal["spans", "traces", "scores"]
FIRST_PAGE = (-1, "")


@dataclass
class ExportPage:
    """Whole traces that fit in memory together, with references in place of their media."""

    trace_ids: list[str]
    conversations: list[str]  # whose scores go with this page
    last_start_ns: int

    @property
    def end(self) -> tuple[int, str]:
        return self.last_start_ns, self.trace_ids[-1]


@dataclass(frozen=True)
class ExportContent:
    spans: list[Span]
    scores: list[Score]


# JOINED: What to delete, and what was deleted.


@dataclass(frozen=True)
class PruneRequest:
    """Whole traces, for which every part that is given holds."""

    before_ns: int | None = None  # their last span ended before this
    trace_ids: list[str] = field(default_factory=list)  # or the first digits of each
    users: list[str] = field(default_factory=list)  # of any of their spans
    content_only: bool = False

    def __post_init__(self) -> None:
        if self.before_ns is None and not self.trace_ids and not self.users:
            raise CheckreinError("Say what to prune: give --before, --trace or --user.")

    @property
    def is_by_age_alone(self) -> bool:
        return not (self.users or self.trace_ids)


@dataclass(frozen=True)
class PruneResult:
    trace_ids: list[str]
    spans: int
    scores: int  # with `content_only`, those that lose a comment
    runs: list[str]  # that some of the traces belong to


@dataclass(frozen=True)
class TaskOutcome:
    trace_id: str
    status: str  # "incomplete" while only its steps have arrived
    seconds: float  # of its own work, without the wait between a suspension and a resume
    cost_usd: float | None  # of the priced calls, without a judge's
    unpriced_calls: int = 0
    scores: dict[str, float] = field(default_factory=dict)  # the latest of each name, its conversation's too
    error_type: str | None = None  # of its top span
    inexact_calls: int = 0
