"""The arguments and results of the queries in `releases.py`. This module imports no query engine."""

from dataclasses import dataclass
from typing import Literal

from .records import TaskOutcome


@dataclass(frozen=True)
class ReleaseQuery:
    """A request for an agent's production tasks in a period, to compare two of its releases."""

    agent: str  # or the `service.name` of tasks that name no agent
    baseline: str
    candidate: str
    env: str | None
    since_ns: int
    until_ns: int


@dataclass(frozen=True)
class ReleaseCount:
    """The number of tasks of one release."""

    release: str | None
    side: Literal["baseline", "candidate"] | None  # None for any other release
    is_recent: bool  # whether the tasks began at or after `ReleaseQuery.until_ns`
    tasks: int
    first_ns: int  # the start of the earliest of them


@dataclass(frozen=True)
class ReleaseTask:
    """A task of the baseline or the candidate release.

    Only one task is picked for each user or conversation. `stands_for` is the number of tasks that this user or
    conversation had in the period from which the task was picked, including the task itself.
    """

    is_candidate: bool
    start_ns: int
    user: str | None
    conversation: str | None
    outcome: TaskOutcome
    stands_for: int = 1
