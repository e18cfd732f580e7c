"""When a canary's share of traffic may rise, and how much traffic it takes to reach promotion."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...evals.statistics.non_inferiority import chance_to_gain
from ...evals.statistics.two_arms import Floats
from ..plan import EVIDENCE_NEEDED, RolloutPlan
from .evidence import Evidence
from .guards import CanaryGuard

MAX_UNITS = 100_000
LATER_STEP_FACTOR = 3  # after the first ramp, each further one needs this many times `plan.ramp_after` canary units
MAX_MARGINS = 10  # however small the next share is, a ramp must rule out harm of this many margins
_TASK_COUNTS = np.geomspace(1, 1e9, 600)  # the numbers of tasks that an estimate tries at each share


def margins_to_rule_out(next_share: float) -> float:
    """Return how large a harm must be ruled out before a canary gets `next_share` of the traffic, in margins.

    The result is `1 / next_share`, but at most `MAX_MARGINS`. For example, a share of 25% gives 4. If a quarter of the
    users are harmed by less than 4 margins, the average harm over all users is less than one margin.
    """
    return min(1 / next_share, MAX_MARGINS)


def harm_to_rule_out(guard: CanaryGuard, next_share: float) -> float:
    """Return the rise in `guard`'s mean loss that must be ruled out before a canary gets `next_share` of traffic."""
    return min(guard.margin * margins_to_rule_out(next_share), 1)


def units_for_ramp(plan: RolloutPlan, share: float) -> int:
    """Return how many of the candidate's units must be tested at `share` before the share may rise.

    The result is 1 if `plan.ramp_after` is not set.
    """
    if plan.ramp_after is None:
        return 1
    return plan.ramp_after * (1 if share == plan.shares[0] else LATER_STEP_FACTOR)


@dataclass(frozen=True)
class Arrivals:
    """How fast tasks and new units arrive.

    Attributes:
        tasks: The x values of a curve that says how many distinct units a stretch of traffic has. They rise from 0.
        units: The y values of that curve: `tasks[i]` consecutive tasks come from `units[i]` distinct units.
        tasks_per_second: The rate of tasks.
        delay_seconds: The time from a unit's first task until the unit is tested.
    """

    tasks: Floats
    units: Floats
    tasks_per_second: float
    delay_seconds: float = 0

    def units_in(self, tasks: Floats) -> Floats:
        """Return, for each count in `tasks`, the number of distinct units to expect among that many consecutive tasks.

        Larger counts than were observed are extrapolated, at the rate at which new units arrived in the second half of
        the observed tasks.
        """
        half = self.tasks[-1] / 2
        rate = (self.units[-1] - np.interp(half, self.tasks, self.units)) / half
        units: Floats = np.interp(tasks, self.tasks, self.units) + rate * np.maximum(tasks - self.tasks[-1], 0)
        return units


@dataclass(frozen=True)
class RampPosition:
    """How far a running canary has got.

    Attributes:
        share: The candidate's current share of traffic.
        seconds: How long the canary has had that share.
        canary_units: The number of the candidate's units that were tested at that share.
    """

    share: float
    seconds: float
    canary_units: int


def tasks_to_promotion(
    plan: RolloutPlan,
    guards: Sequence[CanaryGuard],
    evidence: Evidence,
    arrivals: Arrivals,
    position: RampPosition | None = None,
) -> float:
    """Estimate the median number of further tasks until a candidate that is as good as the baseline is promoted.

    The tasks of both arms count. Return infinity if the traffic never gives enough evidence.

    For a running canary, pass its `position` and its `evidence`. For a canary that has not begun, omit `position`.
    `evidence` is then used only to learn how much the losses vary.
    """
    now = position or RampPosition(plan.shares[0], 0, 0)
    shares = [share for share in plan.shares if share >= now.share]
    start, tested = 0.0, list[tuple[Floats, float]]()  # `tested` has the units of earlier shares, with their chance
    for last_share, share, next_share in zip([0, *shares], shares, [*shares[1:], 1], strict=False):
        entering = _entering(arrivals, start, _TASK_COUNTS, last_share, share)
        is_first, is_last = share == now.share, next_share == 1
        canary_units = is_first * now.canary_units + sum(units * chance for units, chance in entering)
        passes = np.where(canary_units >= (1 if is_last else units_for_ramp(plan, share)), 1.0, 0.0)  # a probability
        for guard in guards if is_last or plan.ramp_after is None else ():
            harm = harm_to_rule_out(guard, next_share)
            so_far = evidence.safety(guard, harm) if position else 1
            if so_far < EVIDENCE_NEEDED and evidence.can_forecast(guard):
                parts = (part for part in (*tested, *entering) if np.any(part[0]))
                gained = sum(units * evidence.growth(guard, harm, chance) for units, chance in parts)
                passes *= chance_to_gain(EVIDENCE_NEEDED / max(so_far, 1e-300), np.asarray(gained))
        if not (is_enough := passes >= 0.5).any():
            return math.inf
        length = _TASK_COUNTS[is_enough.argmax()] + arrivals.delay_seconds * arrivals.tasks_per_second
        if not is_last:
            length = max(length, (plan.window_seconds - is_first * now.seconds) * arrivals.tasks_per_second)
        tested += _entering(arrivals, start, np.array(length), last_share, share)
        start += float(length)
    return start


def rounded(tasks: float) -> int | None:
    """Round an estimated number of tasks to two significant digits. The result is never less than 10.

    Return None if `tasks` is infinite.
    """
    return int(float(f"{max(tasks, 10):.2g}")) if math.isfinite(tasks) else None


def _entering(
    arrivals: Arrivals, start: float, length: Floats, last_share: float, share: float
) -> list[tuple[Floats, float]]:
    """Estimate how many units are added to the tests during the stage in which the canary's share is `share`.

    The stage begins after `start` tasks, and lasts for `length` tasks. The share in the stage before was `last_share`.

    Returns:
        Two pairs of `(number of units, probability of getting the candidate)`. The first is for units never seen
        before. The second is for units that were in the control arm and come back.
    """
    new = arrivals.units_in(start + length) - arrivals.units_in(np.array(start))
    returning = np.maximum(arrivals.units_in(length) - new, 0) * (1 - last_share)
    return [(new, share), (returning, (share - last_share) / (1 - last_share))]
