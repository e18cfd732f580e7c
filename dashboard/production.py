"""The filter bar for pages whose default is to show recent production traffic."""

import time
from dataclasses import dataclass, replace

from ..core.backend import use
from ..tracing.names import PRODUCTION
from ..tracing.queries.records import Filter
from ..tracing.store import Store
from . import view
from .filters import condition, conditions_with, filter_bar
from .period import ALL_TIME, since_in_view

_DEFAULT_PERIODS = {"24h": 1, "7d": 7, "30d": 30}  # in days
_LIVE: dict[str, list[str | None]] = {"purpose": [PRODUCTION]}


@dataclass(frozen=True)
class ChosenTasks:
    """The tasks that a page is about.

    Attributes:
        filter: The filter bar's conditions, with the defaults filled in.
        period: The period, as the URL parameter `since` gives it.
        only_live: Whether the filter was narrowed to production by default.
    """

    filter: Filter
    period: str
    only_live: bool

    @property
    def parts(self) -> view.Parts:
        """The URL parameters that make a linked page show the same tasks, whatever that page's defaults are."""
        return {"since": self.period, "where": conditions_with(*[condition("purpose", PRODUCTION)] * self.only_live)}


def production_range() -> tuple[int, int] | None:
    """Return the start times of the first and the latest production task, or None if there is none."""
    # A filter that has `since_ns` and no end stops at the present, so spans dated in the future are left out.
    return use(Store).time_range(Filter(since_ns=0, where=_LIVE))


def production_filter_bar(live: tuple[int, int] | None) -> ChosenTasks:
    """Draw the filter bar, and return the tasks that it selects. `live` is the result of `production_range`."""
    period = since_in_view(_default_period(*live) if live else ALL_TIME)
    task_filter = filter_bar(period)
    only_live = bool(live) and not task_filter.run and "purpose" not in task_filter.where
    if only_live:
        task_filter = replace(task_filter, where=task_filter.where | _LIVE)
    return ChosenTasks(task_filter, period, only_live)


def _default_period(first_ns: int, latest_ns: int) -> str:
    """Return the time period to show by default, given the times of the first and the latest production task.

    The result is the shortest of "24h", "7d" and "30d" that includes the latest task. It is `ALL_TIME` if none of them
    does, or if the first and the latest task are less than an hour apart.
    """
    if latest_ns - first_ns < 3600e9:  # in a chart of a whole day, an hour would be a single bar
        return ALL_TIME
    days_ago = (time.time_ns() - latest_ns) / 86_400e9
    return next((period for period, days in _DEFAULT_PERIODS.items() if days_ago < days), ALL_TIME)
