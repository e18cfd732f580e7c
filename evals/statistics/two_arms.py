"""Comparing two arms of live traffic, with a look after every unit. The bets are those of `sequential`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .sequential import MOST_AT_RISK, STAKES

Floats = NDArray[np.float64]

INTERVAL_EVIDENCE = 40  # at each end, for 95%
SPLIT_RATIOS = (1 / 4, 1 / 2, 0.8, 0.9, 1 / 0.9, 1.25, 2, 4)
_STAKES = np.array(STAKES)[:, None]


@dataclass(frozen=True)
class TwoArmTest:
    """Units in the order of their assignment."""

    canary: Floats  # 1 or 0
    chance: Floats  # that the unit had of getting the canary
    loss: Floats  # from 0 to 1

    def harm(self, tolerance: float) -> Floats:
        """After each unit, the evidence that the canary's mean loss is higher by more than `tolerance`."""
        return _evidence(np.cumsum(self._bets(tolerance), axis=1))

    def safety(self, margin: float) -> Floats:
        """After each unit, the evidence that it is higher by less than `margin`."""
        return self._mirrored().harm(-margin)

    def difference(self) -> float:
        """The canary's mean loss less the control's. Each unit is weighed against its own split."""
        split = self.canary - self.chance
        return float(np.clip(split @ (self.loss - self.loss.mean()) / (split @ split), -1, 1))

    def interval(self) -> tuple[float, float]:
        """Holds a constant difference at every look, 95% of the time."""
        return _lowest(self._bets), -_lowest(self._mirrored()._bets)

    def units_to_safety(self, margin: float, needed: float, chance: float) -> float:
        """About how many more units it takes at this chance, if the arms are equal."""
        spread = chance * (1 - chance)
        centre = (0.5 + self.loss.sum()) / (len(self.loss) + 1)
        variance = (0.25 + ((self.loss - centre) ** 2).sum()) / (len(self.loss) + 1)
        bound = max((1 - chance) * (1 - centre), chance * centre) - spread * margin
        stakes = np.minimum(STAKES, MOST_AT_RISK / bound)
        growth = stakes * spread * margin - stakes**2 * (spread * variance + (spread * margin) ** 2) / 2
        lacking = math.log(needed * len(STAKES) / 2) - self._mirrored()._bets(-margin).sum(axis=1)  # two stakes lead
        return max(0.0, float(min(lacking[growth > 0] / growth[growth > 0], default=math.inf)))

    def _mirrored(self) -> "TwoArmTest":
        return TwoArmTest(self.canary, self.chance, 1 - self.loss)

    def _bets(self, tolerance: float) -> Floats:
        """The log of what each stake made of its wealth on each unit."""
        centre = (0.5 + np.cumsum(self.loss) - self.loss) / np.arange(1, len(self.loss) + 1)
        allowed = self.chance * (1 - self.chance) * tolerance
        gain = (self.canary - self.chance) * (self.loss - centre) - allowed
        bound = np.maximum((1 - self.chance) * centre, self.chance * (1 - centre)) + allowed
        bets: Floats = np.log1p(np.minimum(_STAKES, MOST_AT_RISK / np.maximum(bound, 1e-9)) * gain)
        return bets


def paired_interval(differences: Sequence[float]) -> tuple[float, float]:
    """Holds the mean of differences from -1 to 1 at every look, 95% of the time."""

    def lowest(gains: Floats) -> float:
        return _lowest(lambda mean: np.log1p(np.minimum(_STAKES, MOST_AT_RISK / max(1 + mean, 1e-9)) * (gains - mean)))

    return lowest(np.array(differences)), -lowest(-np.array(differences))


def split_mismatch(canary: Floats, chance: Floats) -> Floats:
    """After each unit, the evidence that units do not reach the arms by their chances."""
    ratios = np.array(SPLIT_RATIOS)[:, None]
    return _evidence(np.cumsum(canary * np.log(ratios) - np.log1p(chance * (ratios - 1)), axis=1))


def _lowest(bets: Callable[[float], Floats]) -> float:
    """The least difference that the bets against it have not refuted."""
    from scipy.optimize import brentq

    def excess(difference: float) -> float:
        wealth = np.logaddexp.reduce(bets(difference).sum(axis=1))
        return float(wealth) - math.log(INTERVAL_EVIDENCE * len(STAKES))

    return -1.0 if excess(-1) <= 0 else 1.0 if excess(1) >= 0 else float(brentq(excess, -1, 1, xtol=1e-4))


def _evidence(log_wealth: Floats) -> Floats:
    evidence: Floats = np.exp(np.minimum(log_wealth, 700)).mean(axis=0)  # more would overflow
    return evidence
