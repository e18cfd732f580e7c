"""The filters of the Problems and Problem pages: which tasks to search, and which score marks a task as bad."""

from contextlib import nullcontext

import streamlit as st

from ...core.backend import use
from ...core.errors import CheckreinError
from ...tracing.queries.records import ScoreBound
from ...tracing.store import Store
from .. import view
from ..bad_values import beside_box
from ..elements import link
from ..markup import show, tag
from ..problem_search import ProblemSearch, failing_bound, search_problems
from ..production import ChosenTasks, production_filter_bar, production_range
from .problem_table import NO_SCORE, bad_text, coverage

SEARCHED_TASKS = 20_000


def filter_and_search() -> tuple[ChosenTasks, ProblemSearch]:
    """Draw the filters, and search the tasks that they select for problems.

    Return the selection of tasks, and the result of the search.
    """
    if view.get("problem"):  # links carry this filter from other pages, but these pages search all tasks
        view.go(view.here(problem=None))
    chosen = production_filter_bar(production_range())
    stats = use(Store).health(chosen.filter).now
    default = None if chosen.filter.run else failing_bound(stats)
    bounds = [ScoreBound(name, "<", 1 if s.pass_fail else float(f"{s.mean:.3g}")) for name, s in stats.scores.items()]
    options = {NO_SCORE: "The run's primary score" if chosen.filter.run else "No score"}
    options |= {bad_text(bound): str(bound) for bound in bounds}
    box, remark = st.columns([3, 9.4], vertical_alignment="bottom")
    with box:
        preset = bad_text(default) if default else NO_SCORE
        given = view.select("Which tasks are bad?", "bad", options, default=preset, typed=True)
    max_tasks = None if view.get("tasks") == "all" else SEARCHED_TASKS
    with box, beside_box():
        bad = _parse(given)
    with box, beside_box() if given != preset else nullcontext(), remark:
        found = search_problems(chosen.filter, max_tasks, bad, needs_score=given != preset)
        everything = link("Search all of them", view.here(tasks="all")) if found.start_ns else None
        show(tag("p.muted", coverage(found), " ", everything))
    return chosen, found


def same_search() -> view.Parts:
    """Return the URL parameters `bad` and `tasks` of the current page, which control its search for problems.

    Add them to a link so that the linked page runs the same search. Links carry the ordinary filters already.
    """
    return {name: view.get(name) for name in ("bad", "tasks")}


def _parse(given: str) -> ScoreBound | None:
    if given == NO_SCORE:
        return None
    bound = ScoreBound.parse(given)
    if bound.name == given.strip():
        raise CheckreinError(f"To say which tasks are bad, give a condition, such as '{bound.name}<1'.")
    return bound
