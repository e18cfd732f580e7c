"""The result of the query in `recent.py`. This module imports no query engine."""

from dataclasses import dataclass, field

from .records import TaskOutcome


@dataclass(frozen=True)
class RecentTask:
    """A stored task, with whom it served and how it ended."""

    start_ns: int
    user: str | None
    conversation: str | None
    outcome: TaskOutcome


@dataclass(frozen=True)
class RecentTasks:
    """The latest tasks that match a filter, oldest first, with the number and the first start of all that match."""

    tasks: list[RecentTask] = field(default_factory=list)
    total: int = 0
    first_ns: int = 0
