"""The arguments and results of the queries in `listings.py`. This module imports no query engine."""

from dataclasses import dataclass, field

from .records import TraceSummary

Place = tuple[int, str]  # a time in nanoseconds, and an id that orders the items of the same time


@dataclass(frozen=True)
class TraceBookmark:
    """The position at which one page of a list of traces ended, so that the next page can continue from there.

    The list is ordered by start time, newest first.

    Attributes:
        last: The start time and the id of the last trace that was listed.
        rootless: Digests of the ids of the traces that were listed before their root span had arrived. A root span
            starts before its children, so its arrival moves the trace further down the list. Later pages skip these
            traces, so that none is listed twice.
    """

    last: Place
    rootless: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class ListedTraces:
    """One page of a list of traces, and the `bookmark` for the next page. `bookmark` is None on the last page."""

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
