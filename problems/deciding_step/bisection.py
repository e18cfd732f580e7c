"""The search for the deciding step, on plain numbers. docs/internals/statistics.md explains the method.

A fork "at" step k keeps the recorded steps before k, and runs the rest live. So step k is the deciding step if forks at
k often succeed, and forks at k + 1 do not. That fall in the success rate is called the drop.

The search has two stages. First, a Bayesian bisection proposes a step k. Then new forks at k and at k + 1 test that
step, and measure the two success rates. The Bayesian model only chooses where to fork. So the test and the confidence
intervals are valid even if that model's assumptions are wrong.
"""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from .records import ForkCount, ForkRate, StepVerdict

ForkOutcome = Literal["succeeded", "failed", "blocked"]
_Floats = NDArray[np.float64]

ALPHA = 0.05
RARELY = 0.3  # a task fails from the start if its rate of success is shown to be below this
MIN_PAIRS = 5  # fewer pairs of forks would give intervals that say almost nothing

_FIRST_SHARE = 0.75  # the first step that is tested gets this share of ALPHA, and each later one this share of the rest
# The probabilities at which to start testing a step, to stop testing it, and to conclude that forks often succeed
# whichever steps they keep.
_START_TEST, _LEAVE_TEST, _NO_DROP = 0.7, 0.3, 0.97
_RATES = np.array([0.01, 0.05, 0.15, 0.35, 0.5, 0.65, 0.8, 0.95])
_DROPS = np.array([(high, low) for high in _RATES for low in _RATES if low <= high / 3 and high > RARELY])
_START_PRIOR = (0.5, 2.0)  # a beta prior that narrows the interval for forks at step 1 when they rarely succeed


@dataclass
class _StepTest:
    """A sequential test of whether forks that run a step again succeed more often than forks that keep it."""

    step: int
    alpha: float
    expected: tuple[float, float]  # the success rates of forks at `step` and `step + 1`, as estimated before the test
    before: list[ForkOutcome] = field(default_factory=list)
    after: list[ForkOutcome] = field(default_factory=list)
    e_value: float = 1.0

    @property
    def is_mid_pair(self) -> bool:
        return len(self.before) > len(self.after)

    @property
    def has_passed(self) -> bool:
        return len(self.after) >= MIN_PAIRS and self.e_value >= 1 / self.alpha

    def add(self, outcome: ForkOutcome, high: float, low: float) -> None:
        """Add a fork's outcome. Forks come in pairs: the first runs the step again, and the second keeps it.

        `high` and `low` are the estimated success rates of the first and the second fork. They must be estimated before
        the pair begins.

        A fork is "blocked" if its outcome is unknown because a write tool did not run. To be cautious, a blocked fork
        counts as evidence that this is not the deciding step. So it counts as a failure if it is the first of its pair,
        and as a success if it is the second.
        """
        (self.after if self.is_mid_pair else self.before).append(outcome)
        if not self.is_mid_pair:
            first, second, mean = self.before[-1] == "succeeded", outcome != "failed", (high + low) / 2
            self.e_value *= _chance(first, high) * _chance(second, low) / (_chance(first, mean) * _chance(second, mean))

    def rates(self) -> tuple[ForkRate, ForkRate]:
        high, low = ((0.25 + 3 * rate, 0.25 + 3 * (1 - rate)) for rate in self.expected)
        return _rate(self.step, self.before, high, self.alpha), _rate(self.step + 1, self.after, low, self.alpha)


class Bisection:
    """Chooses where to fork a trace that has `steps` steps, and decides from the outcomes which step is deciding.

    While `verdict` is None, fork at `next_step()` and pass the outcome to `add`. Do not add a fork that has no result.

    Attributes:
        verdict: "found", "fails_from_start" or "cannot_tell". It is None until the forks give enough evidence.
        step: The deciding step, if one was found.
    """

    def __init__(self, steps: int) -> None:
        self.verdict: StepVerdict | None = None
        self.step: int | None = None
        self._outcomes: dict[int, list[ForkOutcome]] = defaultdict(list)
        # `_drop[i, j]` is the probability that step i + 1 is the deciding step, with the success rates `_DROPS[j]`.
        # `_flat[j]` is the probability that no step decides, and that all forks succeed at the rate `_RATES[j]`.
        self._drop = np.full((steps, len(_DROPS)), 0.7 / (steps * len(_DROPS)))
        self._flat = np.where(_RATES < RARELY, 0.25 / (_RATES < RARELY).sum(), 0.05 / (_RATES > RARELY).sum())
        self._tests: dict[int, _StepTest] = {}
        self._test: _StepTest | None = None
        self._estimates = (0.5, 0.5)

    def next_step(self) -> int:
        """Return the step to fork at, from 1 to one past the last step."""
        if self._test:
            return self._test.step + self._test.is_mid_pair
        return 1 if self._flat[_RATES < RARELY].sum() > _START_TEST else self._most_informative()

    def add(self, step: int, outcome: ForkOutcome) -> None:
        """Add the outcome of a fork. Except for the first fork, `step` must be the result of `next_step`."""
        self._outcomes[step].append(outcome)
        if outcome != "blocked":
            self._update(step, outcome == "succeeded")
        if test := self._test:
            test.add(outcome, *self._estimates)
            if test.is_mid_pair:
                return
        if test and test.has_passed:
            self.verdict, self.step = "found", test.step
        elif step == 1 and self._start_rate().high < RARELY:
            self.verdict = "fails_from_start"
        elif self._flat[_RATES > RARELY].sum() > _NO_DROP:
            self.verdict = "cannot_tell"
        else:
            self._choose_test()

    def rates(self) -> tuple[ForkRate | None, ForkRate | None]:
        """Return `(before, after)`, the success rates on the two sides of the deciding step.

        `before` is the rate of forks that run the deciding step again, and `after` is the rate of forks that keep it.

        If no deciding step was found, `after` is None, and `before` is the rate of the forks that ran live from step 1.
        If no fork ran from step 1 either, both are None.
        """
        if self.step:
            return self._tests[self.step].rates()
        return self._start_rate() if self._outcomes.get(1) else None, None

    def likely_steps(self) -> list[int]:
        """Return the smallest set of steps that includes the deciding step with a probability of at least 80%.

        Return an empty list if that takes more than five steps, or more than half of all steps.
        """
        chances = self._drop.sum(axis=1)
        best = np.argsort(-chances, kind="stable")[: min(5, len(chances) // 2)]
        enough = np.flatnonzero(np.cumsum(chances[best]) >= 0.8)
        return sorted(int(index) + 1 for index in best[: enough[0] + 1]) if len(enough) else []

    def counts(self) -> list[ForkCount]:
        """Return the outcomes of all forks, by step."""
        counted = ((step, Counter(outcomes)) for step, outcomes in sorted(self._outcomes.items()))
        return [ForkCount(step, each["succeeded"], each["failed"], each["blocked"]) for step, each in counted]

    def _start_rate(self) -> ForkRate:
        return _rate(1, self._outcomes[1], _START_PRIOR, ALPHA)

    def _update(self, step: int, has_succeeded: bool) -> None:
        drops, flat = (_DROPS, _RATES) if has_succeeded else (1 - _DROPS, 1 - _RATES)
        self._drop[step - 1 :] *= drops[:, 0]
        self._drop[: step - 1] *= drops[:, 1]
        self._flat *= flat
        total = self._drop.sum() + self._flat.sum()
        self._drop /= total
        self._flat /= total

    def _choose_test(self) -> None:
        """Choose the step that the next pair of forks will test.

        If no step is likely enough to be the deciding one, none is chosen. The current test continues for as long as
        its step remains likely. If the search returns to a step that it tested earlier, that test keeps the evidence
        that it already has.
        """
        chances = self._drop.sum(axis=1)
        if not (self._test and chances[self._test.step - 1] >= _LEAVE_TEST):
            self._test, step = None, int(chances.argmax()) + 1
            if chances[step - 1] < _START_TEST:
                return
            alpha = ALPHA * _FIRST_SHARE * (1 - _FIRST_SHARE) ** len(self._tests)
            self._test = self._tests.setdefault(step, _StepTest(step, alpha, self._expected_rates(step)))
        self._estimates = self._expected_rates(self._test.step)

    def _expected_rates(self, step: int) -> tuple[float, float]:
        high, low = np.average(_DROPS, axis=0, weights=self._drop[step - 1])
        return float(high), float(low)

    def _most_informative(self) -> int:
        """Return the step at which a fork is expected to tell the most about which step is the deciding one."""
        chances = self._drop.sum(axis=1)
        high, low = (self._drop @ _DROPS).T

        def summed(earlier: _Floats, later: _Floats) -> _Floats:
            """Return one sum for each step that a fork can start at. Both arguments have one value per step.

            The sum takes the value in `earlier` for each step that the fork keeps, and the value in `later` for each
            step that it runs again.
            """
            sums: _Floats = np.append(0, np.cumsum(earlier)) + np.append(np.cumsum(later[::-1])[::-1], 0)
            return sums

        success = summed(low, high) + self._flat @ _RATES
        noise = summed(*(chances * _entropy(each / np.maximum(chances, 1e-300)) for each in (low, high)))
        # `noise` leaves out `_flat`, which would add the same amount at every step.
        return int(np.argmax(_entropy(success) - noise)) + 1


def _chance(has_succeeded: bool, rate: float) -> float:
    return rate if has_succeeded else 1 - rate


def _entropy(rates: _Floats) -> _Floats:
    rates = np.clip(rates, 1e-12, 1 - 1e-12)
    entropy: _Floats = -rates * np.log(rates) - (1 - rates) * np.log1p(-rates)
    return entropy


def _rate(step: int, outcomes: list[ForkOutcome], prior: tuple[float, float], alpha: float) -> ForkRate:
    """Return the success rate of the forks at `step`, with its confidence interval.

    A "blocked" fork has an unknown outcome. The lower bound counts it as a failure, and the upper bound as a success.
    """
    successes, forks = outcomes.count("succeeded"), len(outcomes)
    low, _ = _interval(successes, forks, prior, alpha)
    _, high = _interval(successes + outcomes.count("blocked"), forks, prior, alpha)
    return ForkRate(step, successes, forks, low, high)


def _interval(successes: int, forks: int, prior: tuple[float, float], alpha: float) -> tuple[float, float]:
    """Return a confidence interval for a success rate, rounded outward to thousandths.

    The interval is from a beta-binomial confidence sequence, so it is valid no matter when the search stops. `prior` is
    the two parameters of a beta distribution. It must be chosen before the forks run, and affects only the interval's
    width.
    """

    def log_beta(a: float, b: float) -> float:
        return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)

    failures, grid = forks - successes, np.arange(1, 1000)
    mixture = log_beta(prior[0] + successes, prior[1] + failures) - log_beta(*prior)
    kept = grid[successes * np.log(grid / 1000) + failures * np.log1p(-grid / 1000) >= mixture + math.log(alpha)]
    return (int(kept[0]) - 1) / 1000, (int(kept[-1]) + 1) / 1000
