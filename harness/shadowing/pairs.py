"""A production task and its shadow, as figures. The text stays in their traces."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from ...tracing.trace import Trace, TraceSpan
from ..models.base import OUTAGES
from ..models.faults import recorded_fault

# Why a pair says nothing of the candidate. None of them is a failure.
LeftOut = Literal[
    "unrecorded_write", "needs_deps", "needs_loop", "outage", "no_input", "lost", "not_asked", "shadow_fault", "refused"
]


@dataclass(frozen=True)
class PairSide:
    trace_id: str | None  # None for a shadow that hung before it left one
    status: str
    latency_ms: float | None = None
    cost_usd: float | None = None  # None if a call has no price
    cost_notes: list[Literal["unpriced", "inexact", "estimated", "simulated"]] = field(default_factory=list)
    tools: list[str] = field(default_factory=list)  # that it called, in order
    error_type: str | None = None
    scores: dict[str, float | None] = field(default_factory=dict)
    settings: dict[str, list[str]] = field(default_factory=dict)  # the models and parameters that its calls had

    @classmethod
    def of(cls, trace: Trace, only_calls: bool, borrowed: Sequence[TraceSpan] = ()) -> "PairSide":
        """A shadow is charged the time and the cost of the production calls whose results it `borrowed`.

        An Agent's time is `only_calls`, since production keeps a journal and its shadow does not.
        """
        roots = [span for span in trace.spans if span.span.parent_id is None] or [trace.top]  # a resume adds one
        cost, own_error = None if trace.unpriced_calls else trace.priced_usd, trace.top.facts.get("error_type")
        last_call = max(trace.model_calls, key=lambda span: span.span.start_ns, default=None)  # it names an outage
        if own_error and last_call and last_call.error:
            named = last_call.facts.get("error_type")
            own_error = recorded_fault(named, last_call.error) or named or own_error
        applies: dict[Any, bool] = {
            "unpriced": trace.unpriced_calls > 0,
            "inexact": trace.inexact_calls > 0,
            "estimated": any(span.usage and span.usage.estimated for span in trace.model_calls),
            "simulated": any(span.cost_source == "simulated" for span in trace.model_calls),
        }
        return cls(
            trace.trace_id,
            trace.status,
            _busy_ms(trace.model_calls + trace.tool_calls if only_calls else roots) + _busy_ms(borrowed),
            None if cost is None else cost + sum(span.cost_usd or 0 for span in borrowed),
            [note for note in applies if applies[note]],
            [span.name for span in trace.tool_calls],
            own_error,
        )

    @property
    def had_outage(self) -> bool:
        return self.error_type in OUTAGES


@dataclass(frozen=True)
class ShadowPair:
    trace_id: str  # production's
    baseline: PairSide | None = None
    candidate: PairSide | None = None
    left_out: LeftOut | None = None
    held_tools: list[str] = field(default_factory=list)  # that the candidate asked for, and that did not run
    same_calls: bool | None = None  # both called the same tools with the same arguments
    spent_usd: float | None = None  # really, by the shadow and by any judge of the pair
    graded_by: list[str] = field(default_factory=list)
    unit: str = ""  # stands for the user, else the conversation, else the task; the log fills it in
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)  # a score's lowest and highest, if declared
    refusal: str | None = None  # a mistake in the set-up, with which the controller ends the rollout

    @property
    def sides(self) -> tuple[PairSide, PairSide] | None:
        """Only where the two can be compared."""
        return (self.baseline, self.candidate) if self.baseline and self.candidate and not self.left_out else None


def _busy_ms(spans: Iterable[TraceSpan]) -> float:
    """Spans that ran side by side count once."""
    total = covered = 0
    for start, end in sorted((each.span.start_ns, each.span.end_ns) for each in spans):
        total += max(end - max(start, covered), 0)
        covered = max(covered, end)
    return total / 1e6
