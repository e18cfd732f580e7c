"""How far a judge agrees with people, how it leans, and what its scores say once that is allowed for."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from .estimates import ALPHA, ROUNDING, Estimate, t_estimate

_DRAWS = 2000


@dataclass(frozen=True)
class Kappa:
    value: float
    low: float
    high: float


def kappa(counts: ArrayLike, weighted: bool = False) -> Kappa | None:
    """Cohen's kappa from a square table, or None where both raters only ever give the same one label.

    With `weighted`, labels are ordered and a disagreement counts by its distance squared. The interval is from
    Dirichlet draws with one made-up item spread over all cells, so it keeps a width at perfect agreement.
    """
    table = np.asarray(counts, dtype=float)
    if table.diagonal().max() == table.sum():
        return None
    places = np.arange(len(table))
    distance = np.subtract.outer(places, places) ** 2
    penalty = distance if weighted else distance > 0

    def of(shares: NDArray[np.float64]) -> NDArray[np.float64]:
        by_chance = shares.sum(axis=2)[:, :, None] * shares.sum(axis=1)[:, None, :]
        return np.asarray(1 - (shares * penalty).sum(axis=(1, 2)) / (by_chance * penalty).sum(axis=(1, 2)))

    value = float(of(table[None] / table.sum())[0])
    draws = np.random.default_rng(0).dirichlet(table.ravel() + 1 / table.size, _DRAWS).reshape(-1, *table.shape)
    low, high = np.quantile(of(draws), [ALPHA / 2, 1 - ALPHA / 2])
    return Kappa(value, min(float(low), value), max(float(high), value))


def position_p_value(first: int, second: int) -> float:
    """The two-sided sign test on the pairs where one slot won in both orders."""
    return min(1.0, 2 * float(special.bdtr(min(first, second), first + second, 0.5)))


def length_slope(judge: ArrayLike, human: ArrayLike, log_length: ArrayLike) -> Estimate | None:
    """What log length adds to the judge's score at a given human score, with the HC3 error.

    None where the data cannot tell the two apart.
    """
    scores = np.asarray(judge, dtype=float)
    design = np.column_stack([np.ones(scores.size), np.asarray(human), np.asarray(log_length)])
    if scores.size < 4 or np.linalg.matrix_rank(design) < 3:
        return None
    solver = np.linalg.pinv(design)
    slopes, leverage = solver @ scores, np.einsum("ij,ji->i", design, solver)
    free = leverage < 1 - 1e-9  # an item that alone has its human score is fitted exactly, and says nothing
    if (np.abs(solver[2, ~free]) > 1e-9).any():
        return None
    errors = (solver[2] * (scores - design @ slopes))[free] / (1 - leverage[free])
    return t_estimate(float(slopes[2]), float(np.sqrt(np.sum(errors**2))), scores.size - 2)


def corrected_mean(human: ArrayLike, judge: ArrayLike, judge_only: ArrayLike) -> Estimate:
    """The mean that people would give to all items, by prediction-powered inference with power tuning (PPI++).

    Two or more items, drawn at random, have both scores, and the others `judge_only`. Scores lie in [0, 1], or are
    differences of such. One whole error is added to the spread, for the rare ones that a small sample can miss.
    """
    y, f, u = (np.asarray(values, dtype=float) for values in (human, judge, judge_only))
    n, spread = y.size, np.concatenate([f, u]).var(ddof=1)
    weight = mean = variance = 0.0
    if u.size >= 2 and spread > ROUNDING:
        weight = float(np.clip(np.cov(y, f)[0, 1] / ((1 + n / u.size) * spread), 0, 1))
        mean, variance = weight * u.mean(), weight**2 * u.var(ddof=1) / u.size
    gaps = y - weight * f
    variance += (np.sum((gaps - gaps.mean()) ** 2) + 1) / (n * (n - 1))
    return t_estimate(float(gaps.mean() + mean), float(np.sqrt(variance)), n)
