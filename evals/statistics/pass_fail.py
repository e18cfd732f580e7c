"""Exact methods for pass/fail results: the Clopper-Pearson interval, McNemar's test, pass@k and pass^k."""

import functools
import math

import numpy as np
from scipy import optimize, special

from .estimates import ALPHA, Estimate

_GRID = (np.arange(2000) + 0.5) / 2000


def pass_rate_interval(passes: int, n: int, alpha: float = ALPHA) -> tuple[float, float]:
    """Return the Clopper-Pearson confidence interval for a pass rate."""
    low = special.betaincinv(passes, n - passes + 1, alpha / 2) if passes else 0
    high = special.betaincinv(passes + 1, n - passes, 1 - alpha / 2) if passes < n else 1
    return float(low), float(high)


def mcnemar(gained: int, lost: int, n: int, alpha: float = ALPHA) -> Estimate:
    """Estimate the candidate's pass rate minus the baseline's on the same cases, with McNemar's exact test.

    Of `n` cases, `gained` pass only in the candidate, and `lost` pass only in the baseline. The confidence interval is
    Fay and Lumbard's melded interval, which excludes 0 exactly when p < alpha.
    """
    p_value = min(1.0, 2 * float(special.bdtr(min(gained, lost), gained + lost, 0.5)))
    low, high = _melded_low(gained, lost, n, alpha), -_melded_low(lost, gained, n, alpha)
    return Estimate((gained - lost) / n, low, high, p_value)


@functools.lru_cache(maxsize=4096)
def _melded_low(gained: int, lost: int, n: int, alpha: float) -> float:
    """Return the lower end of the confidence interval that `mcnemar` gives for a difference in pass rates.

    It is computed by numerical integration over the share of cases that pass in only one of the two versions.
    """
    if gained == 0:
        return -pass_rate_interval(lost, n, alpha)[1]
    changed = gained + lost
    if special.betainc(gained, lost + 1, 0.5) < alpha / 2:
        side, changed_share = (0, 1), special.betaincinv(changed, n - changed + 1, _GRID)
    else:
        side, changed_share = (-1, 0), special.betaincinv(changed + 1, n - changed, _GRID) if changed < n else 1.0

    def excess(difference: float) -> float:
        gained_share = np.clip((1 + difference / changed_share) / 2, 0, 1)
        return float(np.mean(special.betainc(gained, lost + 1, gained_share))) - alpha / 2

    return float(optimize.brentq(excess, *side, xtol=1e-9))


def pass_at_k(trials: int, passes: int, k: int) -> float:
    """Return the unbiased estimate of pass@k: the chance that at least one of k trials passes. Needs k <= trials."""
    return 1 - pass_hat_k(trials, trials - passes, k)


def pass_hat_k(trials: int, passes: int, k: int) -> float:
    """Return the unbiased estimate of pass^k: the chance that all k trials pass. Needs k <= trials."""
    return math.comb(passes, k) / math.comb(trials, k)
