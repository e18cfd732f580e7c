"""Evidence that may be looked at after every observation: an average of betting e-processes."""

import math

STAKES = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 1, 2, 4, 8)
MOST_AT_RISK = 0.75  # of a bettor's wealth, on one observation


class EProcess:
    """While no gain has a mean above 0, the chance that `evidence` ever reaches 1/alpha is at most alpha."""

    def __init__(self) -> None:
        self.log_wealth = [0.0] * len(STAKES)

    def add(self, gain: float, bound: float) -> None:
        """`gain` could not have been below `-bound`."""
        self.log_wealth = [
            wealth + math.log1p(min(stake, MOST_AT_RISK / bound) * gain)
            for wealth, stake in zip(self.log_wealth, STAKES, strict=True)
        ]

    @property
    def evidence(self) -> float:
        return sum(math.exp(min(wealth, 700)) for wealth in self.log_wealth) / len(STAKES)  # more would overflow
