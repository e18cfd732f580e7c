"""Searches for problems, bounded and cached, because a search reads every task in its period."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar, cast

import streamlit as st

from ..core.backend import current_backend, use
from ..core.errors import CheckreinError
from ..problems import Problem, ProblemQuery, ProblemReport, Problems
from ..tracing.queries.records import Filter, ScoreBound, TaskStats, TraceQuery
from ..tracing.store import Store
from . import view

KEEP_SECONDS = 60
GROWTH = 0.01  # a result is outdated once the number of tasks has changed by this share
MAX_PROBLEMS = 200
_MICROSECOND = 1000

T = TypeVar("T")

_decided_ns = 0  # when a visitor last changed a problem's state


@dataclass(frozen=True)
class ProblemSearch:
    """The result of a search.

    Attributes:
        report: The problems, including dismissed and fixed ones.
        all_tasks: The number of tasks that match the filter.
        start_ns: If only the latest tasks were read, the time from which they were read.
        time_ns: When the search began.
    """

    report: ProblemReport
    all_tasks: int
    start_ns: int | None
    time_ns: int

    @property
    def open(self) -> list[Problem]:
        """The problems that are neither dismissed nor fixed."""
        return [problem for problem in self.report.problems if problem.state in ("open", "returned")]

    @property
    def open_total(self) -> int:
        """The number of open problems, including those beyond `MAX_PROBLEMS`."""
        return self.report.total - len(self.report.problems) + len(self.open)

    @property
    def period(self) -> view.Parts:
        """The URL parameter that narrows a view to the tasks that were read."""
        return {} if self.start_ns is None else {"since": view.exact_time(self.start_ns)}


def search_problems(
    wanted: Filter, max_tasks: int | None, bad: ScoreBound | None, *, needs_score: bool = False
) -> ProblemSearch:
    """Search the latest `max_tasks` matching tasks, or all of them if it is None.

    If none of them has the score that `bad` names, the search does without a score. With `needs_score`, it raises.
    """

    def search(tasks: int) -> ProblemSearch:
        began, start_ns = time.time_ns(), None
        if max_tasks is not None and tasks > max_tasks:
            for left_out in use(Store).traces(TraceQuery(wanted, limit=1, offset=max_tasks)).traces:
                start_ns = (left_out.start_ns // _MICROSECOND + 1) * _MICROSECOND  # a URL holds no nanoseconds
        query = ProblemQuery(replace(wanted, since_ns=start_ns or wanted.since_ns), bad, MAX_PROBLEMS, with_closed=True)
        try:
            report = use(Problems).find(query)
        except CheckreinError:
            if needs_score or bad is None:
                raise
            report = use(Problems).find(replace(query, bad=None))
        return ProblemSearch(report, tasks, start_ns, began)

    return _remembered(("search", max_tasks, bad, needs_score, _decided_ns), wanted, search)


def problem_trace_ids(problem_id: str, wanted: Filter, start_ns: int | None = None) -> list[str]:
    """Return the trace ids of a problem's tasks among those that match `wanted`, oldest first.

    `start_ns` leaves out earlier tasks, as in `ProblemSearch`.
    """
    read = replace(wanted, since_ns=start_ns or wanted.since_ns)
    return _remembered(("tasks", problem_id, start_ns), wanted, lambda _: use(Problems).trace_ids(problem_id, read))


def forget_searches() -> None:
    """Make each visitor's next page search again. Call this after a problem's state has changed."""
    global _decided_ns
    _decided_ns = time.time_ns()


def failing_bound(stats: TaskStats) -> ScoreBound | None:
    """Return the condition that a task fails the most common pass/fail score, or None if there is no such score."""
    return next((ScoreBound(name, "<", 1) for name, score in stats.scores.items() if score.pass_fail), None)


def _remembered(request: tuple[object, ...], wanted: Filter, compute: Callable[[int], T]) -> T:
    """Return `compute(tasks)`, where `tasks` is the number that match, or else a recent result for the same request."""
    backend, tasks = current_backend(), use(Store).traces(TraceQuery(wanted, limit=0)).total
    key = (
        *(backend.urls, backend.settings_workspace.home, request, replace(wanted, since_ns=None, until_ns=None)),
        *(_time_key("since", wanted.since_ns), _time_key("until", wanted.until_ns)),
        int(math.log1p(tasks) / GROWTH),
    )
    return cast(T, _cached(repr(key), lambda: compute(tasks)))


def _time_key(parameter: str, time_ns: int | None) -> object:
    """Identify one end of a period by the URL's text for it, because an age such as "24h" is another time at each call.

    A page's default period is not in the URL, so it is identified by its length in hours.
    """
    return None if time_ns is None else view.get(parameter) or round((time.time_ns() - time_ns) / 3600e9)


@st.cache_resource(ttl=KEEP_SECONDS, max_entries=32, show_spinner="Looking for problems…")
def _cached(key: str, _compute: Callable[[], Any]) -> Any:
    return _compute()
