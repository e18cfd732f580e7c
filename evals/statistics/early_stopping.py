"""Estimates that stay valid when the results themselves decided how many cases were run.

The allowed error rate is split in two. One half goes to a confidence sequence, which is an interval that is valid
wherever the run stops. The other half goes to the usual fixed-size interval, which applies only once every case has
run. A run can therefore stop, continue and be read again any number of times, within one error rate.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import optimize

from .estimates import ALPHA, Estimate, t_critical
from .sequential import MOST_AT_RISK, STAKES

# "fixed": the number of cases was set in advance. Otherwise the run was allowed to stop early. It has then either
# "stopped" before its last case, or is "complete".
Sampling = Literal["fixed", "complete", "stopped"]

SHARE_OF_ERROR = 0.5  # of the error rate, for each of the two methods
EFFECT_VARIANCE = 0.25  # of the t sequence's normal prior on the mean, in units of the values' variance
_STAKES = np.array(STAKES)[:, None]


def estimate_for(sampling: Sampling, at_level: Callable[[float], Estimate], alpha: float = ALPHA) -> Estimate:
    """Compute an estimate at the error rate that suits `sampling`, which says whether the run could stop early.

    `at_level` takes an error rate and returns the estimate. For a run of fixed size, it is called with `alpha`. For a
    run that could stop early, it is called with `alpha * SHARE_OF_ERROR`. The resulting p-value is then divided by
    `SHARE_OF_ERROR`, so that callers can still compare it with `alpha`.
    """
    if sampling == "fixed":
        return at_level(alpha)
    found = at_level(alpha * SHARE_OF_ERROR)
    return replace(found, p_value=min(1.0, found.p_value / SHARE_OF_ERROR))


def evidence_to_stop(candidates: int) -> float:
    """Return how much evidence a one-sided test needs before a run can stop early, as a threshold on its e-value.

    The module `sequential` explains e-values. The threshold rises with the number of `candidates`, because they share
    the error rate.
    """
    return 2 * candidates / (ALPHA * SHARE_OF_ERROR)


def betting_mean(values: ArrayLike, limits: tuple[float, float], alpha: float = ALPHA) -> Estimate:
    """Estimate the mean of `values`, with a confidence interval that stays valid wherever the run stops.

    The interval comes from the betting test of `EProcess`. It assumes only that the values lie within `limits`. The
    p-value tests whether the mean differs from the midpoint of `limits`.
    """
    middle, radius = (limits[0] + limits[1]) / 2, (limits[1] - limits[0]) / 2
    sample = np.asarray(values, dtype=float)
    gains, counts = np.unique(np.clip((sample - middle) / radius, -1, 1), return_counts=True)

    def log_evidence(signed: NDArray[np.float64], mean: float) -> float:
        stakes = np.minimum(_STAKES, MOST_AT_RISK / max(1 + mean, 1e-9))
        return float(np.logaddexp.reduce(np.log1p(stakes * (signed - mean)) @ counts)) - math.log(len(STAKES))

    def lowest(signed: NDArray[np.float64]) -> float:
        def excess(mean: float) -> float:
            return log_evidence(signed, mean) - math.log(2 / alpha)

        return -1.0 if excess(-1) <= 0 else float(optimize.brentq(excess, -1, 1, xtol=1e-10))

    p_value = min(1.0, 2 * math.exp(-max(0, log_evidence(gains, 0), log_evidence(-gains, 0))))
    return Estimate(float(sample.mean()), middle + radius * lowest(gains), middle - radius * lowest(-gains), p_value)


def t_sequence(fixed: Estimate, n: int, alpha: float = ALPHA, *, is_ratio: bool = False) -> Estimate:
    """Widen the Student's t interval in `fixed`, so that it stays valid wherever the run stops.

    `fixed` was computed from `n` values with the error rate `alpha`, and the result has the same error rate. Set
    `is_ratio` if the estimate is a ratio, whose interval was computed on the log scale.

    The result is a confidence sequence, whose e-value is the t statistic's likelihood ratio, averaged over a normal
    prior on the effect size. Like the t-test, the method is exact for normally distributed values and approximate for
    others. With very few values the interval is unbounded.
    """
    if fixed.low == fixed.high:
        return fixed  # the sign test's p-value holds at any stop
    value, high = (math.log(fixed.value), math.log(fixed.high)) if is_ratio else (fixed.value, fixed.high)
    error, spread = (high - value) / t_critical(n, alpha), 1 + n * EFFECT_VARIANCE
    squared = (value / error) ** 2 / (n - 1)
    log_evidence = (n * (math.log1p(squared) - math.log1p(squared / spread)) - math.log(spread)) / 2
    needed = (math.sqrt(spread) / alpha) ** (2 / n)
    half_width = error * math.sqrt((n - 1) * (needed - 1) / (1 - needed / spread)) if needed < spread else math.inf
    low, high = value - half_width, value + half_width
    if is_ratio:
        low, high = math.exp(low), math.exp(high) if high < 700 else math.inf  # exp overflows above 700
    return Estimate(fixed.value, low, high, min(1.0, math.exp(-log_evidence)))
