"""The guards of a canary. Each maps a task's outcome to a loss from 0 to 1, where higher is worse.

To add a guard, write a function that returns a `CanaryGuard`, and list it in `build_guards`. Also add its name to
the built-in guards in `rollouts/plan.py`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean, median, quantiles

from ...core.display import dollars, duration
from ...tracing.queries.records import TaskOutcome
from ..plan import (
    COST,
    COST_MARGIN,
    COST_TOLERANCE,
    FAILURES,
    FREE_MARGIN,
    LATENCY,
    MAX_UNKNOWN_SHARE,
    SLOW_MARGIN,
    SLOW_TOLERANCE,
    GuardedScore,
    RolloutPlan,
)

CALIBRATION_TASKS = 100  # completed control tasks from which the baseline's profile is computed
LOST = "lost"  # the status of a task that had not ended by its deadline
MIN_SLOW_SECONDS = 0.1  # no shorter task counts as slow, unless the plan sets an SLO


@dataclass(frozen=True)
class BaselineProfile:
    """The baseline's usual latency and cost, which define "slow" and "expensive" for the latency and cost guards.

    The profile is computed from the control arm's first completed tasks. It is used only to measure the units that come
    after those tasks, so it cannot bias the tests.
    """

    slow_seconds: float  # a task that takes longer is slow
    cap_usd: float  # the cost that maps to a loss of 1
    usual_cost: float  # the mean cost, as a loss

    @classmethod
    def of(cls, seconds: Sequence[float], costs: Sequence[float]) -> "BaselineProfile":
        """Compute the profile from the durations (`seconds`) and `costs` of completed tasks.

        `slow_seconds` is the 95th percentile of the durations, but at least 1.25 times their median and
        `MIN_SLOW_SECONDS`. `cap_usd` is the 99th percentile of the costs, but at least twice their mean. These minimums
        matter when all tasks are alike: without them, a tiny delay would count as slow, and any extra cost would be
        hidden by the cap.
        """
        slow = max(quantiles(seconds, n=20, method="inclusive")[-1], 1.25 * median(seconds), MIN_SLOW_SECONDS)
        cap = max(quantiles(costs, n=100, method="inclusive")[-1], 2 * fmean(costs))
        return cls(slow, cap, fmean(_capped(cost, cap) for cost in costs))


@dataclass(frozen=True)
class CanaryGuard:
    """One measure on which the candidate must be no worse than the baseline.

    Attributes:
        name: The key under which its losses are stored.
        measure: A description of the loss, such as "failed tasks".
        tolerance: Evidence that the mean loss rose by more than this rolls the candidate back.
        margin: Evidence that the mean loss rose by less than this shows safety.
        loss: Returns a task's loss, or None if the task has no value for this guard.
        is_unknown: Returns whether a task should have a valid loss but lacks one, as with an unpriced call.
        max_unknown_share: The verdict is "unknown" if more than this share of an arm's units have a task for which
            `is_unknown` is true.
        advice: Completes the sentence "N of the candidate's M units ..." when the verdict is "unknown".
        is_score: Whether the guard reads a score, which some tasks may not get.
    """

    name: str
    measure: str
    tolerance: float
    margin: float
    loss: Callable[[TaskOutcome], float | None]
    is_unknown: Callable[[TaskOutcome], bool] = lambda _: False
    max_unknown_share: float = MAX_UNKNOWN_SHARE
    advice: str = ""
    is_score: bool = False


def build_guards(plan: RolloutPlan, profile: BaselineProfile | None) -> list[CanaryGuard]:
    """Return the guards that `plan` calls for: failures, each guarded score, latency and cost, except those it skips.

    `profile` is None until enough baseline tasks have completed. Until then, the cost guard gives no values, and the
    latency guard gives values only if the plan sets `slo_seconds`.
    """
    guards = [
        _failure_guard(plan.margin),
        *(_score_guard(metric, plan.margin) for metric in plan.metrics),
        _latency_guard(plan.slo_seconds or (profile.slow_seconds if profile else None)),
        _cost_guard(profile),
    ]
    return [guard for guard in guards if guard.name not in plan.skip]


def has_failed(outcome: TaskOutcome) -> bool:
    """Return whether a task failed. A suspended task, such as one that waits for approval, has not failed."""
    return outcome.status not in ("completed", "suspended")


def _failure_guard(margin: float) -> CanaryGuard:
    """Return the guard on the share of tasks that fail.

    A task whose finished trace does not arrive in time counts as failed. If tracing is broken, both arms therefore fail
    equally, which would look safe. To prevent that, the verdict is "unknown" if more than half of an arm's units have
    such a task.
    """
    return CanaryGuard(
        FAILURES,
        "failed tasks",
        0,
        margin,
        loss=lambda outcome: float(has_failed(outcome)),
        is_unknown=lambda outcome: outcome.status == LOST,
        max_unknown_share=0.5,
        advice="have a task with no finished trace within the window. Check that spans arrive, and --window",
    )


def _score_guard(metric: GuardedScore, margin: float) -> CanaryGuard:
    return CanaryGuard(
        metric.name,
        metric.measure,
        0,
        margin,
        loss=lambda outcome: metric.loss(outcome.scores),
        is_unknown=lambda outcome: metric.is_out_of_range(outcome.scores),
        advice=metric.out_of_range_advice,
        is_score=True,
    )


def _latency_guard(slow_seconds: float | None) -> CanaryGuard:
    def loss(outcome: TaskOutcome) -> float | None:
        return None if slow_seconds is None else float(outcome.status == LOST or outcome.seconds > slow_seconds)

    measure = "slow tasks" if slow_seconds is None else f"tasks over {duration(slow_seconds * 1000)}"
    return CanaryGuard(LATENCY, measure, SLOW_TOLERANCE, SLOW_MARGIN, loss)


def _cost_guard(profile: BaselineProfile | None) -> CanaryGuard:
    def is_unknown(outcome: TaskOutcome) -> bool:
        return outcome.unpriced_calls > 0 or outcome.inexact_calls > 0

    def loss(outcome: TaskOutcome) -> float | None:
        if profile is None or is_unknown(outcome) or outcome.status == LOST:
            return None
        return _capped(outcome.cost_usd or 0, profile.cap_usd)

    if profile and profile.cap_usd:
        measure = f"cost, as a share of {dollars(profile.cap_usd)}"
        tolerance, margin = COST_TOLERANCE * profile.usual_cost, COST_MARGIN * profile.usual_cost
    else:
        measure, tolerance, margin = "tasks with a recorded cost" if profile else COST, 0, FREE_MARGIN
    advice = (
        "have a call with no price, or an inexact one. Give the price in checkrein.toml and start again, "
        "or start with --skip cost"
    )
    return CanaryGuard(COST, measure, tolerance, margin, loss, is_unknown, advice=advice)


def _capped(cost: float, cap: float) -> float:
    """Convert `cost` to a loss from 0 to 1, by dividing it by `cap`. Any cost above `cap` gives 1.

    If `cap` is 0, a cost of 0 gives 0.
    """
    return min(cost / cap, 1) if cap else float(cost > 0)
