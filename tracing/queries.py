"""What can be asked of the store, and what it answers."""

from dataclasses import dataclass, field
from typing import Any, Literal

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


@dataclass(frozen=True)
class ScoreBound:
    name: str
    operator: Literal["<", "<=", "=", "!=", ">=", ">"]
    value: float


@dataclass(frozen=True)
class Filter:
    """Every part must hold. In a cost report the time and `where` pick calls, and the rest pick whole traces."""

    since_ns: int | None = None
    until_ns: int | None = None
    where: dict[str, list[str | None]] = field(default_factory=dict)  # a key, and the values that it may have
    run: str | None = None
    status: str | None = None
    scores: list[ScoreBound] = field(default_factory=list)
    min_cost_usd: float | None = None
    text: str | None = None
    time_zone: str = "UTC"  # of the keys day, hour and month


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
    sources: list[str] = field(default_factory=list)  # of the prices: billed, user, recorded, list, simulated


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


@dataclass(frozen=True)
class CostQuery:
    by: list[str] = field(default_factory=list)
    filter: Filter = field(default_factory=Filter)


@dataclass(frozen=True, kw_only=True)
class CostGroup(Spend):
    key: str | list[str | None] | None  # a list when grouped by several keys; None where calls have no value


@dataclass(frozen=True)
class UnpricedModel:
    model: str | None
    calls: int
    calls_without_usage: int  # no price can help these


@dataclass(frozen=True)
class CostReport:
    total: Spend
    groups: list[CostGroup]
    apart: list[CostGroup]  # of a run: its judge and its simulated user, by purpose, which `total` leaves out
    unpriced: list[UnpricedModel]
