"""A sequential test that stays valid when it is checked after every observation: a betting e-process.

Each of several fixed stakes bets on the observations, and its wealth is the product of `1 + stake * observation`. The
mean wealth over the stakes is the e-value.
"""

import math

STAKES = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 1, 2, 4, 8)
MOST_AT_RISK = 0.75  # the largest share of its wealth that a stake can lose on one observation


class EProcess:
    """An e-process against the null hypothesis that no gain has a mean above 0.

    Under that hypothesis, the chance that `evidence` ever reaches 1/alpha is at most alpha (Ville's inequality).
    """

    def __init__(self) -> None:
        self.log_wealth = [0.0] * len(STAKES)

    def add(self, gain: float, bound: float) -> None:
        """Add one observation. `-bound` is the lowest value that `gain` could have had."""
        self.log_wealth = [
            wealth + math.log1p(min(stake, MOST_AT_RISK / bound) * gain)
            for wealth, stake in zip(self.log_wealth, STAKES, strict=True)
        ]

    @property
    def evidence(self) -> float:
        """The current e-value."""
        return sum(math.exp(min(wealth, 700)) for wealth in self.log_wealth) / len(STAKES)  # exp overflows above 700
