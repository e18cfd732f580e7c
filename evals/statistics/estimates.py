"""Estimates with confidence intervals, for means and paired ratios, and the verdicts that follow from them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

ALPHA = 0.05
ROUNDING = 1e-12  # values closer than this differ only by floating-point error


@dataclass(frozen=True)
class Estimate:
    """A point estimate with its confidence interval and p-value."""

    value: float
    low: float
    high: float
    p_value: float  # two-sided, against no difference


def t_critical(n: int, alpha: float = ALPHA) -> float:
    """Return the two-sided critical value of Student's t distribution for a sample of size `n`."""
    return float(special.stdtrit(n - 1, 1 - alpha / 2))


def t_estimate(value: float, standard_error: float, n: int, alpha: float = ALPHA) -> Estimate:
    """Return `value` as an `Estimate`, with the confidence interval and p-value of a t-test on `n` observations.

    If `standard_error` is 0, the interval has no width, and the p-value comes from the sign test.
    """
    if standard_error < ROUNDING:
        return Estimate(0, 0, 0, 1) if abs(value) < ROUNDING else Estimate(value, value, value, 2.0 ** (1 - n))
    half_width = t_critical(n, alpha) * standard_error
    p_value = 2 * float(special.stdtr(n - 1, -abs(value) / standard_error))
    return Estimate(value, value - half_width, value + half_width, p_value)


def mean(values: ArrayLike, alpha: float = ALPHA) -> Estimate:
    """Estimate the mean of two or more independent values. On per-case differences, this is the paired t-test."""
    sample = np.asarray(values, dtype=float)
    return t_estimate(float(sample.mean()), float(sample.std(ddof=1) / np.sqrt(sample.size)), sample.size, alpha)


def padded_mean(differences: ArrayLike, score_range: float, alpha: float = ALPHA) -> Estimate:
    """Estimate the mean of the score `differences`, with an interval that allows for rare, extreme cases.

    The sample may have missed such cases, so two imaginary ones are added to it: the largest possible gain,
    `score_range`, and the largest possible loss, `-score_range`.
    """
    return mean(np.append(differences, [score_range, -score_range]), alpha)


def geometric_ratio(baseline: ArrayLike, candidate: ArrayLike, alpha: float = ALPHA) -> Estimate:
    """Estimate the geometric mean of candidate / baseline, by a paired t-test on logarithms. Values must be above 0."""
    return _from_logs(mean(np.log(candidate) - np.log(baseline), alpha))


def ratio_of_totals(baseline: ArrayLike, candidate: ArrayLike, alpha: float = ALPHA) -> Estimate | None:
    """Estimate `sum(candidate) / sum(baseline)` from per-case values, with a jackknife interval on the log scale.

    Return None if either sum is 0, or would be 0 with one case left out.
    """
    before, after = np.asarray(baseline, dtype=float), np.asarray(candidate, dtype=float)
    before_without, after_without = before.sum() - before, after.sum() - after
    if min(before_without.min(), after_without.min()) <= 0:
        return None
    standard_error = math.sqrt((before.size - 1) * np.log(after_without / before_without).var())
    return _from_logs(t_estimate(math.log(after.sum() / before.sum()), standard_error, before.size, alpha))


def _from_logs(logs: Estimate) -> Estimate:
    return Estimate(math.exp(logs.value), math.exp(logs.low), math.exp(logs.high), logs.p_value)


Verdict = Literal["better", "worse", "equivalent", "inconclusive"]


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjust p-values by the Holm-Bonferroni method, which keeps the family-wise error rate at most alpha."""
    adjusted, highest = list(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, (len(p_values) - rank) * p_values[index])
        adjusted[index] = min(1.0, highest)
    return adjusted


def verdict(gain: float, p_value: float, margin_estimate: Estimate, margin: float | None = None) -> Verdict:
    """Return the verdict on a change from the baseline to the candidate.

    It is "better" or "worse" if the change is significant. Otherwise it is "equivalent" if the change is shown to lie
    within `margin`, and "inconclusive" if it is not.

    Args:
        gain: The change, signed so that higher is better.
        p_value: The p-value, already adjusted for multiple comparisons.
        margin_estimate: The estimate whose whole interval must lie within the margin for "equivalent".
        margin: The equivalence margin, if any.
    """
    if p_value < ALPHA:
        return "better" if gain > 0 else "worse"
    if margin is not None and -margin < margin_estimate.low and margin_estimate.high < margin:
        return "equivalent"
    return "inconclusive"
