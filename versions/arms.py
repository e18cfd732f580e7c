"""A rollout's record."""

import dataclasses
import hashlib
import sqlite3
import time
from dataclasses import dataclass
from typing import Literal

from ..tracing import names
from ..tracing.privacy.rules import pseudonym
from ..tracing.span import Attributes

Mode = Literal["shadow", "canary"]
State = Literal["running", "promoted", "rolled_back", "finished"]


@dataclass(frozen=True)
class Rollout:
    """A candidate version that meets the traffic of a prompt's production label. A prompt has one at a time."""

    id: str  # random, and also the salt of the hash that picks arms
    name: str  # the prompt's
    mode: Mode
    baseline: str  # a version, such as 1.0.0
    candidate: str
    env: str | None  # only tasks of this environment take part
    state: State
    share: float  # of users whom the candidate answers: 0 in shadow and after an end, but 1 once promoted
    sample: float  # of tasks that are shadowed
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


# JOINED: Which arm of a canary a task is in. The answer is the same in every process.


@dataclass(frozen=True)
class Assignment:
    """Recorded before the task works, because one that is killed or hangs leaves no span."""

    trace_id: str
    rollout: str  # its id
    unit: str  # a pseudonym of the user, else of the conversation; else the trace id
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
    return rollout.env in (None, env)


def is_shadowed(rollout: Rollout, trace_id: str) -> bool:
    """By the hash that the store samples with, so a shadow of stored traces picks the same tasks."""
    digest = hashlib.md5(trace_id.encode(), usedforsecurity=False).digest()
    return int.from_bytes(digest[8:], "little") / 2**64 < rollout.sample


def assign(rollout: Rollout, trace_id: str, user: str | None, conversation: str | None) -> Assignment:
    unit = pseudonym(user) if user else f"conversation {pseudonym(conversation)}" if conversation else trace_id
    canary = is_canary(rollout.id, unit, rollout.share)
    return Assignment(trace_id, rollout.id, unit, canary, rollout.share, time.time_ns())


def is_canary(rollout_id: str, unit: str, share: float) -> bool:
    """Whether a unit gets the candidate at this share. Its place from 0 to 1 is fixed, so a ramp only adds units."""
    return int.from_bytes(hashlib.sha256(f"{rollout_id} {unit}".encode()).digest()[:8]) / 2**64 < share
