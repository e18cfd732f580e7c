"""Paired ratios of candidate to baseline, for latency and cost."""

import math

import numpy as np
from numpy.typing import ArrayLike

from .estimate import ALPHA, Estimate, mean, t_estimate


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
