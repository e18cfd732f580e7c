"""A metric's paired values, one pair a case, and the method that fits them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean, geometric_mean
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ..statistics.estimate import ALPHA, ROUNDING, Estimate, mean, padded_mean
from ..statistics.pass_fail import mcnemar
from ..statistics.ratios import geometric_ratio, ratio_of_totals
from ..summary import is_pass_fail, score_limits
from ..trial import Trial
from .metric import MIN_CASES, Kind, Method
from .pairing import Pairing

LATENCY_FLOOR_MS = 1.0
Values = Sequence[float | None]  # one a trial; None is missing


@dataclass(frozen=True)
class PairedSample:
    name: str
    kind: Kind
    trials: dict[str, tuple[Values, Values]]  # by case: the baseline's and the candidate's
    limits: tuple[float, float] | None = None
    pass_fail: bool = False

    @cached_property
    def means(self) -> dict[str, tuple[float, float]]:
        """The complete pairs, each side's repeats averaged."""
        both = {case: (_mean(before), _mean(after)) for case, (before, after) in self.trials.items()}
        return {case: (a, b) for case, (a, b) in both.items() if a is not None and b is not None}

    @cached_property
    def differences(self) -> NDArray[np.float64]:
        found = np.array([after - before for before, after in self.means.values()])
        return np.where(np.abs(found) < ROUNDING, 0, found)

    @cached_property
    def method(self) -> Method:
        if self.kind == "latency":
            return "geometric_ratio"
        if self.kind == "cost":
            return "paired_t" if self.means and ratio_of_totals(*self._sides()) is None else "ratio_of_totals"
        single = all(
            len(values) == 1 and values[0] in (0, 1, None) for sides in self.trials.values() for values in sides
        )
        return "mcnemar" if self.pass_fail and single else "paired_t"

    @property
    def enough(self) -> bool:
        """Whether there are cases enough for a verdict. The exact test is right for any number."""
        return len(self.means) >= (1 if self.method == "mcnemar" else MIN_CASES)

    @cached_property
    def extremes(self) -> tuple[float, float]:
        """The score's limits, or where it has none, the lowest and highest seen."""
        seen = _known([value for sides in self.trials.values() for values in sides for value in values])
        return self.limits or (min(seen, default=0), max(seen, default=1))

    @property
    def is_all_worst(self) -> bool:
        """Whether every compared trial has the lowest possible score, so that no loss could have shown."""
        return self.limits is not None and {v for pair in self.means.values() for v in pair} == {self.limits[0]}

    def missing(self, side: int) -> int:
        return sum(value is None for sides in self.trials.values() for value in sides[side])

    def level(self, side: int) -> float | None:
        """One side's average over the complete pairs, or with none, over what that side has."""
        paired = [means[side] for means in self.means.values()]
        values = paired or _known([_mean(sides[side]) for sides in self.trials.values()])
        if not values:
            return None
        return geometric_mean(values) if self.kind == "latency" else fmean(values)

    def estimate(self, alpha: float = ALPHA) -> Estimate | None:
        if self.method == "mcnemar" and self.means:
            return mcnemar(int(sum(self.differences > 0)), int(sum(self.differences < 0)), len(self.means), alpha)
        if len(self.means) < 2:
            return None
        if self.method == "paired_t":
            return mean(self.differences, alpha)
        return (geometric_ratio if self.kind == "latency" else ratio_of_totals)(*self._sides(), alpha)

    def shown_interval(self, estimate: Estimate | None) -> tuple[float | None, float | None]:
        """Within what the score's range allows. Scores that all agree give none, and nor do a few costs or times."""
        if estimate is None or (estimate.low == estimate.high and (self.kind == "score" or not self.enough)):
            return None, None
        width = self.limits[1] - self.limits[0] if self.limits else math.inf
        return max(estimate.low, -width), min(estimate.high, width)

    def cautious_estimate(self, alpha: float) -> Estimate | None:
        """What a claim about a margin reads."""
        if self.method == "paired_t" and self.limits and self.means:
            return padded_mean(self.differences, self.limits[1] - self.limits[0], alpha)
        return self.estimate(alpha)

    def filled(self, *, for_candidate: bool) -> Self:
        """With every missing score at the extreme that helps the candidate, or that hurts it."""
        if self.kind != "score" or not (self.missing(0) or self.missing(1)):
            return self
        before, after = self.extremes if for_candidate else self.extremes[::-1]
        trials: dict[str, tuple[Values, Values]] = {
            case: ([before if v is None else v for v in old], [after if v is None else v for v in new])
            for case, (old, new) in self.trials.items()
        }
        return replace(self, trials=trials)

    def _sides(self) -> tuple[list[float], list[float]]:
        return [before for before, _ in self.means.values()], [after for _, after in self.means.values()]


def score_sample(pairing: Pairing, name: str) -> PairedSample:
    trials = _read(pairing, lambda trials: [trial.score(name) for trial in trials])
    values = _known([value for sides in trials.values() for side in sides for value in side])
    limits = score_limits(values, pairing.baseline.info.ranges.get(name) or pairing.candidate.info.ranges.get(name))
    return PairedSample(name, "score", trials, limits, is_pass_fail(values, limits))


def cost_and_latency_samples(pairing: Pairing) -> list[PairedSample]:
    """Cost and latency, where either run says anything about them."""
    trials = pairing.baseline.trials + pairing.candidate.trials
    samples = []
    if any(trial.cost_usd is not None or trial.cost_notes for trial in trials):
        samples.append(PairedSample("cost", "cost", _read(pairing, _costs)))
    if any(trial.latency_ms is not None for trial in trials):
        samples.append(PairedSample("latency", "latency", _read(pairing, _latencies)))
    return samples


def _read(pairing: Pairing, read: Callable[[list[Trial]], Values]) -> dict[str, tuple[Values, Values]]:
    return {pair.case: (read(pair.baseline) or [None], read(pair.candidate) or [None]) for pair in pairing.pairs}


# A trial that an outage cut short says nothing about what the agent spends.
def _costs(trials: list[Trial]) -> Values:
    return [None if trial.outcome == "missing" else trial.cost_usd for trial in trials]


def _latencies(trials: list[Trial]) -> Values:
    times = (None if trial.outcome == "missing" else trial.latency_ms for trial in trials)
    return [None if time is None else max(time, LATENCY_FLOOR_MS) for time in times]


def _known(values: Values) -> list[float]:
    return [value for value in values if value is not None]


def _mean(values: Values) -> float | None:
    known = _known(values)
    return fmean(known) if known else None
