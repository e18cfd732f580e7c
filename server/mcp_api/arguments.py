"""The arguments that the tools share: a page, a time zone, and the filters of traces."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any, TypeVar
from zoneinfo import ZoneInfo

from pydantic import BaseModel, ConfigDict, Field

from ...core.errors import CheckreinError
from ...core.times import parse_time_zone, parse_user_time
from ...problems import with_problem
from ...tracing.queries.records import KEYS, METADATA_KEY_PREFIX, STATUSES, Filter, ScoreBound, parse_where

T = TypeVar("T")

MAX_PAGE_ITEMS = 200
KEY_NAMES = f"{', '.join(KEYS)} and {METADATA_KEY_PREFIX}NAME"
_DAYS_AGO = {"today": 0, "yesterday": 1}
_LATEST_NS = 2**63 - 1


class PageArguments(BaseModel):
    """The arguments of every tool. An unknown name is an error, so that a mistyped filter is never ignored."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    limit: int = Field(20, ge=1, le=MAX_PAGE_ITEMS, description="The most items to return. Fewer may fit.")
    offset: int = Field(0, ge=0, le=10**9, description="How many items to skip: the last answer's next_offset.")
    time_zone: str = Field(description="The IANA time zone, such as Europe/Berlin, for the dates and times.")

    @property
    def zone(self) -> ZoneInfo:
        return parse_time_zone(self.time_zone)

    def page(self, items: Sequence[T]) -> list[T]:
        return list(items[self.offset : self.offset + self.limit])


class FilterArguments(PageArguments):
    """The arguments that select tasks."""

    since: str | None = Field(
        None,
        description="The start of the period: today, yesterday, a date (2026-09-30), a date and time "
        "(2026-09-30T14:00), or an age (30m, 24h, 7d). A day starts at midnight in time_zone. By default, the period "
        "has no start.",
    )
    until: str | None = Field(
        None,
        description="The end of the period, in the same forms. A day is included whole, so yesterday alone is "
        "since=yesterday and until=yesterday. By default, the period ends now.",
    )
    where: list[str] = Field(
        [],
        description="Conditions such as agent=support. A repeated key matches any of its values, and KEY= matches a "
        f"missing value. The keys are {KEY_NAMES}.",
    )
    run: str | None = Field(None, description="Only the tasks of this evaluation run.")
    status: str | None = Field(
        None,
        description="Only tasks that ended so. A completed task may still have gone wrong.",
        json_schema_extra={"enum": list(STATUSES)},
    )
    text: str | None = Field(None, description="Only tasks with this text in a message or an error, ignoring case.")
    min_cost_usd: float | None = Field(None, ge=0, description="Only tasks that cost at least this much.")

    def to_filter(self, **more: Any) -> Filter:
        """Return the filter that these arguments describe. `more` is passed on to `Filter`."""
        since_ns, until_ns = self._time(self.since, end_of_day=False), self._time(self.until, end_of_day=True)
        if since_ns is not None and until_ns is not None and since_ns >= until_ns:
            raise CheckreinError(f"since ({self.since}) is not before until ({self.until}).")
        return Filter(
            since_ns,
            until_ns,
            parse_where(self.where),
            self.run or None,
            self.status,
            min_cost_usd=self.min_cost_usd,
            text=self.text,
            time_zone=self.zone.key,
            **more,
        )

    def _time(self, text: str | None, end_of_day: bool) -> int | None:
        if not text:
            return None
        if (days := _DAYS_AGO.get(text.lower())) is not None:
            text = str(datetime.now(self.zone).date() - timedelta(days))
        return min(max(parse_user_time(text, self.zone, end_of_day), 0), _LATEST_NS)


class SelectionArguments(FilterArguments):
    """The arguments that select tasks, also by their scores and their problem."""

    scores: list[str] = Field([], description="Only tasks whose scores meet these conditions, such as resolved<1.")
    problem: str | None = Field(
        None, description="Only the tasks of the problem with this id. Give the filters with which it was listed."
    )

    def selection(self) -> Filter:
        wanted = self.to_filter(scores=[ScoreBound.parse(bound) for bound in self.scores])
        return with_problem(wanted, self.problem) if self.problem else wanted
