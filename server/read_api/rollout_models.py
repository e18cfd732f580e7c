"""The models of the read API's responses about rollouts."""

from typing import Any, Literal, Self

from pydantic import Field

from ...rollouts.display import GuardScale
from ...rollouts.plan import RolloutPlan
from ...rollouts.records import GuardEvidence, RolloutStatus
from ...rollouts.report import is_stale
from ...rollouts.shadow import compare_shadow
from .fields import High, Low, NextCursor, ResponseModel, Time, utc_time
from .run_models import MetricVerdict


class GuardVerdict(ResponseModel):
    """One guard's evidence, on the metric's own scale. The interval is valid however often it is read."""

    name: str
    measures: str = Field(description="What the figures are, in words.")
    unit: Literal["rate", "score", "cost"] = Field(
        description="A rate is from 0 to 1, and a cost is a multiple of the baseline's usual cost per task."
    )
    lower_is_better: bool
    verdict: Literal["harmful", "safe", "undecided", "unknown"]
    baseline: float | None = Field(description="The baseline's mean, at the latest share.")
    candidate: float | None = Field(description="The candidate's mean, at the latest share.")
    difference: float | None = Field(description="The candidate minus the baseline, over all shares.")
    low: Low
    high: High
    units: int = Field(description="The users, conversations or tasks that were tested, in both arms.")
    note: str | None = Field(description="Why the guard cannot be measured.")

    @classmethod
    def of(cls, guard: GuardEvidence, plan: RolloutPlan) -> Self:
        """Build the model from a guard's evidence.

        The stored figures are losses, for which higher is always worse. They are converted to the metric's own scale,
        such as a pass rate.
        """
        scale = GuardScale.of(guard, plan)

        def scaled(loss: float | None, start: float = 0) -> float | None:
            return None if loss is None else round(start + scale.slope * loss, 12)

        low, high = (guard.high, guard.low) if scale.higher_is_better else (guard.low, guard.high)
        return cls.build(
            guard,
            measures=scale.label,
            unit=scale.kind,
            lower_is_better=not scale.higher_is_better,
            baseline=scaled(guard.baseline, scale.best),
            candidate=scaled(guard.candidate, scale.best),
            difference=scaled(guard.difference),
            low=scaled(low),
            high=scaled(high),
        )


class RolloutItem(ResponseModel):
    """A canary, a shadow or a watch, with the evidence of its last check."""

    id: str
    name: str = Field(description="The prompt's name or, in a watch, the agent's.")
    mode: Literal["canary", "shadow", "watch"]
    baseline: str
    candidate: str
    env: str | None
    state: Literal["running", "promoted", "rolled_back", "finished", "safe", "worse"]
    reason: str = Field(description="Why the rollout is in this state, in words.")
    share: float | None = Field(description="The candidate's share of users. Null if a watch was not told it.")
    started_time: Time
    changed_time: Time = Field(description="When the state or the share last changed.")
    checked_time: Time
    check_is_overdue: bool
    ready: bool = Field(description="Whether the evidence allows promotion.")
    alarm: str | None = Field(description="Why the arms cannot be compared.")
    tasks: int = Field(description="In both arms.")
    candidate_tasks: int
    spent_usd: float | None = Field(description="What the candidate's calls with a price have cost.")
    guards: list[GuardVerdict]

    @classmethod
    def of(cls, status: RolloutStatus, **given: Any) -> Self:
        rollout, latest = status.rollout, status.latest
        return cls.build(
            rollout,
            reason=status.reason,
            share=None if rollout.mode == "watch" and not rollout.share else rollout.share,
            started_time=utc_time(rollout.started_ns),
            changed_time=utc_time(rollout.changed_ns),
            checked_time=utc_time(latest.time_ns),
            check_is_overdue=is_stale(status),
            guards=[GuardVerdict.of(guard, status.plan) for guard in latest.guards],
            **{name: getattr(latest, name) for name in ("ready", "alarm", "tasks", "candidate_tasks", "spent_usd")},
            **given,
        )


class RolloutList(ResponseModel):
    rollouts: list[RolloutItem]
    next_cursor: NextCursor


class DecisionItem(ResponseModel):
    time: Time
    action: str = Field(description="Such as started, ramped, promoted or rolled_back.")
    share: float | None = Field(description="The candidate's share after the decision.")
    by: str
    reason: str


class RolloutDetail(RolloutItem):
    """A rollout with its decisions."""

    margin: float = Field(description="The most harm that is accepted, as a share of tasks or of a score's range.")
    manual: bool = Field(description="Whether promotion waits for a person.")
    deadline_time: Time = Field(description="When the rollout ends if it is still undecided.")
    decisions: list[DecisionItem] = Field(description="Oldest first.")
    shadow_metrics: list[MetricVerdict] | None = Field(description="How a shadow compares with production.")

    @classmethod
    def of_status(cls, status: RolloutStatus) -> Self:
        mode = status.rollout.mode
        decisions = [
            DecisionItem.build(each, time=utc_time(each.time_ns), share=each.share or (None if mode == "watch" else 0))
            for each in status.decisions
        ]
        return cls.of(
            status,
            margin=status.plan.margin,
            manual=status.plan.manual,
            deadline_time=utc_time(status.deadline_ns),
            decisions=decisions,
            shadow_metrics=list(map(MetricVerdict.of, compare_shadow(status).metrics)) if mode == "shadow" else None,
        )
