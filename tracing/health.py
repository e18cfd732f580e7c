"""What the store says about many tasks at once: how they fared, over time, and how they failed."""

from dataclasses import dataclass, field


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
