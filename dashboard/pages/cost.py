"""The Cost page: spend over time and by group, savings, calls with missing prices, and use of the daily budgets."""

from collections import defaultdict
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any, cast

import plotly.graph_objects as go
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
    per_task_sentences,
    saving_sentence,
    unpriced_sentence,
    what_if_sentence,
)
from ...tracing.queries.records import CostGroup, CostQuery, CostReport, Filter, ScoreBound, TraceQuery
from ...tracing.store import Store
from .. import view
from ..charts import GREY, SERIES, colour_of, label, plot
from ..elements import (
    badge,
    cost,
    cost_badge,
    cost_qualifiers,
    error_box,
    heading,
    link,
    meter,
    page_header,
    pager,
    table,
    tile,
)
from ..filters import condition, conditions_with, filter_bar
from ..markup import Content, Html, show, tag
from ..panels import welcome
from ..panels.trace_tables import trace_table

QUESTION = "Where does the money go?"
PAGE_SIZE = 15
_KEYS = (
    *("model", "provider", "version", "release", "agent", "user"),
    *("tool", "run", "case", "conversation", "purpose", "env"),
)
MAX_DAYS_BY_HOUR, MAX_DAYS_BY_DAY = 4, 180  # the longest periods with hourly and with daily bars
MIN_SLOTS = 12  # so that a lone bar does not fill the chart
_HOUR_MS = 3_600_000
_SLOT_MS = {"hour": _HOUR_MS, "day": 24 * _HOUR_MS, "month": 30 * 24 * _HOUR_MS}
USERS_SHOWN = 10


def draw() -> None:
    if welcome.has_no_traces():
        return welcome.first_trace(QUESTION)
    top = st.container()
    task_filter, by = filter_bar(), view.get("by") or _KEYS[0]
    try:
        success = _success(task_filter)
    except CheckreinError as error:  # keep drawing, since the input that fixes the error is further down
        success = None
        show(error_box(str(error)))
    report = use(Store).cost(CostQuery([by], task_filter, per_task=True, success=success))
    with top:
        show(page_header(QUESTION, _sentence(report, by)))
    if report.total.traces:
        show(_tiles(report, success))
        _draw_notes(report, success)
        _draw_breakdown(report, by, task_filter)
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


def _sentence(report: CostReport, by: str) -> str:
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
    if largest and largest.key and largest.cost_usd and len(report.groups) > 1:
        share = f"{largest.cost_usd / total.cost_usd:.0%} of {'the priced cost' if total.unpriced_calls else 'that'}"
        sentence += f". The {by} {shorten(str(largest.key), 50)} accounts for {share}"
    return f"{sentence}."


def _tiles(report: CostReport, success: ScoreBound | None) -> Html:
    total, tasks = report.total, report.per_task
    assert tasks
    traces, by_cost = view.to("traces"), view.to("traces", order="dearest")
    marks = [cost_badge(word) for word in cost_qualifiers(total)]
    known = total.cost_usd is not None
    unpriced = (
        cost_badge("unpriced", f"+ {total.unpriced_calls:,} unpriced") if known and total.unpriced_calls else None
    )
    tokens = f"{count(total.input_tokens)} tokens in, {count(total.output_tokens)} out"
    spread = f"median {dollars(tasks.median_usd)}, p95 {dollars(tasks.p95_usd)}" if tasks.tasks else None
    passed = f"{tasks.successes:,} of {tasks.decided_tasks:,} " + (f"have {success}" if success else "completed")
    successes = view.to("traces", score=str(success)) if success else view.to("traces", status="completed")

    def each(amount: float | None) -> Content:
        return "unknown" if amount is None else [dollars(amount), marks]

    return tag(
        "div.tiles",
        tile("Spend", [dollars(total.cost_usd, 0 if known else total.unpriced_calls), marks], unpriced, by_cost),
        tile("Per task", each(tasks.mean_usd), spread, by_cost),
        tile("Per success", each(tasks.per_success_usd), passed if tasks.tasks else None, successes),
        tile("Model calls", count(total.llm_calls), tokens, traces),
    )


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


def _draw_breakdown(report: CostReport, by: str, task_filter: Filter) -> None:
    title, success, chooser, download = st.columns([4.4, 3, 2, 1.6], vertical_alignment="bottom")
    with success:
        view.text_input("What counts as a success", "success", "A score, such as resolved or rating>=4")
    with chooser:
        view.select("Split by", "by", {key: key for key in _KEYS}, default=_KEYS[0], typed=True)
    table_text = cost_csv(report, [by])
    download.download_button("Download CSV", table_text, "cost.csv", "text/csv", on_click="ignore", width="stretch")
    with title:
        show(heading("Spend over time", "Click a bar for its traces." if report.total.cost_usd else "Nothing to draw."))
    if report.total.cost_usd:
        _draw_spend_chart(report, by, task_filter)
    headers = [by.capitalize(), "Tasks", "Model calls", "Input tokens", "Output tokens", "Share", "Cost"]
    start = view.offset()
    rows = [_group_row(report, group, by) for group in report.groups[start : start + PAGE_SIZE]]
    show(table(headers, rows, numbers=headers[1:]), pager(len(report.groups), PAGE_SIZE, start))


def _group_row(report: CostReport, group: CostGroup, by: str) -> list[Content]:
    key = None if group.key is None else str(group.key)
    dot = tag("span.dot", style=f"background:{_key_colour(report, by, key)}")
    whole = report.total.cost_usd
    return [
        link(
            [dot, shorten(_key_text(by, key), 60)],
            view.to("traces", where=conditions_with(condition(by, key)), order="dearest"),
        ),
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
    with box:
        model = view.text_input("Model", "what_if", "Such as gpt-6-luna").strip()
    if not model:
        return
    with result:
        try:
            other = use(Store).cost(CostQuery(filter=task_filter, what_if=model)).what_if
        except CheckreinError as error:
            show(error_box(str(error)))
            return
        assert other
        show(tag("b", what_if_sentence(other)), tag("div.muted", other.note))


def _key_text(by: str, key: str | None) -> str:
    return f"no {by}" if key is None else key


def _key_colour(report: CostReport, by: str, key: str | None) -> str:
    """Return the colour of one group of spend. `by` is what is grouped on, such as "model", and `key` is its value.

    The most expensive groups each get their own colour, and the rest are grey.
    """
    named = _coloured_keys(report)
    if key is None or key not in named:
        return GREY
    return colour_of(key) if by == "version" else SERIES[-1 - named.index(key)]  # versions start at the other end


def _draw_spend_chart(report: CostReport, by: str, task_filter: Filter) -> None:
    """Draw spend over time as stacked bars, split by the values of `by`, such as "model" or "version"."""
    unit, named = _time_unit(task_filter), _coloured_keys(report)
    sums: dict[str | None, dict[str, float]] = {key: defaultdict(float) for key in (*named, None)}
    for group in use(Store).cost_groups(CostQuery([unit, by], task_filter)):
        slot, key = cast(list[str], group.key)
        if group.cost_usd is not None:
            sums[key if key in named else None][slot] += group.cost_usd
    rest = "all others" if sum(bool(g.key and g.cost_usd) for g in report.groups) > len(named) else _key_text(by, None)
    bars = [
        go.Bar(
            x=list(amounts),
            y=list(amounts.values()),
            width=_SLOT_MS[unit] * 0.8,
            name=label(rest if key is None else key),
            marker_color=_key_colour(report, by, key),
            customdata=[[condition(unit, slot), "" if key is None else condition(by, key)] for slot in amounts],
            hovertext=[f"{slot}: {dollars(amount)}" for slot, amount in amounts.items()],
            hoverinfo="text+name",
        )
        for key, amounts in sums.items()
        if amounts
    ]
    figure = go.Figure(bars)
    marks = ", ".join(cost_qualifiers(report.total) + ["priced calls only"] * bool(report.total.unpriced_calls))
    figure.update_layout(barmode="stack", showlegend=True, legend={"orientation": "h", "y": 1.02, "yanchor": "bottom"})
    figure.update_xaxes(type="date", range=_axis_range([slot for amounts in sums.values() for slot in amounts], unit))
    figure.update_yaxes(title=f"spend per {unit}" + f"<br>({marks})" * bool(marks), tickformat="$,~r")
    plot(figure, "spend", 300, _open_traces)


def _open_traces(conditions: list[str]) -> None:
    view.go(view.to("traces", where=conditions_with(*filter(None, conditions)), order="dearest"))


def _coloured_keys(report: CostReport) -> list[str]:
    return [str(group.key) for group in report.groups if group.key is not None and group.cost_usd][: len(SERIES)]


def _time_unit(task_filter: Filter) -> str:
    first, last = use(Store).time_range(task_filter) or (0, 0)
    length = (view.local_datetime(last).date() - view.local_datetime(first).date()).days + 1
    return "hour" if length <= MAX_DAYS_BY_HOUR else "day" if length <= MAX_DAYS_BY_DAY else "month"


def _axis_range(slots: list[str], unit: str) -> list[datetime]:
    times = [datetime.fromisoformat(f"{slot}-01" if unit == "month" else slot) for slot in slots]
    step = timedelta(milliseconds=_SLOT_MS[unit])
    return [min(min(times) - step, max(times) - step * MIN_SLOTS), max(times) + step]


def _draw_budgets() -> None:
    rows = [_user_row(used) for used in use(DailySpending).today(USERS_SHOWN)]
    if (limit := current_workspace().settings.judge.live.daily_usd) is not None:
        judge = link("The live judge", view.to_unfiltered("traces", where=condition("purpose", "judge"), since="24h"))
        rows.append([judge, _usage_meter(use(JudgeLog).spent_today(), limit, dollars), "-", "-"])
    if not rows:
        none = ["No user has used a budget today. Set one with ", tag("code", "Agent(user_budget=Budget(usd=2))"), "."]
        return show(heading("Daily budgets", none))
    remark = "Today in UTC, whatever the filters. The users who spent the most come first."
    return show(heading("Daily budgets", remark), table(["Who", "Spend", "Tokens", "Steps"], rows))


def _user_row(used: DailyUse) -> list[Content]:
    budget, tasks = used.budget, view.to_unfiltered("traces", where=condition("user", used.user), since="24h")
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
