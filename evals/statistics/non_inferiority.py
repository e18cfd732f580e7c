"""A sequential test that shows a canary to be no worse than its control, apart from an accepted margin.

A unit is a user, conversation or task that was assigned to one arm. Its loss is a number from 0 to 1, where higher is
worse.

The test gathers evidence by imaginary bets, as the module `sequential` explains. Each bet is placed on the difference
between a unit's loss and a prediction of that loss. Its size is chosen for the usual case, in which both arms are
equally good.
"""

import math

import numpy as np
from scipy.special import log_ndtr, ndtr

from .two_arms import Floats

RECENT_UNITS = 300  # the prediction starts from the mean loss of this many units, so that it follows a drift
PRIOR_TASKS = 2  # a unit's earlier losses are pooled with this many tasks at that mean
MOST_AT_RISK = 0.9  # the largest share of its wealth that a bet can lose on one unit
BETS = (1, 0.4, 0.15)  # as shares of the best bet; the smaller ones also win if the canary is slightly worse
BET_WEIGHTS = (0.9, 0.07, 0.03)
PEAK_FACTOR = 5  # the evidence keeps its highest value until the wealth has fallen by this factor
OVERSHOOT = 1.25  # the wealth moves in steps, so it passes a threshold by about this factor


def predict_losses(loss: Floats, earlier_total: Floats, earlier_tasks: Floats) -> Floats:
    """Predict each unit's loss (0 to 1, higher is worse) from the units before it and from its own earlier tasks.

    For each unit, `earlier_tasks` is the number of its earlier tasks, and `earlier_total` is the sum of their losses.
    Those losses must have been known before the unit was assigned to its arm.

    How much weight a unit's earlier tasks get is learned by regression on the preceding units. The weight falls to 0 if
    users' earlier tasks turn out not to predict their later ones.
    """
    before = _sum_before(loss)
    recent = before - np.concatenate([np.zeros(RECENT_UNITS), before])[: len(loss)]
    usual = (0.5 + recent) / (1 + np.minimum(np.arange(len(loss)), RECENT_UNITS))
    excess = (earlier_total - earlier_tasks * usual) / (earlier_tasks + PRIOR_TASKS)
    slope = (0.25 + _sum_before(excess * (loss - usual))) / (0.5 + _sum_before(excess * excess))
    predicted: Floats = usual + np.clip(slope, 0, 1) * excess
    return predicted


class NonInferiorityTest:
    """A sequential test that the canary's mean loss is less than the control's plus a margin.

    The arrays are in order of assignment. `canary` is 1 for the canary arm and 0 for the control, and `chance` is the
    unit's probability of being assigned to the canary. `residual` is the unit's loss minus a prediction that does not
    depend on its arm, both from 0 to 1. A poor prediction slows the test, but never makes it wrong.
    """

    def __init__(self, canary: Floats, chance: Floats, residual: Floats) -> None:
        self._canary, self._chance, self._residual = canary, chance, residual
        # The moments before each unit, and after the last. They start from one imaginary unit of the widest spread.
        squares = np.concatenate([[0.25], residual * residual])
        self._variance = np.cumsum(squares) / np.arange(1, len(squares) + 1)
        self._outlier = np.sqrt(np.cumsum(squares * squares) / np.cumsum(squares))

    def evidence(self, margin: float) -> Floats:
        """Return the evidence that the canary's mean loss is below the control's plus `margin`.

        The array holds the evidence as it stood after each unit, and larger values are stronger. If the canary is
        really worse by `margin` or more, the chance that the evidence ever reaches 1/alpha is at most alpha. That holds
        because the evidence never exceeds the highest wealth that the bets have reached. By Ville's inequality, that
        wealth reaches 1/alpha with a probability of at most alpha.
        """
        gain = self._chance * (1 - self._chance) * margin - (self._canary - self._chance) * self._residual
        stakes = _best_stake(margin, self._chance, self._variance[:-1], self._outlier[:-1])
        log_wealth = np.cumsum(np.log1p(np.outer(BETS, stakes * gain)), axis=1)
        wealth = np.array(BET_WEIGHTS) @ np.exp(np.minimum(log_wealth, 700))  # exp overflows above 700
        evidence: Floats = np.minimum(np.maximum.accumulate(wealth), PEAK_FACTOR * wealth)
        return evidence

    def growth(self, margin: float, chance: float) -> float:
        """Estimate by how much each further unit raises the logarithm of `evidence(margin)`.

        This assumes that the arms are equal, and that the unit gets the canary with probability `chance`.
        """
        stake = _best_stake(margin, np.array(chance), self._variance[-1], self._outlier[-1])
        residual, allowed = np.append(self._residual, 0.5), chance * (1 - chance) * margin
        in_canary = np.log1p(stake * (allowed - (1 - chance) * residual))
        in_control = np.log1p(stake * (allowed + chance * residual))
        return max(float(np.mean(chance * in_canary + (1 - chance) * in_control)), 0)


def chance_to_gain(factor: float, growth: Floats) -> Floats:
    """Estimate the probability that a test's evidence gets multiplied by at least `factor` within some period.

    `growth` is the expected rise in the evidence's logarithm over that period. With the best bet, the logarithm is
    approximately a Brownian motion whose variance is twice its drift.
    """
    goal, drift = math.log(factor * OVERSHOOT), np.maximum(growth, 1e-12)
    deviation = np.sqrt(2 * drift)
    chance: Floats = ndtr((drift - goal) / deviation) + np.exp(goal + log_ndtr(-(drift + goal) / deviation))
    return chance


def _best_stake(margin: float, chance: Floats, variance: Floats, outlier: Floats) -> Floats:
    """Return the size of bet that makes the evidence grow fastest if the two arms are equally good.

    `variance` and `outlier` describe the residuals, which are the units' losses minus their predicted losses. The
    formula is exact if each residual is either 0 or `outlier`.

    The bet must not depend on a unit's own predicted loss. Otherwise, if a canary harmed only some users, the test
    might put most of its weight on the unharmed users.
    """
    spread = chance * (1 - chance)
    linear = variance + margin * outlier * np.abs(1 - 2 * chance)
    best = 2 * margin / (linear + np.sqrt(linear * linear + 4 * spread * (margin * outlier) ** 2))
    stake: Floats = np.minimum(best, MOST_AT_RISK / (np.maximum(chance, 1 - chance) - spread * margin))
    return stake


def _sum_before(values: Floats) -> Floats:
    return np.cumsum(values) - values
