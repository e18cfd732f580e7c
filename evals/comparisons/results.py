"""What a comparison finds out about one score, or about cost or latency."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, get_args

from ...core.display import dollars, duration
from ..reports.figures import cost_text, score_text
from ..runs.run import Run
from ..runs.trial import Trial
from .fairness import is_scored_alike
from .pairing import LeftOut

if TYPE_CHECKING:
    from ..statistics.estimates import Verdict


MIN_CASES = 10  # for a verdict from any method but the exact one
MAX_MISSING = 0.05  # the share of results, above which a gate is undecided
LARGE_LOSS = 0.1  # of a score's range; a gate passes no greater loss that the cases leave open

Kind = Literal["score", "cost", "latency"]
Method = Literal["mcnemar", "paired_t", "ratio_of_totals", "geometric_ratio"]
Outcome = Literal["pass", "fail", "undecided"]
_Passing = Literal["not_worse", "within_margin", "within_limit"]
_Failing = Literal["worse", "past_limit"]
_Open = Literal["rare_failures", "margin_open", "limit_open", "loss_open"]
GateReason = Literal[_Passing, _Failing, _Open, "no_pairs", "missing", "fragile", "all_worst"]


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

    def to_dict(self) -> dict[str, Any]:
        """For scripts, a difference is always one: in the metric's own unit, and 0 for no change."""
        fields = {name: value for name, value in vars(self).items() if name != "scale"}
        for name, as_ratio in (("difference", "ratio"), ("low", "ratio_low"), ("high", "ratio_high")):
            ratio = fields[as_ratio] = fields[name] if self.scale == "ratio" else None
            if ratio is not None:
                fields[name] = None if self.baseline is None else (ratio - 1) * self.baseline
        return fields


@dataclass(frozen=True)
class SampleSizePlan:
    """What would settle an open question, with a chance of 80%."""

    cases: int
    effect: float  # the margin, or else the change that `cases` would find
    detectable: float | None  # the smallest change that today's cases would find


@dataclass(frozen=True)
class Slice:
    """The primary score on the cases with one value of a metadata key. It is exploratory, so it has no verdict."""

    key: str
    value: str
    cases: list[str]
    baseline: float
    candidate: float
    difference: float
    low: float | None  # of the 95% interval, which is not adjusted for the other slices
    high: float | None


@dataclass(frozen=True)
class CaseChange:
    """A case's mean primary score on each side, with the two trials that show its change best."""

    case: str
    baseline: float
    candidate: float
    difference: float
    flaky: bool
    baseline_trial: Trial
    candidate_trial: Trial


@dataclass(frozen=True, repr=False)
class ComparisonResult:
    baseline: Run
    candidate: Run
    metrics: list[Metric]  # the primary one first
    changes: list[CaseChange]  # the cases that got worse or better, the greatest loss first
    flaky_changes: list[CaseChange]  # in the same order
    slices: list[Slice]
    left_out: LeftOut
    missing_share: float
    margin: float | None
    plan: SampleSizePlan | None  # only where the verdict or the margin is open
    gate_reason: GateReason  # of the primary score alone, however much is missing

    @property
    def verdict(self) -> Verdict:
        return self.metrics[0].verdict

    @property
    def cases(self) -> int:
        return self.metrics[0].cases

    @property
    def improved(self) -> list[str]:
        return [change.case for change in self.changes if change.difference > 0]

    @property
    def regressed(self) -> list[str]:
        return [change.case for change in self.changes if change.difference < 0]

    @property
    def flaky(self) -> list[str]:
        """The cases whose own repeats disagree as much as the versions do. They count in the verdict like any other."""
        return [change.case for change in self.flaky_changes]

    @property
    def scored_differently(self) -> list[str]:
        """The scores that were left out, because each run's were made with another setting, judge or code."""
        old, new = self.baseline.info, self.candidate.info
        return [name for name in old.scores if name in new.scores and not is_scored_alike(name, old, new)]


def outcome_of(reason: GateReason) -> Outcome:
    return "pass" if reason in get_args(_Passing) else "fail" if reason in get_args(_Failing) else "undecided"


def level_text(metric: Metric, value: float | None, cost_notes: Sequence[str] = ()) -> str:
    if metric.kind == "cost":
        return cost_text(value, cost_notes)
    return duration(value) if metric.kind == "latency" else score_text(value, metric.pass_fail)


def change_text(metric: Metric, change: float | None) -> str:
    """A difference or a ratio, with its sign and without the unit of a pass rate."""
    if change is None:
        return "-"
    if metric.scale == "ratio":
        return f"{change - 1:+z,.{0 if abs(change - 1) >= 1 else 1}%}"
    sign = "-" if change < 0 else "+"
    if metric.kind == "cost":
        return sign + dollars(abs(change))
    return sign + (f"{abs(change) * 100:.1f}" if metric.pass_fail else score_text(abs(change), False))


def size_text(metric: Metric, change: float) -> str:
    """How large a change in a score is, such as `5 points`."""
    if not metric.pass_fail:
        return score_text(abs(change), False)
    points = f"{abs(change) * 100:.1f}".removesuffix(".0")
    return f"{points} point" + ("" if points == "1" else "s")
