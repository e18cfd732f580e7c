"""Spend over time, as bars stacked by a key."""

from collections import defaultdict
from datetime import datetime, timedelta
from typing import cast

import plotly.graph_objects as go

from ...core.backend import use
from ...core.display import dollars
from ...tracing.queries import CostQuery, CostReport, Filter
from ...tracing.store import Store
from .. import view
from ..charts import label, plot
from ..colours import GREY, SERIES, colour_of
from ..filters import condition, narrowed
from ..parts import cost_qualifiers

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
