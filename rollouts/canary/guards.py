"""What a canary is judged on. Each guard turns a task's outcome into a loss from 0 to 1, where higher is worse."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean, median, quantiles

from ...core.display import dollars, duration
from ...tracing.outcomes import TaskOutcome
from ..plan import COST, FAILURES, LATENCY, GuardedScore, RolloutPlan

CALIBRATION_TASKS = 100
LOST = "lost"  # the status of a task that had not ended by its deadline
SLOW_TOLERANCE, SLOW_MARGIN = 0.025, 0.05  # as shares of tasks
COST_TOLERANCE, COST_MARGIN = 0.10, 0.25  # as shares of the baseline's mean cost
FREE_MARGIN = 0.05  # the share of tasks that may cost anything, where the baseline's cost nothing
MIN_SLOW_SECONDS = 0.1
MAX_DOUBTS = 0.05  # of an arm's units, above which a guard is unknown


@dataclass(frozen=True)
class BaselineProfile:
    """What is usual, from the control's first completed tasks. Those come before any unit that it is used on."""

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
    doubt: Callable[[TaskOutcome], bool] = lambda _: False  # that the loss cannot be known, though it should be
    max_doubts: float = MAX_DOUBTS
    mend: str = ""
    is_score: bool = False


def build_guards(plan: RolloutPlan, usual: BaselineProfile | None) -> list[CanaryGuard]:
    guards = [
        _failure_guard(plan.margin),
        *(_score_guard(metric, plan.margin) for metric in plan.metrics),
        _latency_guard(plan.slo_seconds or (usual.slow_seconds if usual else None)),
        _cost_guard(usual),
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
        doubt=lambda outcome: outcome.status == LOST,
        max_doubts=0.5,
        mend="have a task with no finished trace within the window. Check that spans arrive, and --window",
    )


def _score_guard(metric: GuardedScore, margin: float) -> CanaryGuard:
    return CanaryGuard(
        metric.name,
        metric.measure,
        0,
        margin,
        loss=lambda outcome: metric.loss(outcome.scores),
        doubt=lambda outcome: metric.is_out_of_range(outcome.scores),
        mend=metric.range_mend,
        is_score=True,
    )


def _latency_guard(slow_seconds: float | None) -> CanaryGuard:
    def loss(outcome: TaskOutcome) -> float | None:
        return None if slow_seconds is None else float(outcome.status == LOST or outcome.seconds > slow_seconds)

    measure = "slow tasks" if slow_seconds is None else f"tasks over {duration(slow_seconds * 1000)}"
    return CanaryGuard(LATENCY, measure, SLOW_TOLERANCE, SLOW_MARGIN, loss)


def _cost_guard(usual: BaselineProfile | None) -> CanaryGuard:
    def is_unknown(outcome: TaskOutcome) -> bool:
        return outcome.unpriced_calls > 0 or outcome.inexact_calls > 0

    def loss(outcome: TaskOutcome) -> float | None:
        if usual is None or is_unknown(outcome) or outcome.status == LOST:
            return None
        return _capped(outcome.cost_usd or 0, usual.cap_usd)

    if usual and usual.cap_usd:
        measure = f"cost, as a share of {dollars(usual.cap_usd)}"
        tolerance, margin = COST_TOLERANCE * usual.usual_cost, COST_MARGIN * usual.usual_cost
    else:
        measure, tolerance, margin = "tasks with a recorded cost" if usual else COST, 0, FREE_MARGIN
    mend = (
        "have a call with no price, or an inexact one. Give the price in checkrein.toml and start again, "
        "or start with --skip cost"
    )
    return CanaryGuard(COST, measure, tolerance, margin, loss, is_unknown, mend=mend)


def _capped(cost: float, cap: float) -> float:
    return min(cost / cap, 1) if cap else float(cost > 0)
