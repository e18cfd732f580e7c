"""Grouping of a canary's tasks into units, which are the independent observations in its statistical tests.

A unit is a user, or else a conversation, or else a single task. One user's tasks are correlated, so together they count
as one observation. Its value is the mean loss of the tasks that began within `plan.window_seconds` of the user's first
task.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ...tracing.queries.records import TaskOutcome
from ..plan import RolloutPlan
from .guards import LOST, CanaryGuard, has_failed

MAX_TASKS_PER_UNIT = 10  # a unit's later tasks are not tested


@dataclass(slots=True)
class AssignedTask:
    """A task that was assigned to an arm of a canary, and has not yet been counted in the tests."""

    trace_id: str
    unit: str
    canary: bool
    share: float
    arrived_ns: int
    outcome: TaskOutcome | None  # set once it is final
    assigned_ns: int = 0  # by the agent's clock; `arrived_ns` is by the controller's

    def final_outcome(self, latest: TaskOutcome | None, plan: RolloutPlan, now_ns: int) -> TaskOutcome | None:
        """Return the task's final outcome, or None if its trace or its scores may still arrive.

        `latest` is what the task's trace shows so far. A task that has not ended within `plan.window_seconds` gets the
        status `LOST`. That holds even if it has finished since, so that the result does not depend on when the
        controller checks.
        """
        if latest and latest.status != "incomplete" and latest.seconds <= plan.window_seconds:
            is_scored = all(metric.name in latest.scores for metric in plan.metrics)
            is_over = latest.status != "suspended" and is_scored
            return latest if is_over or self.window_has_passed(plan, now_ns) else None
        if self.window_has_passed(plan, now_ns):
            return dataclasses.replace(latest or TaskOutcome(self.trace_id, LOST, 0, None), status=LOST)
        return None

    def window_has_passed(self, plan: RolloutPlan, now_ns: int) -> bool:
        return now_ns - self.arrived_ns >= plan.window_seconds * 1e9


@dataclass(slots=True)  # not frozen, which would triple the time that each check takes to load the units
class Unit:
    """A tested user, conversation or task, with its mean loss on each guard."""

    name: str | None  # None after its user was pruned
    canary: bool
    share: float
    chance: float  # the probability that it was assigned to the canary
    losses: dict[str, float]  # by the guard's name
    unknown_guards: list[str] = field(default_factory=list)  # guards that could not measure one of its tasks
    earlier: dict[str, list[float]] = field(default_factory=dict)  # the sum and the number of its earlier losses
    stands_for: int = 1  # in a watch, the number of its tasks from which the tested one was picked


@dataclass(frozen=True)
class ClosedUnit:
    """The tasks of one unit (a user, conversation or single task), ready to be added to the canary's statistical tests.

    "Closed" means that the outcomes to be tested can no longer change. All the tasks were assigned while the canary had
    the same share of traffic.
    """

    tasks: list[AssignedTask]
    tested: list[TaskOutcome]  # the outcomes that count; empty if the unit was already tested
    chance: float

    def to_unit(self, guards: Sequence[CanaryGuard], earlier: Sequence[TaskOutcome] = ()) -> Unit:
        """Return a `Unit` that holds the mean loss of this unit's tested tasks on each of `guards`.

        `earlier` holds the outcomes of the tasks that the same user or conversation had before it was assigned to its
        arm. The sum and the number of their losses are stored in the `Unit` too.
        """
        means = {name: sum(values) / len(values) for name, values in _losses(guards, self.tested).items()}
        sums = {name: [sum(values), len(values)] for name, values in _losses(guards, earlier).items()}
        unknown_guards = [guard.name for guard in guards if any(map(guard.is_unknown, self.tested))]
        first = self.tasks[0]
        return Unit(first.unit, first.canary, first.share, self.chance, means, unknown_guards, sums)

    @property
    def baseline_outcomes(self) -> list[TaskOutcome]:
        """The outcomes that this unit contributes to a `BaselineProfile`.

        They are the outcomes of its tested tasks that did not fail. A unit in the candidate's arm contributes none.
        """
        return [] if self.tasks[0].canary else [each for each in self.tested if not has_failed(each)]


def close_units(
    tasks: Sequence[AssignedTask], earlier: Sequence[Unit], plan: RolloutPlan, now_ns: int
) -> Iterator[ClosedUnit]:
    """Group `tasks` into units, and yield the units whose results are final, in the order of their assignment.

    Stop at the first unit that is not final. Skipping it would bias the tests towards the arm whose tasks finish
    sooner.

    `earlier` holds the units that were already tested. When the canary's share of traffic increases, a unit's later
    tasks form a new group. If the unit was in the control arm, that group is tested too. The group's `chance` is then
    the probability that the increase moved the unit to the candidate's arm.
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


def _losses(guards: Sequence[CanaryGuard], outcomes: Sequence[TaskOutcome]) -> dict[str, list[float]]:
    """Measure `outcomes` on each of `guards`, and return a dict from the guard's name to its list of losses.

    A guard is left out if it can measure none of the outcomes.
    """
    if not outcomes:
        return {}
    losses = {g.name: [loss for each in outcomes if (loss := g.loss(each)) is not None] for g in guards}
    return {name: values for name, values in losses.items() if values}
