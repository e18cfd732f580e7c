"""Sequential tests and confidence sequences for two arms of production traffic.

They use the betting e-process of `sequential`, so they stay valid when they are checked after every unit. A unit is
whatever is assigned to an arm as a whole, such as a task or a user.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .sequential import MOST_AT_RISK, STAKES

Floats = NDArray[np.float64]

INTERVAL_EVIDENCE = 40  # the e-value that excludes a difference: 1 / 2.5% at each end, for 95% coverage
SPLIT_RATIOS = (1 / 4, 1 / 2, 0.8, 0.9, 1 / 0.9, 1.25, 2, 4)
_STAKES = np.array(STAKES)[:, None]


@dataclass(frozen=True)
class TwoArmTest:
    """A sequential test of the difference in mean loss between two arms. The arrays are in order of assignment."""

    canary: Floats  # 1 for the canary arm, 0 for control
    chance: Floats  # the unit's probability of being assigned to the canary
    loss: Floats  # from 0 to 1

    def harm(self, tolerance: float) -> Floats:
        """Return the evidence that the canary's mean loss exceeds the control's by more than `tolerance`.

        The array holds the e-value as it stood after each unit.
        """
        return _e_values(np.cumsum(self._log_returns(tolerance), axis=1))

    def difference(self) -> float:
        """Estimate the canary's mean loss minus the control's, allowing for each unit's assignment probability."""
        split = self.canary - self.chance
        return float(np.clip(split @ (self.loss - self.loss.mean()) / (split @ split), -1, 1))

    def interval(self) -> tuple[float, float]:
        """Return a 95% interval `(low, high)` for the canary's mean loss minus the control's.

        It comes from a confidence sequence, so it stays valid however often it is recomputed. It assumes that the true
        difference does not change over time.
        """
        return _lower_bound(self._log_returns), -_lower_bound(self._mirrored()._log_returns)

    def _mirrored(self) -> "TwoArmTest":
        return TwoArmTest(self.canary, self.chance, 1 - self.loss)

    def _log_returns(self, tolerance: float) -> Floats:
        """Return the log of the factor by which each unit multiplies the wealth in the betting test for harm.

        The matrix has a row for each bet size in `STAKES`, and a column for each unit. The `sequential` module explains
        the test.
        """
        spread, gain, bound = self._terms
        allowed = spread * tolerance
        stakes = np.minimum(_STAKES, MOST_AT_RISK / np.maximum(bound + allowed, 1e-9))
        log_returns: Floats = np.log1p(stakes * (gain - allowed))
        return log_returns

    @functools.cached_property
    def _terms(self) -> tuple[Floats, Floats, Floats]:
        """The inputs of the betting test, as three arrays with one value per unit: `(variance, gain, bound)`.

        `variance` is the variance of the unit's random assignment to an arm. Imagine betting 1 on each unit that the
        canary is worse than the control. `gain` is what that bet won, and `bound` is the most that it could have lost.
        `gain` and `bound` are for a `tolerance` of 0, and `_log_returns` adjusts them for other values.
        """
        centre = (0.5 + np.cumsum(self.loss) - self.loss) / np.arange(1, len(self.loss) + 1)
        gain = (self.canary - self.chance) * (self.loss - centre)
        return self.chance * (1 - self.chance), gain, np.maximum((1 - self.chance) * centre, self.chance * (1 - centre))


def paired_interval(differences: Sequence[float]) -> tuple[float, float]:
    """Return a 95% interval `(low, high)` for the mean of `differences`, each of which lies between -1 and 1.

    The interval stays valid however often it is recomputed as more differences arrive.
    """
    from .early_stopping import betting_mean

    if len(differences) == 0:
        return -1.0, 1.0
    found = betting_mean(differences, (-1, 1))
    return found.low, found.high


def split_mismatch(canary: Floats, chance: Floats) -> Floats:
    """Return the evidence that the canary has more or fewer units than it should (a sample ratio mismatch).

    `canary` is 1 for each unit in the canary arm and 0 for the rest, and `chance` is each unit's probability of being
    assigned to the canary. The result holds the e-value as it stood after each unit.
    """
    ratios = np.array(SPLIT_RATIOS)[:, None]
    return _e_values(np.cumsum(canary * np.log(ratios) - np.log1p(chance * (ratios - 1)), axis=1))


def _lower_bound(log_returns: Callable[[float], Floats]) -> float:
    """Return the lower end of the interval for the difference in mean loss between two arms.

    That is the smallest difference that the betting test has not rejected. `log_returns` takes a difference, and
    returns the log of each bet's return in the test of that difference.
    """
    from scipy.optimize import brentq

    @functools.cache  # brentq asks for both ends again
    def excess(difference: float) -> float:
        wealth = np.logaddexp.reduce(log_returns(difference).sum(axis=1))
        return float(wealth) - math.log(INTERVAL_EVIDENCE * len(STAKES))

    return -1.0 if excess(-1) <= 0 else 1.0 if excess(1) >= 0 else float(brentq(excess, -1, 1, xtol=1e-4))


def _e_values(log_wealth: Floats) -> Floats:
    evidence: Floats = np.exp(np.minimum(log_wealth, 700)).mean(axis=0)  # exp overflows above 700
    return evidence
