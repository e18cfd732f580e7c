"""A sequential test that stays valid when it is checked after every observation: a betting e-process.

The test imagines one gambler for each bet size, or "stake", in `STAKES`. Each starts with a wealth of 1, which every
observation multiplies by `1 + stake * observation`. The gamblers' mean wealth is the e-value. It is unlikely to grow
large unless the observations have a positive mean, so a large e-value is evidence that they do.
"""

import math

STAKES = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 1, 2, 4, 8)
MOST_AT_RISK = 0.75  # the largest share of its wealth that a stake can lose on one observation


class EProcess:
    """A sequential test of whether a stream of observations has a mean above 0. `evidence` is its e-value.

    If no observation has an expected value above 0, the chance that `evidence` ever reaches 1/alpha is at most alpha
    (Ville's inequality). For example, it reaches 20 at most 5% of the time.
    """

    def __init__(self) -> None:
        self.log_wealth = [0.0] * len(STAKES)

    def add(self, gain: float, bound: float) -> None:
        """Add one observation, `gain`, to the test.

        `bound` is a positive number such that the observation could not have been below `-bound`.
        """
        self.log_wealth = [
            wealth + math.log1p(min(stake, MOST_AT_RISK / bound) * gain)
            for wealth, stake in zip(self.log_wealth, STAKES, strict=True)
        ]

    @property
    def evidence(self) -> float:
        """The current e-value."""
        return sum(math.exp(min(wealth, 700)) for wealth in self.log_wealth) / len(STAKES)  # exp overflows above 700
