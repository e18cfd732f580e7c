"""A rollout's record, and the assignment of tasks to its arms.

The arm is computed from a hash, with no shared state, so every process gives a user the same arm.
"""

import dataclasses
import hashlib
import sqlite3
import time
from dataclasses import dataclass
from typing import Literal

from ..tracing import names
from ..tracing.privacy.rules import pseudonym
from ..tracing.span import Attributes

Mode = Literal["shadow", "canary", "watch"]
State = Literal["running", "promoted", "rolled_back", "finished", "safe", "worse"]  # the last two end only a watch


@dataclass(frozen=True)
class Rollout:
    """A test of a candidate version on the tasks that use a prompt's `production` label.

    Each prompt can have only one running rollout at a time.

    A watch assigns no task to an arm, and uses some fields differently. `name` is an agent's name, and `baseline` and
    `candidate` are releases. `share` is the candidate's share of traffic as the user stated it, or 0 if none was
    stated.
    """

    id: str  # random; it also salts the hash that assigns arms
    name: str  # the prompt's name
    mode: Mode
    baseline: str  # a version, such as 1.0.0
    candidate: str
    env: str | None  # if set, only tasks of this environment take part
    state: State
    share: float  # the share of users who get the candidate: 1 once promoted, and 0 in shadow or after any other end
    sample: float  # the share of tasks that are shadowed
    started_ns: int
    changed_ns: int  # when the state or the share last changed

    @property
    def baseline_ref(self) -> str:
        return f"{self.name}@{self.baseline}"

    @property
    def candidate_ref(self) -> str:
        return f"{self.name}@{self.candidate}"


COLUMNS = ", ".join(field.name for field in dataclasses.fields(Rollout))


def running_rollout(db: sqlite3.Connection, name: str) -> Rollout | None:
    row = db.execute(f"SELECT {COLUMNS} FROM rollouts WHERE name = ? AND state = 'running'", (name,)).fetchone()
    return Rollout(*row) if row else None


@dataclass(frozen=True)
class Assignment:
    """A task's arm in a canary. It is recorded before the task runs, as a killed or hung task leaves no span."""

    trace_id: str
    rollout: str  # the rollout's id
    unit: str  # the user's pseudonym, or else the conversation's, or else the trace id
    canary: bool
    share: float
    time_ns: int

    @property
    def arm(self) -> str:
        return "canary" if self.canary else "control"

    @property
    def attributes(self) -> Attributes:
        return {names.ROLLOUT: self.rollout, names.ARM: self.arm, names.SHARE: self.share}


def takes_part(rollout: Rollout, env: str | None) -> bool:
    """Return whether tasks of the environment `env` take part in the rollout."""
    return rollout.env in (None, env)


def is_shadowed(rollout: Rollout, trace_id: str) -> bool:
    """Return whether the task `trace_id` is among those that the shadow `rollout` samples.

    The choice is a hash of the trace id. The span store samples with the same hash, so shadowing stored traces picks
    the same tasks as shadowing live ones.
    """
    digest = hashlib.md5(trace_id.encode(), usedforsecurity=False).digest()
    return int.from_bytes(digest[8:], "little") / 2**64 < rollout.sample


def assign(rollout: Rollout, trace_id: str, user: str | None, conversation: str | None) -> Assignment:
    """Assign a task to a canary's candidate or control arm.

    The arm is chosen by a hash of `user`. If there is no user, `conversation` is used, and if there is neither,
    `trace_id`.
    """
    unit = unit_of(trace_id, user, conversation)
    canary = is_canary(rollout.id, unit, rollout.share)
    return Assignment(trace_id, rollout.id, unit, canary, rollout.share, time.time_ns())


def unit_of(trace_id: str, user: str | None, conversation: str | None) -> str:
    """Return the name of the unit that a task belongs to. A canary gives all tasks of one unit the same arm.

    The name is the user's pseudonym. Without a user, it is made from the conversation's pseudonym. With neither, it is
    the trace id.
    """
    return pseudonym(user) if user else f"conversation {pseudonym(conversation)}" if conversation else trace_id


def is_canary(rollout_id: str, unit: str, share: float) -> bool:
    """Return whether `unit` (a user, conversation or task) is in the candidate arm. `share` is the fraction of traffic
    that goes to the candidate.

    Each unit hashes to a fixed number from 0 to 1, and gets the candidate if that is below `share`. Raising the share
    therefore never moves a unit back to the control arm.
    """
    return int.from_bytes(hashlib.sha256(f"{rollout_id} {unit}".encode()).digest()[:8]) / 2**64 < share
