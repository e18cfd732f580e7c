"""Tests of whether tasks with some feature, such as the use of one tool, have a bad outcome more often.

The tasks of one case or one user are not independent, so together they count once. Such a group is called a unit here.
docs/internals/statistics.md describes the method.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import optimize, special

_LEVELS = 48  # shares are rounded to multiples of 1/48, so that the work does not grow with the number of units

Numbers = NDArray[np.float64]


@dataclass(frozen=True)
class Association:
    """The result of testing whether tasks with one feature have a bad outcome more often.

    Attributes:
        p_value: The one-sided p-value. It is simply given as 1 if `strength` is below 1.
        strength: The test's statistic in standard deviations. It orders features whose p-values are all near 0.
        units: The number of units that have the feature.
    """

    p_value: float
    strength: float
    units: int


class AssociationTest:
    """Tests whether tasks with a given feature have a bad outcome more often than other tasks.

    Args:
        units: For each task, a whole number that identifies its case or user. Tasks with the same number count once.
        is_bad: For each task, whether its outcome is bad.
    """

    def __init__(self, units: ArrayLike, is_bad: ArrayLike) -> None:
        self._unit = np.unique(np.asarray(units), return_inverse=True)[1]
        self._bad = np.asarray(is_bad, dtype=float)
        self._size = np.bincount(self._unit).astype(float)
        self._bad_count = np.bincount(self._unit, self._bad)
        self._rate = _rounded(self._bad_count / self._size)
        # A small unit's rate varies more than a large one's, so a unit is compared only with those of a similar size.
        self._stratum = np.unique(np.log2(self._size).astype(int), return_inverse=True)[1]
        self._stratum_size = np.bincount(self._stratum)
        self._stratum_rate = np.bincount(self._stratum, self._rate) / self._stratum_size
        self._chances = np.zeros((len(self._stratum_size), _LEVELS + 1))
        np.add.at(self._chances, (self._stratum, np.rint(self._rate * _LEVELS).astype(int)), 1)
        self._chances /= self._stratum_size[:, None]

    @property
    def units(self) -> int:
        """The number of units."""
        return len(self._size)

    def test(self, tasks: ArrayLike) -> Association:
        """Test whether the tasks that have a feature have a bad outcome more often than the other tasks.

        `tasks` holds the indices of the tasks with the feature, without repeats. They index the arrays that were passed
        to the constructor.
        """
        indices = np.asarray(tasks)
        units, place, count = np.unique(self._unit[indices], return_inverse=True, return_counts=True)
        share = count / self._size[units]
        between, between_terms = self._between_units(units, np.maximum(_rounded(share), 1 / _LEVELS))
        bad = np.bincount(place, self._bad[indices]).astype(float)
        within, within_terms = self._within_units(units, count, bad)
        values, chances, repeats = (np.concatenate(part) for part in zip(between_terms, within_terms, strict=True))
        step = float(np.mean(1 / self._size[units] ** 2))  # the typical gap between two possible values of the sum
        p_value, strength = _upper_tail(values, chances, repeats, between + within - step / 2)
        return Association(p_value, strength, len(units))

    def _between_units(self, units: NDArray[np.intp], share: Numbers) -> tuple[float, tuple[Numbers, ...]]:
        """Measure whether units (cases or users) that have the feature more often also have more bad outcomes.

        `units` are the units that have the feature, and `share` is the share of each one's tasks that have it.

        Returns:
            `(covariance, terms)`. The covariance is between a unit's `share` and its rate of bad tasks. `terms`
            describes how the covariance would be distributed if the feature had no effect, in the form that
            `_upper_tail` takes. For that, each unit's rate is assumed to be a random draw from the rates of the units
            of similar size.
        """
        stratum, strata = self._stratum[units], len(self._stratum_size)
        mean_share = np.bincount(stratum, share, strata) / self._stratum_size
        counts = np.zeros((strata, _LEVELS + 1))
        np.add.at(counts, (stratum, np.rint(share * _LEVELS).astype(int)), 1)
        counts[:, 0] = self._stratum_size - counts.sum(axis=1)
        rows, levels = np.nonzero(counts)
        rates = np.arange(_LEVELS + 1) / _LEVELS - self._stratum_rate[rows, None]
        values = (levels / _LEVELS - mean_share[rows])[:, None] * rates
        observed = float(share @ (self._rate[units] - self._stratum_rate[stratum]))
        return observed, (values, self._chances[rows], counts[rows, levels])

    def _within_units(
        self, units: NDArray[np.intp], count: NDArray[np.intp], bad: Numbers
    ) -> tuple[float, tuple[Numbers, ...]]:
        """Measure whether, within one unit (a case or a user), the tasks with the feature have more bad outcomes.

        For each of `units`, `count` is the number of its tasks with the feature, and `bad` is how many of those were
        bad.

        Returns:
            `(covariance, terms)`. The covariance is between having the feature and having a bad outcome. `terms`
            describes how the covariance would be distributed if the feature had no effect, in the form that
            `_upper_tail` takes. For that, each unit is treated as just one pair of tasks, one with the feature and one
            without.
        """
        mixed = count < self._size[units]
        size, all_bad, count, bad = self._size[units][mixed], self._bad_count[units][mixed], count[mixed], bad[mixed]
        weight = np.ceil(count * (size - count) / size**2 * _LEVELS) / _LEVELS
        differs = np.ceil(all_bad * (size - all_bad) / (size * (size - 1)) * _LEVELS) / _LEVELS  # in one direction
        observed = float(weight @ (bad / count - (all_bad - bad) / (size - count)))
        kinds, repeats = np.unique(np.stack([weight, differs], axis=1), axis=0, return_counts=True)
        values, chances = np.zeros((2, len(kinds), _LEVELS + 1))
        values[:, 0], values[:, 1] = kinds[:, 0], -kinds[:, 0]
        chances[:, 0], chances[:, 1], chances[:, 2] = kinds[:, 1], kinds[:, 1], 1 - 2 * kinds[:, 1]
        return observed, (values, chances, repeats.astype(float))


def false_discovery_rates(p_values: Sequence[float], weights: Sequence[float]) -> list[float]:
    """Adjust `p_values` for multiple tests by the weighted Benjamini-Hochberg method, and return the q-values.

    A test's q-value is the lowest false discovery rate at which that test counts as significant.

    `weights` gives each test's share of the error rate. The weights must not depend on the outcomes being tested, and
    their sum must be at most 1.
    """
    scaled = np.asarray(p_values, dtype=float) / np.asarray(weights, dtype=float)
    order = np.argsort(scaled)
    q_values = np.empty_like(scaled)
    q_values[order] = np.minimum.accumulate((scaled[order] / np.arange(1, len(order) + 1))[::-1])[::-1]
    return list(np.minimum(q_values, 1).tolist())


def _rounded(shares: Numbers) -> Numbers:
    return np.rint(shares * _LEVELS) / _LEVELS


def _upper_tail(values: Numbers, chances: Numbers, repeats: Numbers, observed: float) -> tuple[float, float]:
    """Return `(p-value, strength)` for the `observed` value of a sum of independent random terms.

    The p-value is the chance that the sum is at least `observed`. `strength` is `observed` divided by the sum's
    standard deviation. If `strength` is below 1, the p-value is simply given as 1.

    Each row of `values` and `chances` is the distribution of one term, with mean 0, and `repeats` says how often the
    term occurs. The method is the saddlepoint approximation of Lugannani and Rice, which stays accurate far into the
    tail.
    """
    deviation = math.sqrt(float(repeats @ (chances * values**2).sum(axis=1)))
    strength = observed / deviation if deviation > 1e-9 else 0.0
    if strength < 1:
        return 1.0, strength
    largest = np.where(chances > 0, values, -np.inf).max(axis=1)
    if observed >= float(repeats @ largest) * (1 - 1e-6):
        return math.exp(float(repeats @ np.log((chances * (values >= largest[:, None] - 1e-12)).sum(axis=1)))), strength
    below = np.minimum(values - largest[:, None], 0)

    def moments(tilt: float) -> tuple[float, float, float]:
        """Return the sum's cumulant generating function at `tilt`, with its first two derivatives."""
        tilted = chances * np.exp(tilt * below)
        total = tilted.sum(axis=1)
        mean = (tilted * values).sum(axis=1) / total
        variance = (tilted * (values - mean[:, None]) ** 2).sum(axis=1) / total
        return float(repeats @ (np.log(total) + tilt * largest)), float(repeats @ mean), float(repeats @ variance)

    high = strength / deviation
    while moments(high)[1] < observed:
        high *= 2
    tilt = optimize.brentq(lambda each: moments(each)[1] - observed, 0, high, rtol=1e-6)
    cumulant, _, variance = moments(tilt)
    w, u = math.sqrt(2 * (tilt * observed - cumulant)), tilt * math.sqrt(variance)
    tail = float(special.ndtr(-w)) + math.exp(-w * w / 2) / math.sqrt(2 * math.pi) * (1 / u - 1 / w)
    return min(max(tail, 0.0), math.exp(-w * w / 2)), strength
