"""The records that a comparison returns, and how their values are shown as text."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import TYPE_CHECKING, Any, Literal, get_args

from ...core.display import dollars, duration
from ..reports.figures import cost_text, score_text
from ..runs.run import Run
from ..runs.trial import Trial
from .fairness import is_scored_alike
from .pairing import LeftOut

if TYPE_CHECKING:
    from ..statistics.early_stopping import Sampling
    from ..statistics.estimates import Verdict


MIN_CASES = 10  # needed for a verdict, except from an exact method
COST_EXACT_FROM = 100  # with fewer cases, the jackknife interval is slightly too narrow
MAX_MISSING = 0.05  # a gate is undecided if a larger share of the results is missing
MAX_STALLED = 0.9  # of a run's latency, so that the interval of a ratio stays finite
LARGE_LOSS = 0.1  # share of a score's range; a larger loss never passes a gate, even if it is not significant

Kind = Literal["score", "cost", "latency"]
Method = Literal["mcnemar", "paired_t", "ratio_of_totals", "geometric_ratio", "betting"]
EXACT_METHODS = ("mcnemar", "betting")  # valid for any number of cases
Outcome = Literal["pass", "fail", "undecided"]
_Passing = Literal["not_worse", "within_margin", "within_limit"]
_Failing = Literal["worse", "past_limit"]
_Undecided = Literal["rare_failures", "margin_open", "limit_open", "loss_open", "stopped_early"]
GateReason = Literal[_Passing, _Failing, _Undecided, "no_pairs", "missing", "fragile", "all_worst"]


@dataclass(frozen=True)
class Metric:
    """The comparison of one score, of cost or of latency between two runs.

    Cost is in dollars per trial, and latency is a geometric mean in milliseconds. None means unknown.

    Attributes:
        name: The score's name, or "cost" or "latency".
        baseline: The baseline's mean over the compared cases.
        candidate: The candidate's mean over the compared cases.
        difference: `candidate - baseline`, or `candidate / baseline` if `scale` is "ratio".
        low: The lower end of the 95% confidence interval of `difference`, not adjusted for multiple comparisons.
        high: The upper end of that interval.
        p_value: The two-sided p-value against no difference, not adjusted for multiple comparisons.
        adjusted_p_value: The p-value after Holm's correction, which decides the verdict.
        verdict: "better", "worse", "equivalent" or "inconclusive", for the candidate.
        fragile: Whether the missing scores could change the verdict.
        scale: "difference" or "ratio". Cost and latency are normally compared as ratios.
        limits: The score's lowest and highest possible value, if known.
        cases: The number of cases that have a value in both runs.
        missing_baseline: The number of the baseline's trials with no value. A case that the run lacks counts as one.
        missing_candidate: The same number for the candidate.
    """

    name: str
    baseline: float | None
    candidate: float | None
    difference: float | None
    low: float | None
    high: float | None
    p_value: float | None
    adjusted_p_value: float | None
    verdict: Verdict
    fragile: bool
    kind: Kind
    scale: Literal["difference", "ratio"]
    lower_is_better: bool
    pass_fail: bool
    limits: tuple[float, float] | None
    method: Method
    cases: int
    missing_baseline: int
    missing_candidate: int

    def to_dict(self) -> dict[str, Any]:
        """Return the fields for JSON output.

        `difference`, `low` and `high` are always in the metric's own unit, with 0 for no change. Ratios go under
        `ratio`, `ratio_low` and `ratio_high`.
        """
        fields = {name: value for name, value in vars(self).items() if name != "scale"}
        for name, as_ratio in (("difference", "ratio"), ("low", "ratio_low"), ("high", "ratio_high")):
            ratio = fields[as_ratio] = fields[name] if self.scale == "ratio" else None
            if ratio is not None:
                fields[name] = None if self.baseline is None else (ratio - 1) * self.baseline
        return fields


@dataclass(frozen=True)
class SampleSizePlan:
    """How many cases an inconclusive comparison would need for an 80% chance of a clear answer (80% power)."""

    cases: int
    effect: float  # the margin if there is one, else the change that `cases` would detect
    detectable: float | None  # the smallest change that the current number of cases would detect


@dataclass(frozen=True)
class Slice:
    """The primary score on the cases that share one value of a metadata key.

    Slices are exploratory, so they have no verdict.

    Attributes:
        key: The metadata key.
        value: Its value, as text.
        cases: The ids of the cases in the slice.
        baseline: The baseline's mean score on these cases.
        candidate: The candidate's mean score on these cases.
        difference: `candidate - baseline`.
        low: The lower end of the 95% confidence interval of `difference`, not adjusted for the other slices. None if
            the cases are too few, or all changed by the same amount.
        high: The upper end of that interval.
    """

    key: str
    value: str
    cases: list[str]
    baseline: float
    candidate: float
    difference: float
    low: float | None
    high: float | None


@dataclass(frozen=True)
class CaseChange:
    """How one case's mean primary score changed between two runs, with an example trial from each run.

    For a loss, the examples are the baseline's best trial and the candidate's worst. For a gain, they are the reverse.
    """

    case: str
    baseline: float
    candidate: float
    difference: float
    flaky: bool
    baseline_trial: Trial
    candidate_trial: Trial


@dataclass(frozen=True, repr=False)
class ComparisonResult:
    """The data of a comparison, which reports and gates read. `Comparison` adds the public methods."""

    baseline: Run
    candidate: Run
    metrics: list[Metric]  # the primary score first
    changes: list[CaseChange]  # the cases that got worse or better, largest loss first
    flaky_changes: list[CaseChange]  # in the same order
    slices: list[Slice]
    left_out: LeftOut
    missing_share: float
    margin: float | None
    plan: SampleSizePlan | None  # set only if the verdict or the test of the margin is inconclusive
    gate_reason: GateReason  # from the primary score alone, before the check on missing results
    sampling: Sampling
    skipped: list[str]  # the ids of the cases that an early stop left unrun

    @property
    def verdict(self) -> Verdict:
        """The verdict on the primary score: "better", "worse", "equivalent" or "inconclusive"."""
        return self.metrics[0].verdict

    @property
    def cases(self) -> int:
        """The number of cases that have the primary score in both runs."""
        return self.metrics[0].cases

    @property
    def improved(self) -> list[str]:
        """The ids of the cases whose primary score rose, excluding flaky cases."""
        return [change.case for change in self.changes if change.difference > 0]

    @property
    def regressed(self) -> list[str]:
        """The ids of the cases whose primary score fell, largest loss first, excluding flaky cases."""
        return [change.case for change in self.changes if change.difference < 0]

    @property
    def flaky(self) -> list[str]:
        """The ids of the cases whose score varies so much between repeats that its change may be noise.

        These cases still count in the verdict.
        """
        return [change.case for change in self.flaky_changes]

    @property
    def scored_differently(self) -> list[str]:
        """The scores that were left out because the runs used different scorer settings, judges or code."""
        old, new = self.baseline.info, self.candidate.info
        return [name for name in old.scores if name in new.scores and not is_scored_alike(name, old, new)]


def outcome_of(reason: GateReason) -> Outcome:
    """Return the gate outcome ("pass", "fail" or "undecided") that corresponds to the reason code `reason`."""
    return "pass" if reason in get_args(_Passing) else "fail" if reason in get_args(_Failing) else "undecided"


def stalled_shares(baseline: Run, candidate: Run) -> tuple[float, float]:
    """Estimate how much of each run's latency may be due only to a busy machine, and return `(baseline, candidate)`.

    Each value is a share of that run's mean latency. Only the difference between the runs counts. If one run's trials
    waited longer for a CPU on average, its share is the extra wait divided by its mean latency, up to `MAX_STALLED`.
    The other run's share is 0.
    """
    timed = [[t for t in run.trials if t.stalled_ms is not None and not t.warm_up] for run in (baseline, candidate)]
    if not all(timed):
        return 0, 0
    old, new = (fmean(trial.stalled_ms or 0 for trial in trials) for trials in timed)
    before, after = (max(fmean(trial.latency_ms or 0 for trial in trials), 1) for trials in timed)
    return min(max(old - new, 0) / before, MAX_STALLED), min(max(new - old, 0) / after, MAX_STALLED)


def level_text(metric: Metric, value: float | None, cost_notes: Sequence[str] = ()) -> str:
    """Format `value`, the baseline's or the candidate's value of `metric`, as a score, a cost or a duration."""
    if metric.kind == "cost":
        return cost_text(value, cost_notes)
    return duration(value) if metric.kind == "latency" else score_text(value, metric.pass_fail)


def change_text(metric: Metric, change: float | None) -> str:
    """Format a change in `metric` with its sign.

    A ratio is shown as a percentage, so 1.2 is "+20.0%". A change in a pass rate is shown in percentage points without
    a suffix, so 0.05 is "+5.0".
    """
    if change is None:
        return "-"
    if metric.scale == "ratio":
        return f"{change - 1:+z,.{0 if abs(change - 1) >= 1 else 1}%}"
    sign = "-" if change < 0 else "+"
    if metric.kind == "cost":
        return sign + dollars(abs(change))
    return sign + (f"{abs(change) * 100:.1f}" if metric.pass_fail else score_text(abs(change), False))


def size_text(metric: Metric, change: float) -> str:
    """Format the size of a change in a score, without its sign, such as `5 points`."""
    if not metric.pass_fail:
        return score_text(abs(change), False)
    points = f"{abs(change) * 100:.1f}".removesuffix(".0")
    return f"{points} point" + ("" if points == "1" else "s")
