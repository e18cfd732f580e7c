"""The Cost page's chart of spend over time."""

import time
from collections import defaultdict
from datetime import datetime, timedelta
from typing import Any

from ...core.backend import use
from ...core.display import dollars
from ...core.times import parse_month, parse_user_time
from ...tracing.queries.cost_text import key_values
from ...tracing.queries.records import CostGroup, CostQuery, CostReport, Filter
from ...tracing.store import Store
from .. import view
from ..charts import GREY, SERIES, colour_of, label, plot
from ..elements import cost_qualifiers
from ..filters import condition, conditions_with
from ..link_times import CALENDAR_KEYS, to_datetime
from ..time_axis import TimeAxis

MAX_DAYS_BY_HOUR, MAX_DAYS_BY_DAY = 4, 180  # the longest periods with hourly and with daily bars
MAX_TICKS = 8
_MILLISECOND = timedelta(milliseconds=1)

Series = tuple[str | None, ...]  # one value for each grouping key, apart from hour, day and month


class SpendChart:
    """A stacked bar chart of the spend in `report` over time. `keys` are the keys by which `report` is grouped.

    If one of the keys is "hour", "day" or "month", each bar covers that much time. Otherwise, the time per bar is
    chosen to suit the period of `task_filter`. The other keys split each bar into coloured parts. All the parts that
    have the same values for those keys form one series.
    """

    def __init__(self, report: CostReport, keys: list[str], task_filter: Filter) -> None:
        self._report, self._keys, self._filter = report, keys, task_filter
        self._series_keys = [key for key in keys if key not in CALENDAR_KEYS]
        totals: dict[Series, float] = defaultdict(float)
        for group in report.groups:
            if group.cost_usd and any(series := self._series_of(group, keys)):
                totals[series] += group.cost_usd
        self._coloured = sorted(totals, key=lambda series: -totals[series])[: len(SERIES)]
        self._has_others = len(totals) > len(self._coloured)

    def colour(self, group: CostGroup) -> str:
        """Return the colour that the chart uses for `group`, which is one row of the report.

        Each of the most expensive series has its own colour, and the other series are grey.
        """
        return self._colour_of(self._series_of(group, self._keys))

    def value_text(self, key: str, value: str | None) -> str:
        """Return the text to show for `value`, which is a value of the grouping key `key`.

        None is shown as "no KEY", such as "no user". But if `key` is "model" or "provider", and the rows that have no
        value contain no model calls, then their spend comes from tools, and None is shown as "tool calls".
        """
        if value is not None:
            return value
        without = [group for group in self._report.groups if key_values(group)[self._keys.index(key)] is None]
        are_tools = key in ("model", "provider") and not any(group.llm_calls for group in without)
        return "tool calls" if are_tools else f"no {key}"

    def draw(self) -> None:
        unit = next((key for key in CALENDAR_KEYS if key in self._keys), None)
        keys, groups = self._keys, self._report.groups
        if unit is None:
            keys = [unit := _time_unit(self._filter), *keys]
            groups = use(Store).cost_groups(CostQuery(keys, self._filter))
        sums: dict[Series, dict[str, float]] = {series: defaultdict(float) for series in (*self._coloured, ())}
        for group in groups:
            if group.cost_usd is not None:
                series, slot = self._series_of(group, keys), str(key_values(group)[keys.index(unit)])
                sums[series if series in sums else ()][slot] += group.cost_usd
        slots = {slot: _limits(unit, slot) for amounts in sums.values() for slot in amounts}
        if not slots:
            return
        axis, total = self._axis(min(slots.values()), max(slots.values())), self._report.total
        bars = [
            self._bars(series, unit, amounts) | _placed({slot: slots[slot] for slot in amounts}, axis)
            for series, amounts in sums.items()
            if amounts
        ]
        marks = ", ".join(cost_qualifiers(total) + ["priced calls only"] * bool(total.unpriced_calls))
        layout = {
            "barmode": "stack",
            "showlegend": bool(self._series_keys),
            "legend": {"orientation": "h", "y": 1.02, "yanchor": "bottom"},
            "xaxis": axis.layout(MAX_TICKS),
            "yaxis": {"title": {"text": f"spend per {unit}" + f"<br>({marks})" * bool(marks)}, "tickformat": "$,~r"},
        }
        plot({"data": bars, "layout": layout}, "spend", 300, _open_traces)

    def _series_of(self, group: CostGroup, keys: list[str]) -> Series:
        values = dict(zip(keys, key_values(group), strict=True))
        return tuple(values[key] for key in self._series_keys)

    def _colour_of(self, series: Series) -> str:
        if series not in self._coloured:
            return GREY if self._series_keys else SERIES[-1]
        if self._series_keys == ["version"]:
            return colour_of(str(series[0]))
        return SERIES[-1 - self._coloured.index(series)]  # from the end, since versions use the first colours

    def _bars(self, series: Series, unit: str, amounts: dict[str, float]) -> dict[str, Any]:
        """Return the Plotly data for the bars of one series. `amounts` maps each hour, day or month to its spend.

        If `series` is the empty tuple, the bars hold all the spend that has no colour of its own.
        """
        name = " · ".join(map(self.value_text, self._series_keys, series or [None] * len(self._series_keys)))
        conditions = [*map(condition, self._series_keys, series)]
        return {
            "type": "bar",
            "y": list(amounts.values()),
            "name": "all others" if self._has_others and not series else label(name or "spend", 60),
            "marker": {"color": self._colour_of(series)},
            "customdata": [[condition(unit, slot), *conditions] for slot in amounts],
            "hovertext": [f"{slot}: {dollars(amount)}" for slot, amount in amounts.items()],
            "hoverinfo": "text+name",
        }

    def _axis(self, first: tuple[int, int], last: tuple[int, int]) -> TimeAxis:
        """Return a time axis that covers the filter's period.

        `first` and `last` are the `(start, end)` times of the first and the last bar. If the filter has no start, the
        axis starts with the first bar. If it has no end, the axis ends now. The axis ends with the last bar instead if
        the filter has neither, or if the last bar lies in the future.
        """
        since_ns, until_ns, now_ns = self._filter.since_ns, self._filter.until_ns, time.time_ns()
        open_end = now_ns if since_ns is not None and now_ns > max(last[0], since_ns) else last[1]
        return TimeAxis(first[0] if since_ns is None else since_ns, until_ns or open_end)


def _placed(slots: dict[str, tuple[int, int]], axis: TimeAxis) -> dict[str, Any]:
    """Return the Plotly properties that set the position and the width of each bar.

    `slots` maps each bar's hour, day or month to its `(start, end)` times. If the axis covers only part of that time,
    the bar is narrowed to that part.
    """
    offsets, widths = [], []
    for slot, (start_ns, end_ns) in slots.items():
        left, right = axis.position(max(start_ns, axis.start_ns)), axis.position(min(end_ns, axis.end_ns))
        named = datetime.fromisoformat(f"{slot}-01" if slot.count("-") == 1 else slot)
        offsets.append((left + 0.1 * (right - left) - named) / _MILLISECOND)
        widths.append(0.8 * (right - left) / _MILLISECOND)
    return {"x": list(slots), "offset": offsets, "width": widths}


def _limits(unit: str, slot: str) -> tuple[int, int]:
    """Return the start and the end of `slot`, in nanoseconds since the epoch.

    `slot` names one hour, day or month in the page's time zone, such as "2026-09". `unit` says which of the three it
    is.
    """
    zone = view.zone()
    if unit == "month":
        return parse_month(slot, zone)
    following = datetime.fromisoformat(slot) + timedelta(hours=1 if unit == "hour" else 24)
    return parse_user_time(slot, zone), parse_user_time(following.isoformat(), zone)


def _time_unit(task_filter: Filter) -> str:
    if task_filter.since_ns is None:
        first, last = use(Store).time_range(task_filter) or (0, 0)
    else:
        first, last = task_filter.since_ns, time.time_ns()
    start, end = (
        to_datetime(time_ns, view.zone()).date() for time_ns in (first, (task_filter.until_ns or last + 1) - 1)
    )
    days = (end - start).days + 1
    return "hour" if days <= MAX_DAYS_BY_HOUR else "day" if days <= MAX_DAYS_BY_DAY else "month"


def _open_traces(conditions: list[str]) -> None:
    view.go(view.to("traces", where=conditions_with(*conditions), order="dearest"))
