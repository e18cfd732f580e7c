"""A number with its uncertainty."""

from dataclasses import dataclass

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
