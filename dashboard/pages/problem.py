"""The Problem page, which shows one problem's findings, its trend, example tasks, and the steps to fix it.

It also has buttons to dismiss the problem, mark it as fixed, or reopen it.
"""

import time
from functools import partial
from typing import Literal

import streamlit as st

from ...core.backend import use
from ...core.display import count, shorten
from ...core.errors import CheckreinError
from ...problems import Problem, Problems
from ...problems.report import finding_lines
from ...tracing.queries.records import Filter, TraceQuery
from ...tracing.store import Store
from .. import view
from ..actions import ActionResult, Fields, Form
from ..charts import VERMILION, plot
from ..elements import heading, link, page_header, tile
from ..markup import Content, Html, show, tag
from ..panels.problem_filters import filter_and_search, same_search
from ..panels.problem_steps import draw_steps
from ..panels.problem_table import direction, problem_cost, share, shares, tasks_of
from ..panels.trace_tables import trace_table
from ..problem_search import ProblemSearch, forget_searches, problem_trace_ids
from ..time_axis import TimeAxis

QUESTION = "What is this problem, and how can it be fixed?"

Decision = Literal["open", "dismissed", "fixed"]

_BUTTONS: dict[Decision, str] = {"fixed": "Mark as fixed", "dismissed": "Dismiss", "open": "Reopen"}
_NOTICES = {
    "fixed": "Marked as fixed. The problem is listed again if a later task has it.",
    "dismissed": "Dismissed. The problem is left out of lists and alerts.",
    "open": "Reopened.",
}


def draw() -> None:
    if not view.get("id"):
        raise CheckreinError("The address names no problem. Choose one under Problems.")
    top = st.container()
    chosen, found = filter_and_search()
    matching = [each for each in found.report.problems if each.id.startswith(view.get("id"))]
    back = link("← All problems", view.to("problems", **same_search()), "chip")
    if len(matching) != 1:
        sentence = f"The problem {shorten(view.get('id'), 20)} was not found among these tasks."
        with top:
            show(page_header(QUESTION, [sentence, tag("span.light", " Try another period, filter or score.")]))
        return show(back)
    (problem,) = matching
    tasks = tasks_of(problem, found, chosen.parts)
    examples = use(Store).traces(TraceQuery(Filter(trace_ids=problem.examples))).traces
    with top:
        show(page_header(QUESTION, [problem.title, _state(problem)], "bad" if problem in found.open else ""))
    _draw_decisions(problem, back)
    show(_tiles(problem, found, tasks))
    findings, trend = st.columns(2, gap="large")
    with findings:
        show(heading("Findings"), _findings(problem, found))
    with trend:
        show(heading("Its share of the tasks", "Click a bar for its traces."))
        _draw_trend(problem, tasks, found.start_ns, chosen.filter)
    everything = link(f"See all {problem.tasks:,}", view.to("traces", **tasks))
    show(heading("The latest examples", everything), trace_table(examples))
    if examples:
        draw_steps(problem, found.report, problem_trace_ids(problem.id, chosen.filter, found.start_ns), examples, tasks)
    return None


def _state(problem: Problem) -> Html | None:
    by = f" by {shorten(problem.decided_by, 40)}" if problem.decided_by else ""
    texts = {
        "dismissed": f"It was dismissed{by}.",
        "fixed": f"It was marked as fixed{by}.",
        "returned": f"It has returned since it was marked as fixed{by}.",
    }
    return tag("div.cause", texts[problem.state]) if problem.state in texts else None


def _draw_decisions(problem: Problem, back: Html) -> None:
    form = Form(f"problem-{problem.id}")
    decisions: list[Decision] = ["open"] if problem.state in ("dismissed", "fixed") else ["fixed", "dismissed"]
    with st.container(horizontal=True, vertical_alignment="center"):
        show(back)
        for decision in decisions:
            st.button(_BUTTONS[decision], **form.button(decision, partial(_decide, problem.id, decision)))


def _decide(problem_id: str, decision: Decision, _: Fields) -> ActionResult:
    use(Problems).decide(problem_id, decision)
    forget_searches()
    return ActionResult(_NOTICES[decision])


def _tiles(problem: Problem, found: ProblemSearch, tasks: view.Parts) -> Html:
    first, latest = view.format_time(problem.first_ns)[:-3], view.format_time(problem.last_ns)[:-3]
    release = problem.first_release and f"in release {shorten(problem.first_release, 16)}"
    of_all = f"{share(problem, found)} of {found.report.tasks:,}"
    return tag(
        "div.tiles",
        tile("Tasks", count(problem.tasks), of_all, view.to("traces", **tasks)),
        tile("Users", count(problem.users), None, view.to("cost", **tasks, by="user") if problem.users else None),
        tile("Cost", problem_cost(problem), "of these tasks", view.to("cost", **tasks)),
        tile("Trend", direction(problem.trend), f"last seen {latest}"),
        tile(
            "First in this period", first[:10], [first[11:], " ", release], view.to("traces", **tasks, order="oldest")
        ),
    )


def _findings(problem: Problem, found: ProblemSearch) -> Content:
    first, *_ = problem.findings
    lines = [f"{first.title}.", *finding_lines(problem, found.report)]
    has_pattern = any(each.contrast and each.contrast.q_value is not None for each in problem.findings)
    caution = tag("p.muted", "What goes with a bad score need not be its cause.") if has_pattern else None
    return [tag("ul", (tag("li.text", line) for line in lines)), caution]


def _draw_trend(problem: Problem, tasks: view.Parts, searched_ns: int | None, period: Filter) -> None:
    """Draw a bar chart of the share of tasks that have `problem`, over time.

    `tasks` holds the URL parameters that list the problem's tasks. If the search for problems covered only the latest
    tasks, `searched_ns` is the time at which those tasks begin, and the chart starts there.
    """
    trend = problem.trend
    starts = [trend.start_ns + place * trend.period_ns for place in range(len(trend.tasks))]
    periods = [{"since": view.exact_time(ns), "until": view.exact_time(ns + trend.period_ns + 999)} for ns in starts]
    last_ns = starts[-1] + trend.period_ns
    open_end = last_ns if period.since_ns is None else max(last_ns, time.time_ns())
    axis = TimeAxis(searched_ns or period.since_ns or trend.start_ns, period.until_ns or open_end)
    counts = zip(starts, trend.tasks, trend.all_tasks, strict=True)
    bars = {
        "type": "bar",
        "x": [axis.position(ns + trend.period_ns // 2) for ns in starts],
        "y": shares(trend),
        "width": max(0.8 * trend.period_ns / 1e6, 1),
        "marker": {"color": VERMILION, "line": {"color": VERMILION, "width": 1}},  # so that a thin bar shows
        "hoverinfo": "text",
        "hovertext": [f"{view.format_time(ns)[:-3]}<br>{own:,} of {whole:,} tasks" for ns, own, whole in counts],
        "customdata": [[view.to("traces", **tasks | period)] for period in periods],
    }
    layout = {"xaxis": axis.layout(), "yaxis": {"tickformat": ".1~%", "nticks": 5}}
    plot({"data": [bars], "layout": layout}, "problem-trend", 200, lambda clicked: view.go(clicked[0]))
