"""What a canary is judged on. Each guard turns a task's outcome into a loss from 0 to 1, where higher is worse."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean, median, quantiles

from ...core.display import dollars, duration
from ...tracing.outcomes import TaskOutcome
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

CALIBRATION_TASKS = 100
LOST = "lost"  # the status of a task that had not ended by its deadline
MIN_SLOW_SECONDS = 0.1


@dataclass(frozen=True)
class BaselineProfile:
    """What is profile, from the control's first completed tasks. Those come before any unit that it is used on."""

    slow_seconds: float
    cap_usd: float
    usual_cost: float  # as a loss

    @classmethod
    def of(cls, seconds: Sequence[float], costs: Sequence[float]) -> "BaselineProfile":
        """Where tasks are all alike, a percentile alone would make a trifle count as slow, and hide any extra cost."""
        slow = max(quantiles(seconds, n=20, method="inclusive")[-1], 1.25 * median(seconds), MIN_SLOW_SECONDS)
        cap = max(quantiles(costs, n=100, method="inclusive")[-1], 2 * fmean(costs))
        return cls(slow, cap, fmean(_capped(cost, cap) for cost in costs))


@dataclass(frozen=True)
class CanaryGuard:
    name: str
    measure: str
    tolerance: float
    margin: float
    loss: Callable[[TaskOutcome], float | None]  # None where the task says nothing
    is_unknown: Callable[[TaskOutcome], bool] = lambda _: False  # that the loss cannot be known, though it should be
    max_unknown_share: float = MAX_UNKNOWN_SHARE
    advice: str = ""
    is_score: bool = False


def build_guards(plan: RolloutPlan, profile: BaselineProfile | None) -> list[CanaryGuard]:
    guards = [
        _failure_guard(plan.margin),
        *(_score_guard(metric, plan.margin) for metric in plan.metrics),
        _latency_guard(plan.slo_seconds or (profile.slow_seconds if profile else None)),
        _cost_guard(profile),
    ]
    return [guard for guard in guards if guard.name not in plan.skip]


def has_failed(outcome: TaskOutcome) -> bool:
    """A task that waits for a person has not."""
    return outcome.status not in ("completed", "suspended")


def _failure_guard(margin: float) -> CanaryGuard:
    """Where no traces arrive, both arms fail alike, and that is no safety."""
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
    return min(cost / cap, 1) if cap else float(cost > 0)
