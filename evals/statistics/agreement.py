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
    """Return Cohen's kappa, a measure of agreement between two raters, for the square confusion matrix `counts`.

    Return None if both raters gave the same single label to every item, because kappa is then undefined. With
    `weighted`, the labels are treated as ordered, and a disagreement counts by the square of its distance.

    The interval comes from a Bayesian bootstrap (Dirichlet draws). One imaginary observation is spread over all cells,
    so that the interval does not shrink to a point when agreement is perfect.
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
    """Return the p-value of a two-sided sign test of whether a judge favours the answer shown first or second.

    Each pair of answers was judged in both orders. `first` is the number of pairs in which the answer shown first won
    both times. `second` is the number in which the answer shown second won both times.
    """
    return min(1.0, 2 * float(special.bdtr(min(first, second), first + second, 0.5)))


def length_slope(judge: ArrayLike, human: ArrayLike, log_length: ArrayLike) -> Estimate | None:
    """Estimate how much an answer's length affects the judge's score, among answers with the same human score.

    The judge's score is regressed on the human score and the log of the length, and the result is the coefficient of
    the log length. Its standard error is heteroskedasticity-robust (HC3). Return None if the data cannot separate the
    effect of length from that of the human score.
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
    """Estimate the mean score that people would give to all items, when they have scored only a random sample.

    `human` and `judge` are the people's and the judge's scores of that sample, which must have two or more items.
    `judge_only` has the judge's scores of the other items. Scores lie in [0, 1], or are differences of such scores.

    The method is prediction-powered inference with power tuning (PPI++). One error of size 1 is added to the sum of
    squared residuals, to allow for rare errors that a small sample missed.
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
