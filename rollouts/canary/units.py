"""From tasks to units. One user's tasks are alike, so they count once: as their mean loss over a window."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from ...tracing.outcomes import TaskOutcome
from ..plan import RolloutPlan
from .guards import LOST, CanaryGuard, has_failed

MAX_TASKS_PER_UNIT = 10


@dataclass
class AssignedTask:
    """A task that was given an arm."""

    trace_id: str
    unit: str
    canary: bool
    share: float
    arrived_ns: int
    outcome: TaskOutcome | None  # once it is final

    def final(self, seen: TaskOutcome | None, plan: RolloutPlan, now_ns: int) -> TaskOutcome | None:
        """None while it is worth waiting. One that ends after its deadline is lost, whenever we come to look."""
        if seen and seen.status != "incomplete" and seen.seconds <= plan.window_seconds:
            is_scored = all(metric.name in seen.scores for metric in plan.metrics)
            is_over = seen.status != "suspended" and is_scored
            return seen if is_over or self.window_has_passed(plan, now_ns) else None
        if self.window_has_passed(plan, now_ns):
            return dataclasses.replace(seen or TaskOutcome(self.trace_id, LOST, 0, None), status=LOST)
        return None

    def window_has_passed(self, plan: RolloutPlan, now_ns: int) -> bool:
        return now_ns - self.arrived_ns >= plan.window_seconds * 1e9


@dataclass(frozen=True)
class Unit:
    name: str | None  # None once its user was pruned
    canary: bool
    share: float
    chance: float  # that it had of getting the canary
    losses: dict[str, float]  # by guard
    unknown_guards: list[str] = field(default_factory=list)  # the guards whose loss could not be known


@dataclass(frozen=True)
class ClosedUnit:
    """A unit's tasks at one share, once nothing more is awaited."""

    tasks: list[AssignedTask]
    tested: list[TaskOutcome]  # of the first few; none if the unit may not enter
    chance: float

    def unit(self, guards: Sequence[CanaryGuard]) -> Unit:
        losses = {g.name: [loss for each in self.tested if (loss := g.loss(each)) is not None] for g in guards}
        unknown_guards = [guard.name for guard in guards if any(map(guard.is_unknown, self.tested))]
        means = {name: fmean(values) for name, values in losses.items() if values}
        first = self.tasks[0]
        return Unit(first.unit, first.canary, first.share, self.chance, means, unknown_guards)

    @property
    def baseline_outcomes(self) -> list[TaskOutcome]:
        """Those that show what is baseline_outcomes for the baseline."""
        return [] if self.tasks[0].canary else [each for each in self.tested if not has_failed(each)]


def close_units(
    tasks: Sequence[AssignedTask], earlier: Sequence[Unit], plan: RolloutPlan, now_ns: int
) -> Iterator[ClosedUnit]:
    """In the order of assignment, up to the first unit that is still open. Any other order favours the quicker arm.

    A ramp cuts every window short. A control unit may then enter again, with the chance that the ramp moves it.
    """
    entered = {unit.name: (unit.share, unit.canary) for unit in earlier}
    groups: dict[tuple[str, float], list[AssignedTask]] = {}
    for task in tasks:
        groups.setdefault((task.unit, task.share), []).append(task)
    for (name, share), group in groups.items():
        first, (old_share, was_canary) = group[0], entered.get(name, (0.0, False))
        if was_canary or share <= old_share:
            yield ClosedUnit(group, [], 0)
            continue
        tested = [task for task in group[:MAX_TASKS_PER_UNIT] if not first.window_has_passed(plan, task.arrived_ns)]
        is_full = name == first.trace_id or len(tested) == MAX_TASKS_PER_UNIT or first.window_has_passed(plan, now_ns)
        outcomes = [task.outcome for task in tested if task.outcome]
        if not is_full or len(outcomes) < len(tested):
            return
        entered[name] = (share, first.canary)
        yield ClosedUnit(group, outcomes, (share - old_share) / (1 - old_share))
