"""Running the search for problems on behalf of the dashboard's pages.

A search reads every task in its period, which is slow. So this module can limit the number of tasks, and it caches the
results.
"""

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
        """The URL parameter `since` that restricts a page to the tasks that this search read.

        The dict is empty if the search read all the matching tasks.
        """
        return {} if self.start_ns is None else {"since": view.exact_time(self.start_ns)}


def search_problems(
    wanted: Filter, max_tasks: int | None, bad: ScoreBound | None, *, needs_score: bool = False
) -> ProblemSearch:
    """Search for problems in the latest `max_tasks` tasks that match `wanted`. If `max_tasks` is None, search them all.

    `bad` is the condition on a score that marks a task as bad. If no task has that score, the search normally runs
    without it. With `needs_score`, `CheckreinError` is raised instead.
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
    """Return the trace ids of the tasks that match `wanted` and have the problem `problem_id`, oldest first.

    If `start_ns` is given, tasks that began before that time are left out.
    """
    read = replace(wanted, since_ns=start_ns or wanted.since_ns)
    return _remembered(("tasks", problem_id, start_ns), wanted, lambda _: use(Problems).trace_ids(problem_id, read))


def forget_searches() -> None:
    """Stop using the cached results of `search_problems`, for all visitors.

    Call this after a problem's state has changed, so that the next page shows the new state.
    """
    global _decided_ns
    _decided_ns = time.time_ns()


def failing_bound(stats: TaskStats) -> ScoreBound | None:
    """Return the default condition that marks a task as bad, such as `resolved<1`.

    The condition is on the pass/fail score that the most tasks in `stats` have. Return None if there is no pass/fail
    score.
    """
    return next((ScoreBound(name, "<", 1) for name, score in stats.scores.items() if score.pass_fail), None)


def _remembered(request: tuple[object, ...], wanted: Filter, compute: Callable[[int], T]) -> T:
    """Return a recently cached result for `request` and the filter `wanted`, or else compute one and cache it.

    `compute` is called with the number of tasks that match `wanted`. A cached result is no longer used once that number
    has changed by about the fraction `GROWTH`.
    """
    backend, tasks = current_backend(), use(Store).traces(TraceQuery(wanted, limit=0)).total
    key = (
        *(backend.urls, backend.settings_workspace.home, request, replace(wanted, since_ns=None, until_ns=None)),
        *(_time_key("since", wanted.since_ns), _time_key("until", wanted.until_ns)),
        int(math.log1p(tasks) / GROWTH),
    )
    return cast(T, _cached(repr(key), lambda: compute(tasks)))


def _time_key(parameter: str, time_ns: int | None) -> object:
    """Return the value that stands for the start or the end of a period in a cache key.

    `parameter` is "since" or "until". The time `time_ns` itself would not do, because a relative time such as "24h"
    gives a different `time_ns` at each call. So the value is the parameter's text in the URL. If the URL lacks the
    parameter, as with a page's default period, the value is the number of hours since `time_ns`.
    """
    return None if time_ns is None else view.get(parameter) or round((time.time_ns() - time_ns) / 3600e9)


@st.cache_resource(ttl=KEEP_SECONDS, max_entries=32, show_spinner="Looking for problems…")
def _cached(key: str, _compute: Callable[[], Any]) -> Any:
    return _compute()
