"""How a task went."""

from dataclasses import dataclass, field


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
