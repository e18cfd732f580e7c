"""What is known of a rollout, and what was decided."""

from dataclasses import dataclass, field
from typing import Literal

from ..versions.arms import Rollout
from .plan import RolloutPlan

Action = Literal["started", "ramped", "alarm", "ready", "promoted", "rolled_back", "finished"]
Verdict = Literal["harmful", "safe", "undecided", "unknown"]

CONTROLLER = "controller"  # who decided, where no person did


@dataclass(frozen=True)
class GuardEvidence:
    """Figures are of a loss from 0 to 1, so a difference above 0 is against the candidate."""

    name: str
    measure: str  # the loss in words, such as "tasks slower than 2.1 s"
    verdict: Verdict
    tolerance: float  # evidence of more harm than this rolls back
    margin: float  # evidence of less harm than this is safety
    units: int = 0  # that gave this guard a value, in both arms
    baseline: float | None = None  # each arm's mean, at the latest share alone
    candidate: float | None = None
    difference: float | None = None
    low: float | None = None  # a 95% interval that holds however often it is looked at
    high: float | None = None
    harm: float = 1  # the highest evidence of harm so far
    harm_needed: float = 20
    safety: float = 1  # the evidence of safety now
    safety_needed: float = 20
    note: str | None = None  # why it is unknown


@dataclass(frozen=True)
class RolloutCheck:
    """The evidence at one moment. A unit is a user, else a conversation, else a task; in shadow it is a pair."""

    time_ns: int
    share: float
    reason: str
    guards: list[GuardEvidence] = field(default_factory=list)
    units: int = 0  # that have been tested
    candidate_units: int = 0
    tasks: int = 0  # that were assigned, tested or not
    candidate_tasks: int = 0
    spent_usd: float | None = None  # by the candidate's tasks
    alarm: str | None = None  # why the arms cannot be compared
    ready: bool = False  # the evidence allows promotion
    tasks_needed: int | None = None  # about how many more, in both arms, if the versions are equal


@dataclass(frozen=True)
class Decision:
    time_ns: int
    action: Action
    share: float  # from then on
    reason: str
    by: str
    evidence: RolloutCheck


@dataclass(frozen=True)
class RolloutStatus:
    rollout: Rollout
    plan: RolloutPlan
    latest: RolloutCheck
    decisions: list[Decision]  # the oldest first
    revision: int = 0  # counts changes, so that one made from an old status can be refused
    has_open_tasks: bool = False  # that a control step has yet to judge

    @property
    def reason(self) -> str:
        return self.latest.reason if self.rollout.state == "running" else self.decisions[-1].reason
