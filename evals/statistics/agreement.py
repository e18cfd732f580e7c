"""Statistics for checking a judge against human labels: agreement, bias tests, and a bias-corrected mean."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from .estimates import ALPHA, ROUNDING, Estimate, t_estimate

_DRAWS = 2000


@dataclass(frozen=True)
class Kappa:
    """Cohen's kappa with its 95% interval."""

    value: float
    low: float
    high: float


def kappa(counts: ArrayLike, weighted: bool = False) -> Kappa | None:
    """Return Cohen's kappa for a square confusion matrix, or None if both raters always give one and the same label.

    With `weighted`, the labels are ordered and the weights are quadratic. The interval is a Bayesian bootstrap: it
    comes from Dirichlet draws, with one pseudo-observation spread over all cells so that it has a width at perfect
    agreement.
    """
    table = np.asarray(counts, dtype=float)
    if table.diagonal().max() == table.sum():
        return None
    places = np.arange(len(table))
    distance = np.subtract.outer(places, places) ** 2
    penalty = distance if weighted else distance > 0

    def kappa_of(shares: NDArray[np.float64]) -> NDArray[np.float64]:
        by_chance = shares.sum(axis=2)[:, :, None] * shares.sum(axis=1)[:, None, :]
        return np.asarray(1 - (shares * penalty).sum(axis=(1, 2)) / (by_chance * penalty).sum(axis=(1, 2)))

    value = float(kappa_of(table[None] / table.sum())[0])
    draws = np.random.default_rng(0).dirichlet(table.ravel() + 1 / table.size, _DRAWS).reshape(-1, *table.shape)
    low, high = np.quantile(kappa_of(draws), [ALPHA / 2, 1 - ALPHA / 2])
    return Kappa(value, min(float(low), value), max(float(high), value))


def position_p_value(first: int, second: int) -> float:
    """Test for position bias with the two-sided sign test.

    `first` and `second` count the pairs in which the answer shown first, or second, won in both orders.
    """
    return min(1.0, 2 * float(special.bdtr(min(first, second), first + second, 0.5)))


def length_slope(judge: ArrayLike, human: ArrayLike, log_length: ArrayLike) -> Estimate | None:
    """Regress the judge's score on the human score and the log length, and return the coefficient of log length.

    The standard error is heteroskedasticity-robust (HC3). Return None if the data cannot separate the two predictors.
    """
    scores = np.asarray(judge, dtype=float)
    design = np.column_stack([np.ones(scores.size), np.asarray(human), np.asarray(log_length)])
    if scores.size < 4 or np.linalg.matrix_rank(design) < 3:
        return None
    solver = np.linalg.pinv(design)
    slopes, leverage = solver @ scores, np.einsum("ij,ji->i", design, solver)
    free = leverage < 1 - 1e-9  # an item with leverage 1 is fitted exactly, so its residual is uninformative
    if (np.abs(solver[2, ~free]) > 1e-9).any():
        return None
    errors = (solver[2] * (scores - design @ slopes))[free] / (1 - leverage[free])
    return t_estimate(float(slopes[2]), float(np.sqrt(np.sum(errors**2))), scores.size - 2)


def corrected_mean(human: ArrayLike, judge: ArrayLike, judge_only: ArrayLike, alpha: float = ALPHA) -> Estimate:
    """Estimate the mean human score of all items, by prediction-powered inference with power tuning (PPI++).

    `human` and `judge` are the scores of two or more items that were drawn at random, and `judge_only` the judge's
    scores of the rest. Scores lie in [0, 1], or are differences of such scores. One error of size 1 is added to the sum
    of squared residuals, to allow for rare errors that a small sample missed.
    """
    y, f, u = (np.asarray(values, dtype=float) for values in (human, judge, judge_only))
    n, spread = y.size, np.concatenate([f, u]).var(ddof=1)
    weight = mean = variance = 0.0
    if u.size >= 2 and spread > ROUNDING:
        weight = float(np.clip(np.cov(y, f)[0, 1] / ((1 + n / u.size) * spread), 0, 1))
        mean, variance = weight * u.mean(), weight**2 * u.var(ddof=1) / u.size
    residuals = y - weight * f
    variance += (np.sum((residuals - residuals.mean()) ** 2) + 1) / (n * (n - 1))
    return t_estimate(float(residuals.mean() + mean), float(np.sqrt(variance)), n, alpha)
