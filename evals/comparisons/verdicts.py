"""Statistical tests that turn two runs' results into a verdict on each metric, such as "better" or "worse".

A `PairedSample` holds one metric's values for each case, and picks the statistical test that suits them.
`compute_metrics` tests a family of samples with Holm's correction, so that testing more metrics does not raise the
chance of a false finding. This module imports SciPy.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from statistics import fmean, geometric_mean
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ..runs.summary import is_pass_fail, score_limits
from ..runs.trial import Trial
from ..statistics import power
from ..statistics.early_stopping import SHARE_OF_ERROR, Sampling, betting_mean, estimate_for, t_sequence
from ..statistics.estimates import (
    ALPHA,
    ROUNDING,
    Estimate,
    Verdict,
    geometric_ratio,
    holm,
    mean,
    padded_mean,
    ratio_of_totals,
    verdict,
)
from ..statistics.pass_fail import mcnemar
from .pairing import Pair, Pairing
from .results import (
    EXACT_METHODS,
    LARGE_LOSS,
    MIN_CASES,
    GateReason,
    Kind,
    Method,
    Metric,
    SampleSizePlan,
    outcome_of,
    stalled_shares,
)

LATENCY_FLOOR_MS = 1.0
DEFAULT_EFFECT = 0.05  # share of a score's range: the change to plan for when there is no margin
Values = Sequence[float | None]  # one per trial; None is missing


@dataclass(frozen=True)
class PairedSample:
    """One metric's values in two runs, paired by case."""

    name: str
    kind: Kind
    trials: dict[str, tuple[Values, Values]]  # by case: (baseline, candidate)
    limits: tuple[float, float] | None = None
    pass_fail: bool = False
    sampling: Sampling = "fixed"
    stalled: tuple[float, float] = (0, 0)  # the share of each side's latency that a busy machine may have caused

    @cached_property
    def means(self) -> dict[str, tuple[float, float]]:
        """The `(baseline, candidate)` means over the repeats, for each case that has a value in both runs."""
        both = {case: (_mean(before), _mean(after)) for case, (before, after) in self.trials.items()}
        return {case: (a, b) for case, (a, b) in both.items() if a is not None and b is not None}

    @cached_property
    def differences(self) -> NDArray[np.float64]:
        """The candidate's mean minus the baseline's for each case, with rounding errors set to 0."""
        found = np.array([after - before for before, after in self.means.values()])
        return np.where(np.abs(found) < ROUNDING, 0, found)

    @cached_property
    def method(self) -> Method:
        """The statistical method that suits these values."""
        if self.kind == "latency":
            return "geometric_ratio"
        if self.kind == "cost":
            return "paired_t" if self.means and ratio_of_totals(*self._sides()) is None else "ratio_of_totals"
        if self.sampling == "stopped" and (self.limits or 0 <= self.extremes[0] <= self.extremes[1] <= 1):
            return "betting"
        single = all(
            len(values) == 1 and values[0] in (0, 1, None) for sides in self.trials.values() for values in sides
        )
        return "mcnemar" if self.pass_fail and single else "paired_t"

    @property
    def enough(self) -> bool:
        """Whether there are enough cases for a verdict."""
        return len(self.means) >= (1 if self.method in EXACT_METHODS else MIN_CASES)

    @cached_property
    def extremes(self) -> tuple[float, float]:
        """The score's `(lowest, highest)` possible values if they are known, and otherwise the observed ones."""
        seen = _known([value for sides in self.trials.values() for values in sides for value in values])
        return self.limits or (min(seen, default=0), max(seen, default=1))

    @property
    def is_all_worst(self) -> bool:
        """Whether every compared trial has the lowest possible score, so that no loss could be detected."""
        return self.limits is not None and {v for pair in self.means.values() for v in pair} == {self.limits[0]}

    def missing(self, side: int) -> int:
        """Count the missing values of the baseline (`side` 0) or the candidate (`side` 1)."""
        return sum(value is None for sides in self.trials.values() for value in sides[side])

    def level(self, side: int) -> float | None:
        """Return one run's average value of the metric. `side` is 0 for the baseline, or 1 for the candidate.

        The average is over the cases that have a value in both runs. If there are no such cases, it is over all the
        cases that have a value in the chosen run. Return None if that run has no values. Latency uses the geometric
        mean.
        """
        paired = [means[side] for means in self.means.values()]
        values = paired or _known([_mean(sides[side]) for sides in self.trials.values()])
        if not values:
            return None
        return geometric_mean(values) if self.kind == "latency" else fmean(values)

    def estimate(self, alpha: float = ALPHA) -> Estimate | None:
        """Estimate the change from the baseline to the candidate, with its confidence interval and p-value.

        The change is a difference for a score, and normally a ratio for cost or latency. Return None if there are too
        few cases for the statistical method.
        """
        if len(self.means) < (1 if self.method in EXACT_METHODS else 2):
            return None
        found = estimate_for(self.sampling, self._estimate_at, alpha)
        if not any(self.stalled):
            return found
        # The interval covers the ratio with either side's stalls taken out, and the less favourable test counts.
        least, most = (
            estimate_for(self.sampling, self._scaled(factor)._estimate_at, alpha)
            for factor in (1 - self.stalled[1], 1 / (1 - self.stalled[0]))
        )
        p_value = least.p_value if least.value > 1 else most.p_value if most.value < 1 else 1.0
        return Estimate(found.value, least.low, most.high, p_value)

    def _scaled(self, factor: float) -> Self:
        """Return a copy in which the candidate's values are multiplied by `factor`."""
        return replace(self, trials={case: ([old], [new * factor]) for case, (old, new) in self.means.items()})

    def _estimate_at(self, alpha: float) -> Estimate:
        differences, n = self.differences, len(self.means)
        if self.method == "betting":
            width = self.limits[1] - self.limits[0] if self.limits else 1
            return betting_mean(differences, (-width, width), alpha)
        if self.method == "mcnemar":
            return mcnemar(int((differences > 0).sum()), int((differences < 0).sum()), n, alpha)
        ratio = geometric_ratio if self.kind == "latency" else ratio_of_totals
        found = mean(differences, alpha) if self.method == "paired_t" else ratio(*self._sides(), alpha)
        assert found is not None  # `method` is "paired_t" where the ratio of totals is undefined
        return t_sequence(found, n, alpha, is_ratio=_is_ratio(self)) if self.sampling == "stopped" else found

    def shown_interval(self, estimate: Estimate | None) -> tuple[float | None, float | None]:
        """Return the `(low, high)` confidence interval of `estimate` to show in reports.

        The interval is clipped to the changes that are possible within the score's range.

        Return `(None, None)` if there is no estimate, or if the interval is unbounded. An interval of zero width also
        gives `(None, None)`, unless the metric is cost or latency and there are enough cases for a verdict.
        """
        if estimate is None or math.isinf(estimate.high):
            return None, None
        if estimate.low == estimate.high and (self.kind == "score" or not self.enough):
            return None, None
        width = self.limits[1] - self.limits[0] if self.limits else math.inf
        return max(estimate.low, -width), min(estimate.high, width)

    def margin_estimate(self, alpha: float) -> Estimate | None:
        """Return the estimate of the change to use when testing whether a loss is within the margin.

        For a score with a known range that uses the paired t-test, the interval is widened by `padded_mean`, to allow
        for rare, extreme cases that the sample missed. Otherwise this is the same as `estimate`.
        """
        if self.method == "paired_t" and self.limits and self.means:
            padded = partial(padded_mean, self.differences, self.limits[1] - self.limits[0])
            return estimate_for(self.sampling, padded, alpha)
        return self.estimate(alpha)

    def imputed(self, *, for_candidate: bool) -> Self:
        """Return a copy with every missing score filled in, as a best case or a worst case for the candidate.

        If `for_candidate` is true, the candidate's missing scores get the highest value and the baseline's get the
        lowest. If it is false, the candidate's get the lowest and the baseline's get the highest. A sample of cost or
        latency is returned unchanged.
        """
        if self.kind != "score" or not (self.missing(0) or self.missing(1)):
            return self
        before, after = self.extremes if for_candidate else self.extremes[::-1]
        trials: dict[str, tuple[Values, Values]] = {
            case: ([before if v is None else v for v in old], [after if v is None else v for v in new])
            for case, (old, new) in self.trials.items()
        }
        return replace(self, trials=trials)

    def _sides(self) -> tuple[list[float], list[float]]:
        return [before for before, _ in self.means.values()], [after for _, after in self.means.values()]


def score_sample(pairing: Pairing, name: str) -> PairedSample:
    """Return the baseline's and the candidate's values of the score `name`, paired by case."""
    trials = _read(pairing.pairs, lambda trials: [trial.score(name) for trial in trials])
    values = _known([value for sides in trials.values() for side in sides for value in side])
    limits = score_limits(values, pairing.baseline.info.ranges.get(name) or pairing.candidate.info.ranges.get(name))
    return PairedSample(name, "score", trials, limits, is_pass_fail(values, limits), pairing.sampling)


def cost_and_latency_samples(pairing: Pairing) -> list[PairedSample]:
    """Return the paired costs and the paired latencies. Each is included only if at least one run recorded it.

    A reused trial has no latency, and a warm-up trial's latency includes one-time work such as imports. So a case is
    left out of the latencies if either run has only such trials for it.
    """
    trials = pairing.baseline.trials + pairing.candidate.trials
    samples = []
    if any(trial.cost_usd is not None or trial.cost_notes for trial in trials):
        samples.append(PairedSample("cost", "cost", _read(pairing.pairs, _costs), sampling=pairing.sampling))
    timed = [pair for pair in pairing.pairs if not (_is_untimed(pair.baseline) or _is_untimed(pair.candidate))]
    if (timed or not pairing.pairs) and any(trial.latency_ms is not None for trial in trials):
        latencies = PairedSample("latency", "latency", _read(timed, _latencies), sampling=pairing.sampling)
        samples.append(replace(latencies, stalled=stalled_shares(pairing.baseline, pairing.candidate)))
    return samples


def _is_untimed(trials: list[Trial]) -> bool:
    return bool(trials) and all(trial.reused_from or trial.warm_up for trial in trials)


def _read(pairs: list[Pair], read: Callable[[list[Trial]], Values]) -> dict[str, tuple[Values, Values]]:
    return {pair.case: (read(pair.baseline) or [None], read(pair.candidate) or [None]) for pair in pairs}


# Cost and latency ignore missing trials: a trial that an outage cut short is not representative.
def _costs(trials: list[Trial]) -> Values:
    return [None if trial.outcome == "missing" else trial.cost_usd for trial in trials]


def _latencies(trials: list[Trial]) -> Values:
    timed = (trial for trial in trials if not _is_untimed([trial]))
    times = (None if trial.outcome == "missing" else trial.latency_ms for trial in timed)
    return [None if time is None else max(time, LATENCY_FLOOR_MS) for time in times]


def _known(values: Values) -> list[float]:
    return [value for value in values if value is not None]


def _mean(values: Values) -> float | None:
    known = _known(values)
    return fmean(known) if known else None


@dataclass(frozen=True)
class _TestResult:
    estimate: Estimate | None
    adjusted_p_value: float | None
    verdict: Verdict
    gate: GateReason


def compute_metrics(
    samples: list[PairedSample], margin: float | None = None, others: int = 0
) -> list[tuple[Metric, GateReason]]:
    """Test each sample for a difference between the runs, with Holm's correction across all of `samples`.

    Return `(metric, reason)` for each sample. `reason` is the code that says why a gate on that metric would pass, fail
    or be undecided. `others` is the number of further tests that the correction must allow for, although they are not
    in `samples`.

    The tests run three times: on the observed scores, with the missing scores filled in as the worst case for the
    candidate, and with them filled in as the best case. Unless all three verdicts agree, the metric is marked
    `fragile`.
    """
    observed = worst = best = _test_family(samples, margin, others)
    if any(sample.missing(0) or sample.missing(1) for sample in samples):
        imputed = ([sample.imputed(for_candidate=helps) for sample in samples] for helps in (False, True))
        worst, best = (_test_family(each, margin, others) for each in imputed)
    metrics: list[tuple[Metric, GateReason]] = []
    for sample, found, at_worst, at_best in zip(samples, observed, worst, best, strict=True):
        fragile = bool(sample.means) and not found.verdict == at_worst.verdict == at_best.verdict
        unsafe = outcome_of(found.gate) == "pass" and outcome_of(at_worst.gate) != "pass"
        metrics.append((_metric(sample, found, fragile), "fragile" if unsafe else found.gate))
    return metrics


def plan_sample_size(sample: PairedSample, margin: float | None, candidates: int) -> SampleSizePlan | None:
    """Estimate how many cases would give a clear answer, by power analysis. Return None if there is too little data.

    If `margin` is given, the plan aims to detect a change of that size. Without a margin, the plan normally aims to
    detect `DEFAULT_EFFECT` times the score's range. It ignores the observed change, which in an inconclusive result is
    mostly noise.

    There is one exception without a margin. If the observed loss is so large that it leaves a gate undecided, the plan
    aims to detect half of that loss.

    `candidates` is the number of candidates being compared. The significance level is divided by that number.
    """
    if sample.sampling == "stopped":
        return None  # the next step is to continue the run
    n, alpha = len(sample.means), ALPHA * (1 if sample.sampling == "fixed" else SHARE_OF_ERROR) / candidates
    width = sample.extremes[1] - sample.extremes[0]
    effect = margin or DEFAULT_EFFECT * width
    if _reason_without_a_verdict(sample, margin) == "loss_open":
        effect = -float(sample.differences.mean()) / 2
    if sample.method == "mcnemar" and n:
        share = power.changed_share(int(sum(sample.differences != 0)), n)
        needed = power.pass_fail_gate_cases if margin else power.pass_fail_cases
        return SampleSizePlan(needed(share, effect, alpha), effect, power.pass_fail_detectable(n, share, alpha))
    if n < 2:
        return None
    deviation = float(sample.differences.std(ddof=1))
    if margin and sample.limits:
        cases = power.score_gate_cases(deviation, margin, width, alpha)
    elif deviation or sample.limits:
        padded_deviation = width * math.sqrt(2 / (n + 1))  # with no variance, use the padded sample's deviation
        cases = power.score_cases(deviation or padded_deviation, effect, alpha)
    else:
        return None
    detectable = power.score_detectable(n, deviation, alpha) if deviation and sample.enough else None
    return SampleSizePlan(max(cases, MIN_CASES), effect, detectable)


def _test_family(samples: list[PairedSample], margin: float | None, others: int) -> list[_TestResult]:
    estimates = [sample.estimate() for sample in samples]
    tested = {index: estimate.p_value for index, estimate in enumerate(estimates) if estimate}
    adjusted = dict(zip(tested, holm([*tested.values(), *[1.0] * others]), strict=False))
    return [
        _test_sample(sample, estimates[index], adjusted.get(index), margin, ALPHA / (len(samples) + others))
        for index, sample in enumerate(samples)
    ]


def _test_sample(
    sample: PairedSample, estimate: Estimate | None, p_value: float | None, margin: float | None, alpha: float
) -> _TestResult:
    undecided = _reason_without_a_verdict(sample, margin)
    if estimate is None or p_value is None or not sample.enough:
        return _TestResult(estimate, p_value, "inconclusive", undecided)
    change = estimate.value - (1 if _is_ratio(sample) else 0)
    for_margin = (sample.margin_estimate(alpha) if margin else None) or estimate
    found = verdict(change if sample.kind == "score" else -change, p_value, for_margin, margin)
    reason: GateReason = "worse" if found == "worse" else undecided
    if sample.is_all_worst:
        return _TestResult(estimate, p_value, "inconclusive", reason)
    if reason == "stopped_early" and found == "better":
        reason = "not_worse"
    if margin and for_margin.low > -margin:
        reason = "within_margin"
    elif margin and found != "worse" and (unpadded := sample.estimate(alpha)) and unpadded.low > -margin:
        reason = "rare_failures"
    return _TestResult(estimate, p_value, found, reason)


def _reason_without_a_verdict(sample: PairedSample, margin: float | None) -> GateReason:
    """Return the gate's reason code for an inconclusive test.

    Inconclusive means that the test did not show the candidate to be worse, and also did not show that any loss is
    smaller than `margin`.
    """
    if not sample.means:
        return "no_pairs"
    if sample.is_all_worst:
        return "all_worst"
    if margin:
        return "margin_open"
    if sample.sampling == "stopped":  # the cases that did not run might have shown a loss
        return "stopped_early"
    lowest, highest = sample.extremes
    return "loss_open" if -sample.differences.mean() > LARGE_LOSS * (highest - lowest) + ROUNDING else "not_worse"


def _is_ratio(sample: PairedSample) -> bool:
    return sample.method in ("ratio_of_totals", "geometric_ratio")


def _metric(sample: PairedSample, found: _TestResult, fragile: bool) -> Metric:
    estimate, before, after = found.estimate, sample.level(0), sample.level(1)
    difference = estimate.value if estimate else None
    if estimate is None and sample.means and before is not None and after is not None:  # a single case
        difference = after / before if _is_ratio(sample) else after - before
    low, high = sample.shown_interval(estimate)
    return Metric(
        name=sample.name,
        baseline=before,
        candidate=after,
        difference=difference,
        low=low,
        high=high,
        p_value=estimate.p_value if estimate else None,
        adjusted_p_value=found.adjusted_p_value,
        verdict=found.verdict,
        fragile=fragile,
        kind=sample.kind,
        scale="ratio" if _is_ratio(sample) else "difference",
        lower_is_better=sample.kind != "score",
        pass_fail=sample.pass_fail,
        limits=sample.limits,
        method=sample.method,
        cases=len(sample.means),
        missing_baseline=sample.missing(0),
        missing_candidate=sample.missing(1),
    )
