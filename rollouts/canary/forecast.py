"""Forecasts from earlier traffic how long a canary will take, and suggests settings that would make it faster."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ...core.display import plural
from ..plan import COST, LATENCY, MAX_SECONDS, RolloutPlan
from .evidence import Evidence
from .guards import BaselineProfile, build_guards, has_failed
from .ramp import MAX_UNITS, Arrivals, rounded, tasks_to_promotion
from .units import AssignedTask, close_units

MIN_TASKS = 10  # completed tasks that a forecast needs
HEADROOM = 1.5  # a suggestion must fit the time limit even if the canary takes this many times its median
WIDER_MARGINS = (0.01, 0.02, 0.03, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3)
_TIME_UNITS = (("day", 86_400), ("hour", 3600), ("minute", 60), ("second", 1))


@dataclass(frozen=True)
class Forecast:
    """The tasks and the time that a canary should need to promote a candidate that is as good as the baseline.

    `text` is the forecast in words. `tasks` and `seconds` are None if there is no estimate.
    """

    text: str
    tasks: int | None = None
    seconds: float | None = None


def forecast(name: str, plan: RolloutPlan, ended: Sequence[AssignedTask], total: int, seconds: float) -> Forecast:
    """Estimate how long a canary of the prompt `name` will take, from the tasks that used the prompt recently.

    There were `total` such tasks, over a period of `seconds`. `ended` holds the most recent of them with their final
    outcomes, oldest first.
    """
    place = f" in the environment {plan.env}" if plan.env else ""
    completed = sum(1 for task in ended if task.outcome and not has_failed(task.outcome))
    if completed < MIN_TASKS:
        return Forecast(
            f"In the last week, {plural(completed, 'task')} completed with {name}{place}. "
            "That is too few to estimate how long a decision will take."
        )
    past = _PastTraffic(plan, ended, total / seconds)
    traffic = f"In the last {_length(seconds)}, {plural(total, 'task')} used {name}{place}."
    if not math.isfinite(tasks := past.tasks_needed(plan)):
        lack = "They come from too few users or conversations to show that an equal version is safe."
        return Forecast(" ".join([traffic, lack, _advice(name, plan, past), *past.obstacles]))
    needed = past.seconds_needed(plan)
    sentences = [
        traffic,
        f"At that rate, promoting an equal version should take about {_length(needed)} ({rounded(tasks):,} tasks), "
        "and can take twice as long.",
    ]
    if needed * HEADROOM > plan.max_seconds:
        fit = "is more than" if needed > plan.max_seconds else "is close to"
        sentences += [f"That {fit} the --max-time of {_length(plan.max_seconds)}.", _advice(name, plan, past)]
    return Forecast(" ".join([*sentences, *past.obstacles]), rounded(tasks), round(needed))


class _PastTraffic:
    """Estimates how long a canary will take, from the tasks that ran before it started.

    The tasks are grouped into units and measured on the guards, just as the canary's own tasks will be.
    """

    def __init__(self, plan: RolloutPlan, ended: Sequence[AssignedTask], tasks_per_second: float) -> None:
        outcomes = [task.outcome for task in ended if task.outcome]
        usual = [each for each in outcomes if not has_failed(each)]
        self._profile = BaselineProfile.of([each.seconds for each in usual], [each.cost_usd or 0 for each in usual])
        guards = build_guards(plan, self._profile)
        after_last_window = ended[-1].arrived_ns + math.ceil(plan.window_seconds + 1) * 10**9
        units = [closed.to_unit(guards) for closed in close_units(ended, [], plan, after_last_window)]
        self._evidence = Evidence(units, guards)
        self._unknown = {g.name: note for g in guards if (note := self._evidence.why_unknown(g, min_units=0))}
        first_tasks = np.sort(np.unique([task.unit for task in ended], return_index=True)[1])
        counts = np.arange(len(ended) + 1.0)
        waits = any(task.unit != task.trace_id for task in ended) or any(
            metric.name not in each.scores for each in outcomes for metric in plan.metrics
        )
        distinct = np.searchsorted(first_tasks, counts).astype(float)
        self._arrivals = Arrivals(counts, distinct, tasks_per_second, plan.window_seconds if waits else 0)

    @property
    def obstacles(self) -> list[str]:
        """A warning for each guard that could not be measured on the past tasks, and so would block promotion.

        `tasks_needed` and `seconds_needed` leave those guards out.
        """
        return [
            f"Tasks like these would block promotion, because {name} is unknown: {note}."
            for name, note in self._unknown.items()
        ]

    def tasks_needed(self, plan: RolloutPlan) -> float:
        """Estimate how many tasks a canary with `plan` needs to promote a candidate that is as good as the baseline.

        Return infinity if the candidate would never be promoted. `plan` must have the same window and scores as the
        plan that was given to the constructor.
        """
        guards = [guard for guard in build_guards(plan, self._profile) if guard.name not in self._unknown]
        tasks = tasks_to_promotion(plan, guards, self._evidence, self._arrivals)
        return tasks if math.isfinite(tasks) and self._arrivals.units_in(np.array(tasks)) < MAX_UNITS else math.inf

    def seconds_needed(self, plan: RolloutPlan) -> float:
        return self.tasks_needed(plan) / self._arrivals.tasks_per_second


def _advice(name: str, plan: RolloutPlan, past: _PastTraffic) -> str:
    """Return a sentence that suggests the smallest changes to `plan` that let a canary end within its time limit."""
    options: list[str] = []
    for changes in (_higher_shares(plan), _wider_margins(plan), _combined_changes(plan)):
        if len(options) < 2:
            timed = ((flags, past.seconds_needed(changed)) for flags, changed in changes)
            fitting = ((flags, needed) for flags, needed in timed if needed * HEADROOM <= plan.max_seconds)
            options += [f"`{flags}` (about {_length(needed)})" for flags, needed in itertools.islice(fitting, 1)]
    if plan.max_seconds < (limit := 2 * past.seconds_needed(plan)) <= MAX_SECONDS:
        unit, seconds = _unit_for(limit)
        options.append(f"`--max-time {math.ceil(limit / seconds)}{unit[0]}`")
    if not options:
        return "No share or margin would do. Compare the versions with `checkrein eval`, or in a shadow."
    return f"To decide in time, run `checkrein rollout rollback {name}`, and start again with {' or '.join(options)}."


def _higher_shares(plan: RolloutPlan) -> Iterator[tuple[str, RolloutPlan]]:
    """Yield `(command-line flags, plan)` for variants of `plan` that start at higher and higher shares of traffic.

    A share of 50% is added if `plan` does not reach it, because an even split gives evidence fastest.
    """
    shares = plan.shares if plan.shares[-1] >= 0.5 else [*plan.shares, 0.5]
    for first in range(len(shares)):
        flags = "--canary " + ",".join(f"{share * 100:g}" for share in shares[first:])
        yield flags, dataclasses.replace(plan, shares=shares[first:])


def _wider_margins(plan: RolloutPlan) -> Iterator[tuple[str, RolloutPlan]]:
    for margin in WIDER_MARGINS:
        if margin > plan.margin:
            yield f"--margin {margin:g}", dataclasses.replace(plan, margin=margin)


def _combined_changes(plan: RolloutPlan) -> Iterator[tuple[str, RolloutPlan]]:
    """Yield `(command-line flags, plan)` for variants of `plan` with a share of 50% and wider and wider margins.

    The same variants then follow with the latency and cost guards turned off, because `--margin` does not widen the
    margins of those two guards.
    """
    for skipped in ([], [guard for guard in (LATENCY, COST) if guard not in plan.skip]):
        even = dataclasses.replace(plan, shares=[0.5], skip=[*plan.skip, *skipped])
        for margin, changed in (("", even), *_wider_margins(even)):
            yield " ".join(filter(None, ["--canary 50", margin, *(f"--skip {guard}" for guard in skipped)])), changed


def _unit_for(seconds: float) -> tuple[str, int]:
    """Choose the unit of time in which to show `seconds`, and return `(name, length in seconds)`.

    It is the largest of "day", "hour" and "minute" that fits into `seconds` at least twice, or else "second".
    """
    return next((unit for unit in _TIME_UNITS if seconds >= 2 * unit[1]), _TIME_UNITS[-1])


def _length(seconds: float) -> str:
    unit, length = _unit_for(seconds)
    return plural(max(round(seconds / length), 1), unit)
