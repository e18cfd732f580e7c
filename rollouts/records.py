"""The records of a rollout's evidence, decisions and status.

Checks and decisions are stored as JSON, and appear in `--json` output, so their field names must not change.
"""

import time
from dataclasses import dataclass, field
from typing import Literal

from ..core.times import format_timestamp, parse_time_zone
from ..versions.arms import Rollout
from ..versions.controller_launch import UNCONTROLLED
from .plan import RolloutPlan

Action = Literal["started", "ramped", "alarm", "ready", "promoted", "rolled_back", "finished", "safe", "worse"]
Verdict = Literal["harmful", "safe", "undecided", "unknown"]

CONTROLLER = "controller"  # the author of automatic decisions
WATCH_PAUSE_SECONDS = 10  # between two automatic checks of a watch, each of which queries the store


@dataclass(frozen=True)
class GuardEvidence:
    """The result of one guard's sequential tests.

    Levels and differences are losses from 0 to 1, so a positive difference counts against the candidate.
    `display.GuardScale` converts them for people.

    Attributes:
        name: The guard's name: "failures", "latency", "cost" or a score's name.
        measure: A description of the loss, such as "tasks over 2.1 s".
        verdict: The conclusion so far.
        tolerance: The candidate is harmful if the difference is shown to be above this.
        margin: The candidate is safe if the difference is shown to be below this.
        units: The number of units, in both arms, for which this guard has a value.
        baseline: The baseline's mean loss, at the latest share only.
        candidate: The candidate's mean loss, at the latest share only.
        difference: The estimate of the candidate's mean loss minus the baseline's, over all shares.
        low: The lower end of the difference's 95% confidence sequence, which is valid however often it is read.
        high: The upper end of that interval.
        harm: The highest e-value for harm so far.
        harm_needed: The e-value that makes the verdict "harmful".
        safety: The evidence of safety, as an e-value.
        safety_needed: The e-value that makes the verdict "safe".
        note: Why the guard cannot be measured, and how to fix that.
    """

    name: str
    measure: str
    verdict: Verdict
    tolerance: float
    margin: float
    units: int = 0
    baseline: float | None = None
    candidate: float | None = None
    difference: float | None = None
    low: float | None = None
    high: float | None = None
    harm: float = 1
    harm_needed: float = 20
    safety: float = 1
    safety_needed: float = 20
    note: str | None = None


@dataclass(frozen=True)
class RolloutCheck:
    """The evidence about a rollout at one periodic check, and the reason for what was or was not decided.

    `units` counts the independent observations in the tests. In a canary, an observation is a user, or else a
    conversation, or else a task. In a shadow, an observation is a production task paired with the candidate's repeat of
    it, and only each user's first pair counts.
    """

    time_ns: int
    share: float
    reason: str
    guards: list[GuardEvidence] = field(default_factory=list)
    units: int = 0  # units tested so far, in both arms
    candidate_units: int = 0
    tasks: int = 0  # tasks assigned so far in both arms, tested or not
    candidate_tasks: int = 0
    spent_usd: float | None = None  # the cost of the candidate's tasks
    alarm: str | None = None  # why the arms cannot be compared
    ready: bool = False  # whether the evidence allows promotion
    tasks_needed: int | None = None  # an estimate of the further tasks, in both arms, if the versions are equal
    seconds_needed: float | None = None  # the time that a canary should need for those tasks


@dataclass(frozen=True)
class Decision:
    """A change to a rollout, with its author and the evidence at that time."""

    time_ns: int
    action: Action
    share: float  # the candidate's share after this decision
    reason: str
    by: str
    evidence: RolloutCheck


@dataclass(frozen=True)
class RolloutStatus:
    """A rollout with its plan, its latest check and all of its decisions."""

    rollout: Rollout
    plan: RolloutPlan
    latest: RolloutCheck
    decisions: list[Decision]  # oldest first
    revision: int = 0  # counts changes, for optimistic locking; see `tables.claim`
    has_open_tasks: bool = False  # whether any task awaits a control step
    uncontrolled_ns: int | None = None  # when a task last got no arm because nothing controlled the canary

    @property
    def deadline_ns(self) -> int:
        """The time at which the rollout ends if it is still undecided."""
        return self.decisions[0].time_ns + int(self.plan.max_seconds * 1e9)

    @property
    def needs_check(self) -> bool:
        """Whether a controller should check the rollout now.

        A watch is checked less often, because it gets new results only once in each of its plan's windows.
        """
        pause_ns = min(WATCH_PAUSE_SECONDS, self.plan.window_seconds / 4) * 1e9
        return self.rollout.mode != "watch" or not self.revision or time.time_ns() - self.latest.time_ns >= pause_ns

    @property
    def reason(self) -> str:
        """Why the rollout is in its current state.

        While the rollout runs, this is the reason given by its latest check. After it has ended, this is the reason for
        the final decision.
        """
        if self.rollout.state != "running":
            return self.decisions[-1].reason
        if self.uncontrolled_ns is None:
            return self.latest.reason
        when = format_timestamp(self.uncontrolled_ns, parse_time_zone("UTC"))
        return f"Tasks got no arm, most recently at {when} UTC. {UNCONTROLLED} {self.latest.reason}"
