"""What a comparison finds out about one score, or about cost or latency."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from ..statistics.decisions import Verdict

MIN_CASES = 10  # for a verdict from any method but the exact one

Kind = Literal["score", "cost", "latency"]
Method = Literal["mcnemar", "paired_t", "ratio_of_totals", "geometric_ratio"]
GateReason = Literal[
    "not_worse", "within_margin", "worse", "no_pairs", "missing", "fragile", "rare_failures", "margin_open"
]


@dataclass(frozen=True)
class Metric:
    """Cost is in dollars a trial, and latency is a geometric mean in milliseconds. None is unknown."""

    name: str
    baseline: float | None
    candidate: float | None
    difference: float | None  # candidate - baseline, or by `scale`, candidate / baseline
    low: float | None  # of the 95% interval, which is not adjusted for other comparisons
    high: float | None
    p_value: float | None
    adjusted_p_value: float | None  # by Holm's method; the verdict reads this one
    verdict: Verdict
    fragile: bool  # the missing scores could change the verdict
    kind: Kind
    scale: Literal["difference", "ratio"]
    lower_is_better: bool
    pass_fail: bool
    limits: tuple[float, float] | None
    method: Method
    cases: int
    missing_baseline: int  # trials; a case that the run lacks counts as one
    missing_candidate: int


@dataclass(frozen=True)
class Plan:
    """What would settle an open question, with a chance of 80%."""

    cases: int
    effect: float  # the margin, or else the change that `cases` would find
    detectable: float | None  # the smallest change that today's cases would find


@dataclass(frozen=True)
class Gate:
    reason: GateReason

    @property
    def outcome(self) -> Literal["pass", "fail", "undecided"]:
        if self.reason in ("not_worse", "within_margin"):
            return "pass"
        return "fail" if self.reason == "worse" else "undecided"
