"""The Cost page: spend over time and by group, savings, calls with missing prices, and use of the daily budgets."""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import streamlit as st

from ...core.backend import use
from ...core.display import count, dollars, plural, shorten
from ...core.errors import CheckreinError
from ...core.workspace import current_workspace
from ...evals.judges.judge_log import JudgeLog
from ...evals.runs.run_log import success_threshold
from ...harness.middleware.daily_budget import DailySpending, DailyUse
from ...tracing.queries.cost_text import (
    cost_csv,
    cost_notes,
    inexact_sentence,
    key_values,
    per_task_sentences,
    saving_sentence,
    unpriced_sentence,
    what_if_sentence,
)
from ...tracing.queries.records import CostGroup, CostQuery, CostReport, Filter, ScoreBound, TraceQuery, check_key
from ...tracing.store import Store
from .. import view
from ..bad_values import beside_box, show_beside
from ..downloads import download_button
from ..elements import (
    badge,
    cost,
    cost_badge,
    cost_qualifiers,
    heading,
    link,
    meter,
    page_header,
    pager,
    table,
    tile,
)
from ..filters import condition, conditions_with, filter_bar, is_filtered, scores_with
from ..link_times import CALENDAR_KEYS
from ..markup import Content, Html, show, tag
from ..panels import welcome
from ..panels.spend_chart import SpendChart
from ..panels.trace_tables import trace_table

QUESTION = "Where does the money go?"
PAGE_SIZE = 15
_KEYS = (
    *("model", "provider", "version", "release", "agent", "user"),
    *("tool", "run", "case", "conversation", "purpose", "env"),
    *CALENDAR_KEYS,
)
USERS_SHOWN = 10


def draw() -> None:
    if welcome.has_no_traces():
        return welcome.first_trace(QUESTION)
    top = st.container()
    task_filter = filter_bar()
    keys, success = _keys(), None
    with suppress(CheckreinError):  # `_draw_boxes` reports a bad value
        success = _success(task_filter)
    report = use(Store).cost(CostQuery(keys, task_filter, per_task=True, success=success))
    with top:
        show(page_header(QUESTION, _sentence(report, keys)))
    if report.total.traces:
        show(_tiles(report, success, task_filter))
        _draw_notes(report, success)
        _draw_boxes(report, keys, task_filter)
        _draw_breakdown(report, keys, task_filter)
        _draw_savings(report)
        _draw_inexact(report)
        _draw_unpriced(report)
    if report.per_task and report.per_task.dearest:
        _draw_most_expensive([task.trace_id for task in report.per_task.dearest])
    if report.total.llm_calls:
        _draw_what_if(task_filter)
    return _draw_budgets()


def _success(task_filter: Filter) -> ScoreBound | None:
    """Return the condition on a score that a task must meet to count as a success.

    The condition comes from the URL's `success` parameter. If the URL has none, it comes from the primary score of the
    run that `task_filter` selects. If no run is selected either, return None, which means that every completed task
    counts as a success.
    """
    return ScoreBound.parse(view.get("success")) if view.get("success") else success_threshold(task_filter.run)


def _keys() -> list[str]:
    """Return the one or two keys, such as "model", by which the URL says to group the costs.

    An invalid key is left out, and `_draw_boxes` shows its error. If no key is valid, group by "model".
    """
    keys = []
    for key in (view.get("by") or _KEYS[0], view.get("then_by")):
        with suppress(CheckreinError):
            check_key(key)
            keys.append(key)
    return list(dict.fromkeys(keys)) or [_KEYS[0]]


def _sentence(report: CostReport, keys: list[str]) -> str:
    total, tasks = report.total, plural(report.total.traces, "task")
    if not total.traces:
        return "No task matches these filters."
    unpriced = plural(total.unpriced_calls, "unpriced call")
    if total.cost_usd is None:
        cause = f"they have {unpriced}" if total.unpriced_calls else "they have no call with a price"
        return f"The cost of {tasks} is unknown: {cause}."
    marks = f" ({', '.join(cost_qualifiers(total))})" if cost_qualifiers(total) else ""
    sentence = f"{tasks} cost {dollars(total.cost_usd)}{marks}" + f", plus {unpriced}" * bool(total.unpriced_calls)
    largest = max(report.groups, key=lambda group: group.cost_usd or 0, default=None)
    if largest and all(key_values(largest)) and largest.cost_usd and len(report.groups) > 1:
        share = f"{largest.cost_usd / total.cost_usd:.0%} of {'the priced cost' if total.unpriced_calls else 'that'}"
        named = (f"{key} {shorten(str(value), 50)}" for key, value in zip(keys, key_values(largest), strict=True))
        sentence += f". The {' with the '.join(named)} accounts for {share}"
    return f"{sentence}."


def _tiles(report: CostReport, success: ScoreBound | None, task_filter: Filter) -> Html:
    total, tasks = report.total, report.per_task
    assert tasks
    by_cost = view.to("traces", order="dearest")
    marks = [cost_badge(word) for word in cost_qualifiers(total)]
    known = total.cost_usd is not None
    unpriced = (
        cost_badge("unpriced", f"+ {total.unpriced_calls:,} unpriced") if known and total.unpriced_calls else None
    )
    tokens = f"{count(total.input_tokens)} tokens in, {count(total.output_tokens)} out"
    spread = f"median {dollars(tasks.median_usd)}, p95 {dollars(tasks.p95_usd)}" if tasks.tasks else None

    def each(amount: float | None) -> Content:
        return "unknown" if amount is None else [dollars(amount), marks]

    return tag(
        "div.tiles",
        tile("Spend", [dollars(total.cost_usd, 0 if known else total.unpriced_calls), marks], unpriced, by_cost),
        tile("Per task", each(tasks.mean_usd), spread, by_cost),
        tile("Per success", each(tasks.per_success_usd), *_successes(report, success, task_filter)),
        tile("Model calls", count(total.llm_calls), tokens),
    )


def _successes(report: CostReport, success: ScoreBound | None, task_filter: Filter) -> tuple[str | None, str | None]:
    """Return `(remark, URL)` for the tile "Per success". The URL lists the tasks that count as successes.

    The remark says how many tasks succeeded. The cost per success counts only tasks whose cost is known, so the linked
    list may be longer than that count. In that case, the remark gives both numbers. The URL is None if no task with a
    known cost succeeded.
    """
    tasks = report.per_task
    if not (tasks and tasks.tasks):
        return None, None
    outcome = f"have {success}" if success else "completed"
    remark = f"{tasks.successes:,} of {tasks.decided_tasks:,} {outcome}"
    if not tasks.successes:
        return remark, None
    if success:
        address = view.to("traces", score=scores_with(f"{success.name}{success.operator}{success.value!r}"))
        listed = replace(task_filter, scores=[*task_filter.scores, success])
    else:
        address, listed = view.to("traces", status="completed"), replace(task_filter, status="completed")
    if is_filtered() or tasks.tasks < report.total.traces:
        total = use(Store).traces(TraceQuery(listed, limit=0)).total
        if total != tasks.successes:
            remark = f"{total:,} {outcome}; this figure counts {tasks.successes:,} of them"
    return remark, address


def _draw_notes(report: CostReport, success: ScoreBound | None) -> None:
    notes, tasks = cost_notes(report), report.per_task
    if tasks and tasks.unpriced_tasks:
        notes.append(per_task_sentences(tasks, success, "simulated" in report.total.sources)[0])
    show(tag("div.muted", " ".join(notes)), _other_spend(report))


def _other_spend(report: CostReport) -> Html | None:
    """Return a row of links to the spending that the report's total leaves out, such as the cost of judges.

    There is one link per trace purpose, which shows the amount. Return None if nothing was left out.
    """
    sums = [
        link(
            [f"{str(group.key).replace('_', ' ')} ", cost(group)],
            view.here(where=conditions_with(f"purpose={group.key}")),
            "chip",
        )
        for group in report.apart
    ]
    return tag("div.chips.spaced", tag("span.muted", "Other spend, not counted above:"), sums) if sums else None


def _draw_boxes(report: CostReport, keys: list[str], task_filter: Filter) -> None:
    title, download = st.columns([7, 1.2], vertical_alignment="bottom")
    with title:
        show(heading("Spend over time", "Click a bar for its traces." if report.total.cost_usd else "Nothing to draw."))
    first, second, success = st.columns([2, 2, 3])
    options = {key: key for key in _KEYS}
    with first, beside_box(stops_page=False):
        check_key(view.select("Split by", "by", options, default=_KEYS[0], typed=True))
    with second, beside_box(stops_page=False):
        if then_by := view.select("Then by", "then_by", {"": "Nothing"} | options, typed=True):
            check_key(then_by)
    with success, beside_box(stops_page=False):
        if typed := view.text_input("What counts as a success", "success", "A score, such as resolved or rating>=4"):
            bound, tasks = ScoreBound.parse(typed), report.per_task
            if tasks and tasks.tasks and not tasks.decided_tasks:
                show_beside(f"No task with a known cost has the score {bound.name!r}.")
    with download:
        table_text, name = cost_csv(report, keys), _csv_name(keys, task_filter)
        download_button("Download CSV", table_text, name, "text/csv", key="csv", width="stretch")


def _csv_name(keys: list[str], task_filter: Filter) -> str:
    """Return the file name for the CSV download.

    The name includes the grouping keys. It also includes the period and the time zone, because the file's rows do not
    show them.
    """

    def clock(time_ns: int) -> str:
        return view.format_time(time_ns)[:-3].replace(" ", "T").replace(":", "")

    since_ns, until_ns = task_filter.since_ns, task_filter.until_ns
    start = "all-time" if since_ns is None else clock(since_ns)
    end = clock(time.time_ns() if until_ns is None else until_ns)
    return re.sub(r"[^\w.+-]", "-", f"cost-by-{'-'.join(keys)}_{start}_to_{end}_{task_filter.time_zone}.csv")


def _draw_breakdown(report: CostReport, keys: list[str], task_filter: Filter) -> None:
    chart, start = SpendChart(report, keys, task_filter), view.offset()
    if report.total.cost_usd:
        chart.draw()
    numbers = ["Tasks", "Model calls", "Input tokens", "Output tokens", "Share", "Cost"]
    rows = [_group_row(report, group, keys, chart) for group in report.groups[start : start + PAGE_SIZE]]
    show(table([*map(str.capitalize, keys), *numbers], rows, numbers), pager(len(report.groups), PAGE_SIZE, start))


def _group_row(report: CostReport, group: CostGroup, keys: list[str], chart: SpendChart) -> list[Content]:
    values, whole = key_values(group), report.total.cost_usd
    address = view.to("traces", where=conditions_with(*map(condition, keys, values)), order="dearest")
    first, *others = map(chart.value_text, keys, values)
    names: list[Content] = [[tag("span.dot", style=f"background:{chart.colour(group)}"), first], *others]
    return [
        *(tag("div.cell", link(name, address)) for name in names),
        *map(count, (group.traces, group.llm_calls, group.input_tokens, group.output_tokens)),
        f"{group.cost_usd / whole:.1%}" if whole and group.cost_usd is not None else "-",
        cost(group),
    ]


def _draw_most_expensive(ids: list[str]) -> None:
    traces = use(Store).traces(TraceQuery(Filter(where={"trace": [*ids]}))).traces
    everything = link("See all", view.to("traces", order="dearest"))
    show(
        heading("The most expensive tasks", everything),
        trace_table(sorted(traces, key=lambda t: ids.index(t.trace_id))),
    )


def _draw_savings(report: CostReport) -> None:
    if report.savings:
        sentences = [tag("div", saving_sentence(saving)) for saving in report.savings]
        show(heading("Savings", "These are already deducted from the spend above."), sentences)


def _draw_inexact(report: CostReport) -> None:
    if not report.inexact:
        return
    show(heading("Inexact calls", "The totals include an approximate cost for them."))
    for calls in report.inexact[:PAGE_SIZE]:
        source = "unpriced" if calls.cost_usd is None else "inexact"
        where = conditions_with(condition("model", calls.model), condition("source", source))
        show(tag("div.byline", inexact_sentence(calls), link("Their traces →", view.to("traces", where=where), "end")))


def _draw_unpriced(report: CostReport) -> None:
    if not report.unpriced:
        return
    show(heading("Unpriced models", "Their calls are left out of every cost."))
    for model in report.unpriced[:PAGE_SIZE]:
        its_traces = view.to("traces", where=conditions_with(condition("model", model.model)))
        show(tag("div.byline", unpriced_sentence(model), link("Its traces →", its_traces, "end")))
        if model.price_lines:
            st.code(model.price_lines, "toml")


def _draw_what_if(task_filter: Filter) -> None:
    show(heading("What would another model cost?"))
    box, result = st.columns([1, 3], vertical_alignment="bottom")
    with box, beside_box(stops_page=False):
        if model := view.text_input("Model", "what_if", "Such as gpt-6-luna").strip():
            other = use(Store).cost(CostQuery(filter=task_filter, what_if=model)).what_if
            assert other
            with result:
                show(tag("b", what_if_sentence(other)), tag("div.muted", other.note))


def _today(key: str, value: str) -> str:
    """Return the URL of a list of today's traces (in UTC), filtered by the condition `key=value`."""
    return view.to_unfiltered("traces", where=condition(key, value), since=f"{datetime.now(UTC):%Y-%m-%d}T00:00Z")


def _draw_budgets() -> None:
    rows = [_user_row(used) for used in use(DailySpending).today(USERS_SHOWN)]
    if (limit := current_workspace().settings.judge.live.daily_usd) is not None:
        judge = link("The live judge", _today("purpose", "judge"))
        rows.append([judge, _usage_meter(use(JudgeLog).spent_today(), limit, dollars), "-", "-"])
    if not rows:
        none = ["No user has used a budget today. Set one with ", tag("code", "Agent(user_budget=Budget(usd=2))"), "."]
        return show(heading("Daily budgets", none))
    remark = "Today in UTC, whatever the filters. The users who spent the most come first."
    return show(heading("Daily budgets", remark), table(["Who", "Spend", "Tokens", "Steps"], rows))


def _user_row(used: DailyUse) -> list[Content]:
    budget, tasks = used.budget, _today("user", used.user)
    limit = budget.reached(used.steps, used.tokens, used.usd)
    return [
        [link(shorten(used.user, 40), tasks), limit and badge("used up", "bad", f"Tasks stop at {limit}.")],
        cost_badge("unpriced") if used.usd is None else _usage_meter(used.usd, budget.usd, dollars),
        _usage_meter(used.tokens, budget.tokens, count),
        _usage_meter(used.steps, budget.steps, count),
    ]


def _usage_meter(used: float, limit: float | None, text: Callable[[Any], str]) -> Content:
    if limit is None:
        return text(used)
    return [text(used), tag("span.muted", f" of {text(limit)}"), meter(used, limit, "bad" if used >= limit else "")]
