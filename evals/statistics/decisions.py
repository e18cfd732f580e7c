"""From estimates to verdicts. Differences are signed so that more is better."""

from collections.abc import Sequence
from typing import Literal

from .estimate import ALPHA, Estimate

Verdict = Literal["better", "worse", "equivalent", "inconclusive"]


def holm(p_values: Sequence[float]) -> list[float]:
    """P-values adjusted so that the chance of any false finding in the family is at most alpha."""
    adjusted, highest = list(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, (len(p_values) - rank) * p_values[index])
        adjusted[index] = min(1.0, highest)
    return adjusted


def verdict(gain: float, p_value: float, cautious: Estimate, margin: float | None = None) -> Verdict:
    """`p_value` is adjusted for its family, and `cautious` is the interval that claims about a margin read."""
    if p_value < ALPHA:
        return "better" if gain > 0 else "worse"
    if margin is not None and -margin < cautious.low and cautious.high < margin:
        return "equivalent"
    return "inconclusive"
