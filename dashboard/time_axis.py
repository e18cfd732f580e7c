"""The time axis of a chart, which runs exactly from the start of a period to its end."""

from datetime import datetime, timedelta
from typing import Any

from . import view
from .link_times import to_datetime

MAX_TICKS = 5
_DAY_MINUTES = 24 * 60
_TICK_MINUTES = (15, 30, 60, 120, 180, 360, 720, _DAY_MINUTES, 2 * _DAY_MINUTES, 7 * _DAY_MINUTES)
_MINUTE_NS = 60 * 10**9


class TimeAxis:
    """An axis from `start_ns` to `end_ns`, labelled in the page's time zone.

    Plotly does not support time zones. When the clocks go back, one local hour occurs twice, and Plotly would draw the
    two on top of each other. So every position on this axis is computed with the UTC offset that applied at `start_ns`.
    If the clocks change during the period, this class also writes the tick labels, so that they show the true local
    time.
    """

    def __init__(self, start_ns: int, end_ns: int) -> None:
        self.start_ns, self.end_ns, self._zone = start_ns, end_ns, view.zone()
        self._start = to_datetime(start_ns, self._zone)
        self.has_clock_change = self._start.utcoffset() != to_datetime(end_ns, self._zone).utcoffset()

    def position(self, time_ns: int) -> datetime:
        """Return the x value at which to draw a time."""
        return self._start.replace(tzinfo=None) + timedelta(microseconds=time_ns // 1000 - self.start_ns // 1000)

    def layout(self, max_ticks: int = MAX_TICKS) -> dict[str, Any]:
        """Return the value for `xaxis` in a figure's layout."""
        ends = [self.position(self.start_ns), self.position(self.end_ns)]
        ticks = self._own_ticks(max_ticks) if self.has_clock_change else {}
        return {"type": "date", "nticks": max_ticks, "tickangle": 0, "range": ends} | ticks

    def _own_ticks(self, max_ticks: int) -> dict[str, Any]:
        least = (self.end_ns - self.start_ns) / _MINUTE_NS / max_ticks
        step = next((minutes for minutes in _TICK_MINUTES if minutes >= least), None)
        if step is None:  # on so long an axis, Plotly's own ticks are not visibly off
            return {}
        quarter, labels = _TICK_MINUTES[0] * _MINUTE_NS, {}
        for time_ns in range(-(-self.start_ns // quarter) * quarter, self.end_ns + 1, quarter):
            clock = to_datetime(time_ns, self._zone)
            if (clock.toordinal() * _DAY_MINUTES + clock.hour * 60 + clock.minute) % step == 0:
                day = f"{clock:%b} {clock.day}"
                labels[self.position(time_ns)] = day if step >= _DAY_MINUTES else f"{clock:%H:%M}<br>{day}"
        return {"tickvals": list(labels), "ticktext": list(labels.values())}
