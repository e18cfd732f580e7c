"""The arguments and results of the queries in `listings.py`. This module imports no query engine."""

from dataclasses import dataclass, field

from .records import TraceSummary

Place = tuple[int, str]  # a time in nanoseconds, and an id that orders the items of the same time


@dataclass(frozen=True)
class TraceBookmark:
    """Where a walk through the traces, newest first, has stopped.

    Attributes:
        last: The start time and the id of the last trace that was listed.
        rootless: Digests of the ids of listed traces whose root span had not arrived. A root begins before its
            children, so its arrival moves the trace further down the list, where it must not be listed again.
    """

    last: Place
    rootless: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class ListedTraces:
    """The next traces of a walk. `bookmark` is None if no trace follows them."""

    traces: list[TraceSummary]
    bookmark: TraceBookmark | None


@dataclass(frozen=True)
class ScoreFilter:
    """Conditions that select scores. All that are given must hold. `until_ns` is exclusive."""

    since_ns: int | None = None
    until_ns: int | None = None
    name: str | None = None
    trace_id: str | None = None
    conversation: str | None = None
    source: str | None = None
