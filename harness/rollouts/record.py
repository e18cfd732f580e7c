"""A rollout's record."""

import dataclasses
import sqlite3
from dataclasses import dataclass
from typing import Literal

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
