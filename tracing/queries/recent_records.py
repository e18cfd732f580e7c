"""The result of the query in `recent.py`. This module imports no query engine."""

from dataclasses import dataclass, field

from .records import TaskOutcome


@dataclass(frozen=True)
class RecentTask:
    """A stored task's start time, user, conversation and outcome."""

    start_ns: int
    user: str | None
    conversation: str | None
    outcome: TaskOutcome


@dataclass(frozen=True)
class RecentTasks:
    """The latest tasks that match a filter.

    Attributes:
        tasks: Those tasks, oldest first.
        total: The number of all matching tasks, including older ones that are not in `tasks`.
        first_ns: The start time of the oldest of all matching tasks.
    """

    tasks: list[RecentTask] = field(default_factory=list)
    total: int = 0
    first_ns: int = 0
