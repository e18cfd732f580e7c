"""A number with its uncertainty."""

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
    value: float
    low: float
    high: float
    p_value: float  # two-sided, against no difference


def t_critical(n: int, alpha: float = ALPHA) -> float:
    return float(special.stdtrit(n - 1, 1 - alpha / 2))


def t_estimate(value: float, standard_error: float, n: int, alpha: float = ALPHA) -> Estimate:
    """Student's interval and test. With no spread, the sign test gives the p-value."""
    if standard_error < ROUNDING:
        return Estimate(0, 0, 0, 1) if abs(value) < ROUNDING else Estimate(value, value, value, 2.0 ** (1 - n))
    reach = t_critical(n, alpha) * standard_error
    p_value = 2 * float(special.stdtr(n - 1, -abs(value) / standard_error))
    return Estimate(value, value - reach, value + reach, p_value)


def mean(values: ArrayLike, alpha: float = ALPHA) -> Estimate:
    """The mean of two or more independent values. On per-case differences this is the paired t-test."""
    sample = np.asarray(values, dtype=float)
    return t_estimate(float(sample.mean()), float(sample.std(ddof=1) / np.sqrt(sample.size)), sample.size, alpha)


def padded_mean(differences: ArrayLike, score_range: float, alpha: float = ALPHA) -> Estimate:
    """`mean` with one total gain and one total loss added, for the rare ones that a sample can miss."""
    return mean(np.append(differences, [score_range, -score_range]), alpha)


# JOINED: Paired ratios of candidate to baseline, for latency and cost.


def geometric_ratio(baseline: ArrayLike, candidate: ArrayLike, alpha: float = ALPHA) -> Estimate:
    """The typical case's ratio. Values must be above 0."""
    return _from_logs(mean(np.log(candidate) - np.log(baseline), alpha))


def ratio_of_totals(baseline: ArrayLike, candidate: ArrayLike, alpha: float = ALPHA) -> Estimate | None:
    """The ratio of sums, with a jackknife interval. None when a sum is 0, or would be without one case."""
    before, after = np.asarray(baseline, dtype=float), np.asarray(candidate, dtype=float)
    before_without, after_without = before.sum() - before, after.sum() - after
    if min(before_without.min(), after_without.min()) <= 0:
        return None
    standard_error = math.sqrt((before.size - 1) * np.log(after_without / before_without).var())
    return _from_logs(t_estimate(math.log(after.sum() / before.sum()), standard_error, before.size, alpha))


def _from_logs(logs: Estimate) -> Estimate:
    return Estimate(math.exp(logs.value), math.exp(logs.low), math.exp(logs.high), logs.p_value)


# JOINED: From estimates to verdicts. Differences are signed so that more is better.


Verdict = Literal["better", "worse", "equivalent", "inconclusive"]


def holm(p_values: Sequence[float]) -> list[float]:
    """P-values adjusted so that the chance of any false finding in the family is at most alpha."""
    adjusted, highest = list(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, (len(p_values) - rank) * p_values[index])
        adjusted[index] = min(1.0, highest)
    return adjusted


def verdict(gain: float, p_value: float, cautious: Estimate, margin: float | None = None) -> Verdict:
    """`p_value` is adjusted for its family, and `cautious` is the interval that claims about a margin read."""
    if p_value < ALPHA:
        return "better" if gain > 0 else "worse"
    if margin is not None and -margin < cautious.low and cautious.high < margin:
        return "equivalent"
    return "inconclusive"
