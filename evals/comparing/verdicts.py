"""Judging a family of samples together, so that asking more questions brings no more false findings."""

import math
from dataclasses import dataclass

from ..statistics import planning
from ..statistics.decisions import Verdict, holm, verdict
from ..statistics.estimate import ALPHA, ROUNDING, Estimate
from .metric import LARGE_LOSS, MIN_CASES, GateReason, Metric, SampleSizePlan, outcome_of
from .samples import PairedSample

DEFAULT_EFFECT = 0.05  # of a score's range: the change to plan for when there is no margin


@dataclass(frozen=True)
class _TestResult:
    estimate: Estimate | None
    adjusted_p_value: float | None
    verdict: Verdict
    gate: GateReason


def compute_metrics(samples: list[PairedSample], margin: float | None = None) -> list[tuple[Metric, GateReason]]:
    """Judge the samples as they are, then with their gaps filled against the candidate, and for it."""
    observed = _findings(samples, margin)
    worst, best = (_findings([s.filled(for_candidate=helps) for s in samples], margin) for helps in (False, True))
    judged: list[tuple[Metric, GateReason]] = []
    for sample, found, at_worst, at_best in zip(samples, observed, worst, best, strict=True):
        fragile = bool(sample.means) and not found.verdict == at_worst.verdict == at_best.verdict
        unsafe = outcome_of(found.gate) == "pass" and outcome_of(at_worst.gate) != "pass"
        judged.append((_metric(sample, found, fragile), "fragile" if unsafe else found.gate))
    return judged


def plan(sample: PairedSample, margin: float | None, candidates: int) -> SampleSizePlan | None:
    """Plans for the margin or a fixed effect. The observed effect is mostly noise when a result is open.

    A loss that keeps a gate undecided is the exception, since the question is then whether such a loss is real.
    """
    n, alpha = len(sample.means), ALPHA / candidates
    width = sample.extremes[1] - sample.extremes[0]
    effect = margin or DEFAULT_EFFECT * width
    if _reason_without_a_verdict(sample, margin) == "loss_open":
        effect = -float(sample.differences.mean()) / 2
    if sample.method == "mcnemar" and n:
        share = planning.changed_share(int(sum(sample.differences != 0)), n)
        needed = planning.pass_fail_gate_cases if margin else planning.pass_fail_cases
        return SampleSizePlan(needed(share, effect, alpha), effect, planning.pass_fail_detectable(n, share, alpha))
    if n < 2:
        return None
    deviation = float(sample.differences.std(ddof=1))
    if margin and sample.limits:
        cases = planning.score_gate_cases(deviation, margin, width, alpha)
    elif deviation or sample.limits:
        unseen = width * math.sqrt(2 / (n + 1))  # with no spread, that of the padded sample
        cases = planning.score_cases(deviation or unseen, effect, alpha)
    else:
        return None
    detectable = planning.score_detectable(n, deviation, alpha) if deviation and sample.enough else None
    return SampleSizePlan(max(cases, MIN_CASES), effect, detectable)


def _findings(samples: list[PairedSample], margin: float | None) -> list[_TestResult]:
    estimates = [sample.estimate() for sample in samples]
    tested = {index: estimate.p_value for index, estimate in enumerate(estimates) if estimate}
    adjusted = dict(zip(tested, holm(list(tested.values())), strict=True))
    return [
        _finding(sample, estimates[index], adjusted.get(index), margin, ALPHA / len(samples))
        for index, sample in enumerate(samples)
    ]


def _finding(
    sample: PairedSample, estimate: Estimate | None, p_value: float | None, margin: float | None, alpha: float
) -> _TestResult:
    undecided = _reason_without_a_verdict(sample, margin)
    if estimate is None or p_value is None or not sample.enough:
        return _TestResult(estimate, p_value, "inconclusive", undecided)
    change = estimate.value - (1 if _is_ratio(sample) else 0)
    cautious = (sample.cautious_estimate(alpha) if margin else None) or estimate
    found = verdict(change if sample.kind == "score" else -change, p_value, cautious, margin)
    reason: GateReason = "worse" if found == "worse" else undecided
    if sample.is_all_worst:
        return _TestResult(estimate, p_value, "inconclusive", reason)
    if margin and cautious.low > -margin:
        reason = "within_margin"
    elif margin and found != "worse" and (unpadded := sample.estimate(alpha)) and unpadded.low > -margin:
        reason = "rare_failures"
    return _TestResult(estimate, p_value, found, reason)


def _reason_without_a_verdict(sample: PairedSample, margin: float | None) -> GateReason:
    if not sample.means:
        return "no_pairs"
    if sample.is_all_worst:
        return "all_worst"
    if margin:
        return "margin_open"
    lowest, highest = sample.extremes
    return "loss_open" if -sample.differences.mean() > LARGE_LOSS * (highest - lowest) + ROUNDING else "not_worse"


def _is_ratio(sample: PairedSample) -> bool:
    return sample.method in ("ratio_of_totals", "geometric_ratio")


def _metric(sample: PairedSample, found: _TestResult, fragile: bool) -> Metric:
    estimate, before, after = found.estimate, sample.level(0), sample.level(1)
    difference = estimate.value if estimate else None
    if estimate is None and sample.means and before is not None and after is not None:  # one case has no interval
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
