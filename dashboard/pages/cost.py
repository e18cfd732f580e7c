"""Cost: where does the money go?"""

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
from ..filters import condition, filter_bar, narrowed
from ..markup import Content, Html, show, tag
from ..panels import welcome
from ..panels.trace_tables import trace_table

QUESTION = "Where does the money go?"
PAGE_SIZE = 15
_KEYS = ("model", "provider", "version", "agent", "user", "tool", "run", "case", "conversation", "purpose", "env")


def draw() -> None:
    if welcome.has_no_traces():
        return welcome.first_trace(QUESTION)
    top = st.container()
    wanted, by = filter_bar(), view.get("by") or _KEYS[0]
    try:
        success = _success(wanted)
    except CheckreinError as error:  # the page goes on, since the box that mends it is further down
        success = None
        show(error_box(str(error)))
    report = use(Store).cost(CostQuery([by], wanted, per_task=True, success=success))
    with top:
        show(page_header(QUESTION, _sentence(report, by)))
    if report.total.traces:
        show(_tiles(report, success))
        _notes(report, success)
        _breakdown(report, by, wanted)
        _savings(report)
        _inexact(report)
        _unpriced(report)
    if report.per_task and report.per_task.dearest:
        _dearest([task.trace_id for task in report.per_task.dearest])
    if report.total.llm_calls:
        _what_if(wanted)
    return budgets()


def _success(wanted: Filter) -> ScoreBound | None:
    """As the view says. Within a run it is by default a pass in the primary score, and elsewhere a completed task."""
    return ScoreBound.parse(view.get("success")) if view.get("success") else success_threshold(wanted.run)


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
    dearest = max(report.groups, key=lambda group: group.cost_usd or 0, default=None)
    if dearest and dearest.key and dearest.cost_usd and len(report.groups) > 1:
        share = f"{dearest.cost_usd / total.cost_usd:.0%} of {'what is priced' if total.unpriced_calls else 'that'}"
        sentence += f". The {by} {shorten(str(dearest.key), 50)} accounts for {share}"
    return f"{sentence}."


def _tiles(report: CostReport, success: ScoreBound | None) -> Html:
    total, tasks = report.total, report.per_task
    assert tasks
    traces, dearest = view.to("traces"), view.to("traces", order="dearest")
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
        tile("Spend", [dollars(total.cost_usd, 0 if known else total.unpriced_calls), marks], unpriced, dearest),
        tile("Per task", each(tasks.mean_usd), spread, dearest),
        tile("Per success", each(tasks.per_success_usd), passed if tasks.tasks else None, successes),
        tile("Model calls", count(total.llm_calls), tokens, traces),
    )


def _notes(report: CostReport, success: ScoreBound | None) -> None:
    notes, tasks = cost_notes(report), report.per_task
    if tasks and tasks.unpriced_tasks:
        notes.append(per_task_sentences(tasks, success, "simulated" in report.total.sources)[0])
    show(tag("div.muted", " ".join(notes)), _apart(report))


def _apart(report: CostReport) -> Html | None:
    sums = [
        link(
            [f"{str(group.key).replace('_', ' ')} ", cost(group)],
            view.here(where=narrowed(f"purpose={group.key}")),
            "chip",
        )
        for group in report.apart
    ]
    return tag("div.chips.spaced", tag("span.muted", "Not the agent's, and not counted:"), sums) if sums else None


def _breakdown(report: CostReport, by: str, wanted: Filter) -> None:
    title, success, chooser, download = st.columns([4.4, 3, 2, 1.6], vertical_alignment="bottom")
    with success:
        view.type_in("What counts as a success", "success", "A score, such as resolved or rating>=4")
    with chooser:
        view.choose("Split by", "by", {key: key for key in _KEYS}, default=_KEYS[0], typed=True)
    table_text = cost_csv(report, [by])
    download.download_button("Download CSV", table_text, "cost.csv", "text/csv", on_click="ignore", width="stretch")
    with title:
        show(heading("Spend over time", "Click a bar for its traces." if report.total.cost_usd else "Nothing to draw."))
    if report.total.cost_usd:
        spend_over_time(report, by, wanted)
    headers = [by.capitalize(), "Tasks", "Model calls", "Input tokens", "Output tokens", "Share", "Cost"]
    start = view.offset()
    rows = [_row(report, group, by) for group in report.groups[start : start + PAGE_SIZE]]
    show(table(headers, rows, numbers=headers[1:]), pager(len(report.groups), PAGE_SIZE, start))


def _row(report: CostReport, group: CostGroup, by: str) -> list[Content]:
    key = None if group.key is None else str(group.key)
    dot = tag("span.dot", style=f"background:{key_colour(report, by, key)}")
    whole = report.total.cost_usd
    return [
        link(
            [dot, shorten(key_text(by, key), 60)],
            view.to("traces", where=narrowed(condition(by, key)), order="dearest"),
        ),
        *map(count, (group.traces, group.llm_calls, group.input_tokens, group.output_tokens)),
        f"{group.cost_usd / whole:.1%}" if whole and group.cost_usd is not None else "-",
        cost(group),
    ]


def _dearest(ids: list[str]) -> None:
    traces = use(Store).traces(TraceQuery(Filter(where={"trace": [*ids]}))).traces
    everything = link("See all", view.to("traces", order="dearest"))
    show(heading("The dearest tasks", everything), trace_table(sorted(traces, key=lambda t: ids.index(t.trace_id))))


def _savings(report: CostReport) -> None:
    if report.savings:
        sentences = [tag("div", saving_sentence(saving)) for saving in report.savings]
        show(heading("Savings", "The spend above is what was left to pay."), sentences)


def _inexact(report: CostReport) -> None:
    if not report.inexact:
        return
    show(heading("Inexact calls", "The sums have the nearest figure for them."))
    for calls in report.inexact[:PAGE_SIZE]:
        source = "unpriced" if calls.cost_usd is None else "inexact"
        where = narrowed(condition("model", calls.model), condition("source", source))
        show(tag("div.byline", inexact_sentence(calls), link("Their traces →", view.to("traces", where=where), "end")))


def _unpriced(report: CostReport) -> None:
    if not report.unpriced:
        return
    show(heading("Unpriced models", "Their calls are in no sum of dollars."))
    for model in report.unpriced[:PAGE_SIZE]:
        its_traces = view.to("traces", where=narrowed(condition("model", model.model)))
        show(tag("div.byline", unpriced_sentence(model), link("Its traces →", its_traces, "end")))
        if model.price_lines:
            st.code(model.price_lines, "toml")


def _what_if(wanted: Filter) -> None:
    show(heading("What would another model cost?"))
    box, result = st.columns([1, 3], vertical_alignment="bottom")
    with box:
        model = view.type_in("Model", "what_if", "Such as gpt-4o-mini").strip()
    if not model:
        return
    with result:
        try:
            other = use(Store).cost(CostQuery(filter=wanted, what_if=model)).what_if
        except CheckreinError as error:
            show(error_box(str(error)))
            return
        assert other
        show(tag("b", what_if_sentence(other)), tag("div.muted", other.note))


# JOINED: Spend over time, as bars stacked by a key.


HOURS_UP_TO_DAYS, DAYS_UP_TO_DAYS = 4, 180
MIN_SLOTS = 12  # so that a lone bar does not fill the chart
_HOUR_MS = 3_600_000
_SLOT_MS = {"hour": _HOUR_MS, "day": 24 * _HOUR_MS, "month": 30 * 24 * _HOUR_MS}


def key_text(by: str, key: str | None) -> str:
    return f"no {by}" if key is None else key


def key_colour(report: CostReport, by: str, key: str | None) -> str:
    """The dearest keys have a colour each, and the rest share grey."""
    named = _named(report)
    if key is None or key not in named:
        return GREY
    return colour_of(key) if by == "version" else SERIES[-1 - named.index(key)]  # versions start at the other end


def spend_over_time(report: CostReport, by: str, wanted: Filter) -> None:
    unit, named = _unit(wanted), _named(report)
    sums: dict[str | None, dict[str, float]] = {key: defaultdict(float) for key in (*named, None)}
    for group in use(Store).cost_groups(CostQuery([unit, by], wanted)):
        slot, key = cast(list[str], group.key)
        if group.cost_usd is not None:
            sums[key if key in named else None][slot] += group.cost_usd
    rest = "all others" if sum(bool(g.key and g.cost_usd) for g in report.groups) > len(named) else key_text(by, None)
    bars = [
        go.Bar(
            x=list(amounts),
            y=list(amounts.values()),
            width=_SLOT_MS[unit] * 0.8,
            name=label(rest if key is None else key),
            marker_color=key_colour(report, by, key),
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
    figure.update_xaxes(type="date", range=_range([slot for amounts in sums.values() for slot in amounts], unit))
    figure.update_yaxes(title=f"each {unit}" + f"<br>({marks})" * bool(marks), tickformat="$,~r")
    plot(figure, "spend", 300, _open_traces)


def _open_traces(conditions: list[str]) -> None:
    view.go(view.to("traces", where=narrowed(*filter(None, conditions)), order="dearest"))


def _named(report: CostReport) -> list[str]:
    return [str(group.key) for group in report.groups if group.key is not None and group.cost_usd][: len(SERIES)]


def _unit(wanted: Filter) -> str:
    first, last = use(Store).time_range(wanted) or (0, 0)
    length = (view.local(last).date() - view.local(first).date()).days + 1
    return "hour" if length <= HOURS_UP_TO_DAYS else "day" if length <= DAYS_UP_TO_DAYS else "month"


def _range(slots: list[str], unit: str) -> list[datetime]:
    times = [datetime.fromisoformat(f"{slot}-01" if unit == "month" else slot) for slot in slots]
    step = timedelta(milliseconds=_SLOT_MS[unit])
    return [min(min(times) - step, max(times) - step * MIN_SLOTS), max(times) + step]


# JOINED: Today's use of the daily budgets.


USERS_SHOWN = 10


def budgets() -> None:
    rows = [_user_row(used) for used in use(DailySpending).today(USERS_SHOWN)]
    if (limit := current_workspace().settings.judge.live.daily_usd) is not None:
        judge = link("The live judge", view.to_unfiltered("traces", where=condition("purpose", "judge"), since="24h"))
        rows.append([judge, _of(use(JudgeLog).spent_today(), limit, dollars), "-", "-"])
    if not rows:
        none = ["No user has drawn on one today. Set it with ", tag("code", "Agent(user_budget=Budget(usd=2))"), "."]
        return show(heading("Daily budgets", none))
    remark = "Today in UTC, whatever the filters. The users who spent the most come first."
    return show(heading("Daily budgets", remark), table(["Who", "Spend", "Tokens", "Steps"], rows))


def _user_row(used: DailyUse) -> list[Content]:
    budget, tasks = used.budget, view.to_unfiltered("traces", where=condition("user", used.user), since="24h")
    limit = budget.reached(used.steps, used.tokens, used.usd)
    return [
        [link(shorten(used.user, 40), tasks), limit and badge("used up", "bad", f"Tasks stop at {limit}.")],
        cost_badge("unpriced") if used.usd is None else _of(used.usd, budget.usd, dollars),
        _of(used.tokens, budget.tokens, count),
        _of(used.steps, budget.steps, count),
    ]


def _of(used: float, limit: float | None, text: Callable[[Any], str]) -> Content:
    if limit is None:
        return text(used)
    return [text(used), tag("span.muted", f" of {text(limit)}"), meter(used, limit, "bad" if used >= limit else "")]
