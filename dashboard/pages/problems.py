"""The Problems page: what goes wrong in the matching tasks, largest problem first."""

import streamlit as st

from ...core.display import plural, shorten
from ...problems.report import caveats
from .. import view
from ..elements import link, page_header, pager
from ..markup import Content, show, tag
from ..panels import welcome
from ..panels.problem_filters import filter_and_search, same_search
from ..panels.problem_table import is_serious, problem_table, share
from ..problem_search import ProblemSearch

QUESTION = "What goes wrong?"
PAGE_SIZE = 20


def draw() -> None:
    if welcome.has_no_traces():
        return welcome.first_trace(QUESTION)
    top = st.container()
    chosen, found = filter_and_search()
    with top:
        show(page_header(QUESTION, _sentence(found), "bad" if is_serious(found) else ""))
    closed = [problem for problem in found.report.problems if problem not in found.open]
    shows_closed = bool(closed) and view.get("rows") == "closed"
    listed, start = closed if shows_closed else found.open, view.offset()
    switch = [
        link(text, view.here(rows=rows, offset=None), "chip.current" if shows_closed == bool(rows) else "chip")
        for text, rows in (("Open", None), (f"{len(closed):,} dismissed or fixed", "closed"))
    ]
    return show(
        tag("div.chips.spaced", switch) if closed else None,
        problem_table(listed[start : start + PAGE_SIZE], found, chosen.parts, same_search()) if listed else None,
        pager(len(listed), PAGE_SIZE, start),
        tag("p.muted", " ".join(_notes(found))),
    )


def _sentence(found: ProblemSearch) -> Content:
    report = found.report
    if not report.tasks:
        return "No task that has ended matches these filters."
    purposes = " or ".join(filter(None, report.filter.where.get("purpose", ())))
    tasks = "the latest " * bool(found.start_ns) + plural(report.tasks, f"{purposes} task".strip())
    if not found.open:
        return f"No open problem was found in {tasks}."
    largest = found.open[0]
    which = "The largest" if found.open_total > 1 else "It"
    detail = f" {which} affects {share(largest, found)} of them: {shorten(largest.title, 120)}"
    return [f"{plural(found.open_total, 'problem')} in {tasks}.", tag("span.light", detail)]


def _notes(found: ProblemSearch) -> list[str]:
    report, notes = found.report, []
    if len(report.problems) < report.total:
        notes.append(f"Only the largest {len(report.problems):,} problems are listed.")
    if report.bad and report.scored_tasks:
        notes.append(f"Of the {report.scored_tasks:,} with a score, {report.bad_tasks:,} have {report.bad}.")
    elif report.tasks:
        notes.append("With a score that marks bad tasks, the search also finds what those tasks have in common.")
    return [*notes, *caveats(report)]
