"""Power analysis: how many cases give an 80% chance of detecting a change, or of showing non-inferiority.

`share` is the share of discordant cases, which pass in one version and fail in the other. `deviation` is the standard
deviation of the per-case differences.
"""

import functools
import itertools
import math

import numpy as np
from scipy import optimize, special

from .estimates import ALPHA, t_critical

POWER = 0.8


def changed_share(changed: int, n: int) -> float:
    """Estimate the share of cases that pass in one version and fail in the other, when `changed` of `n` cases did.

    Laplace smoothing keeps the estimate above 0.
    """
    return (changed + 1) / (n + 2)


def pass_fail_power(n: int, share: float, effect: float, alpha: float = ALPHA) -> float:
    """Return the exact chance that McNemar's test on `n` cases detects a change of `effect` in a pass rate.

    `share` is the share of cases that pass in one version and fail in the other.
    """
    chances = np.diff(special.bdtr(np.arange(n + 1), n, share), prepend=0)
    changed = np.flatnonzero(chances > 1e-12)
    # Find the most losses that are still significant: start just above the normal approximation, and step down.
    most = np.minimum(changed, (changed + special.ndtri(alpha / 2) * np.sqrt(changed)) // 2 + 2).astype(int)
    while (too_many := (most >= 0) & (special.bdtr(np.maximum(most, 0), changed, 0.5) > alpha / 2)).any():
        most -= too_many
    found = special.bdtr(np.maximum(most, 0), changed, (share - effect) / (2 * share))
    return float(chances[changed] @ np.where(most >= 0, found, 0))


@functools.lru_cache(maxsize=1024)
def pass_fail_cases(share: float, effect: float, alpha: float = ALPHA) -> int:
    """Return the number of cases that McNemar's test needs to detect `effect`."""
    share = max(share, effect)
    spread = special.ndtri(1 - alpha / 2) * math.sqrt(share) + special.ndtri(POWER) * math.sqrt(share - effect**2)
    start: int = math.ceil((spread / effect) ** 2)
    return next(n for n in itertools.count(start) if pass_fail_power(n, share, effect, alpha) >= POWER)


@functools.lru_cache(maxsize=1024)
def pass_fail_detectable(n: int, share: float, alpha: float = ALPHA) -> float | None:
    """Return the smallest change in a pass rate that McNemar's test detects with 80% power on `n` cases.

    `share` is the share of cases that pass in one version and fail in the other. Return None if `n` is too small to
    detect any change.
    """
    if pass_fail_power(n, share, share, alpha) < POWER:
        return None
    return float(optimize.brentq(lambda effect: pass_fail_power(n, share, effect, alpha) - POWER, 0, share))


def pass_fail_gate_cases(share: float, margin: float, alpha: float = ALPHA) -> int:
    """Estimate how many cases it takes to show that a pass rate fell by less than `margin`, if it really is unchanged.

    `share` is the share of cases that pass in one version and fail in the other.
    """
    return math.ceil(_z_sum(alpha) ** 2 * share / margin**2 + 2 / margin)


def score_cases(deviation: float, effect: float, alpha: float = ALPHA) -> int:
    """Return the number of cases that the paired t-test needs to detect `effect`. `deviation` must be above 0."""

    def too_few(n: int) -> bool:
        return bool(special.nctdtr(n - 1, effect * math.sqrt(n) / deviation, t_critical(n, alpha)) > 1 - POWER)

    start = max(2, math.floor((_z_sum(alpha) * deviation / effect) ** 2))
    return next(itertools.dropwhile(too_few, itertools.count(start)))


def score_detectable(n: int, deviation: float, alpha: float = ALPHA) -> float:
    """Return the minimum detectable effect of the paired t-test with `n` cases, by the normal approximation."""
    return _z_sum(alpha) * deviation / math.sqrt(n)


def score_gate_cases(deviation: float, margin: float, score_range: float, alpha: float = ALPHA) -> int:
    """Estimate how many cases it takes to show that a mean score fell by less than `margin`, if it really is unchanged.

    `deviation` is the standard deviation of the per-case differences. The test is `padded_mean`, whose two extra
    observations make the variance about `deviation² + 2 * score_range² / n`.
    """
    scale = (_z_sum(alpha) / margin) ** 2
    half = scale * deviation**2 / 2
    return math.ceil(half + math.sqrt(half**2 + 2 * scale * score_range**2))


def _z_sum(alpha: float) -> float:
    """Return the effect, in standard errors, that a test detects with 80% power: 2.8 at the 5% level."""
    return float(special.ndtri(1 - alpha / 2) + special.ndtri(POWER))
