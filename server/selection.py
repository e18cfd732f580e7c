"""The arguments that the read API and the MCP tools share, for selecting tasks and for comparing runs."""

from datetime import datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from pydantic import BaseModel, ConfigDict, Field

from ..core.errors import CheckreinError
from ..core.times import parse_time_zone, parse_user_time
from ..problems import with_problem
from ..tracing.queries.records import KEYS, METADATA_KEY_PREFIX, STATUSES, Filter, ScoreBound, parse_where

KEY_NAMES = f"{', '.join(KEYS)} and {METADATA_KEY_PREFIX}NAME"
_DAYS_AGO = {"today": 0, "yesterday": 1}
_LATEST_NS = 2**63 - 1


class StrictArguments(BaseModel):
    """Arguments in which an unknown name is an error, so that a mistyped filter is never ignored."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class ZoneArguments(StrictArguments):
    time_zone: str = Field("UTC", description="The IANA time zone, such as Europe/Berlin, for the dates and times.")

    @property
    def zone(self) -> ZoneInfo:
        return parse_time_zone(self.time_zone)


class PeriodArguments(ZoneArguments):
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

    def period(self) -> tuple[int | None, int | None]:
        """Return `(since, until)` in nanoseconds, each None if it was not given. The period excludes `until` itself."""
        zone = self.zone
        since_ns, until_ns = _time(self.since, zone, end_of_day=False), _time(self.until, zone, end_of_day=True)
        if since_ns is not None and until_ns is not None and since_ns >= until_ns:
            raise CheckreinError(f"since ({self.since}) is not before until ({self.until}).")
        return since_ns, until_ns


class FilterArguments(PeriodArguments):
    """The arguments that select tasks."""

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
    text: str | None = Field(None, description="Only tasks with this text in a message, tool call or error.")
    min_cost_usd: float | None = Field(None, ge=0, description="Only tasks that cost at least this much.")

    def to_filter(self, **more: Any) -> Filter:
        """Return the filter that these arguments describe. `more` is passed on to `Filter`."""
        since_ns, until_ns = self.period()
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


class SelectionArguments(FilterArguments):
    """The arguments that select tasks, also by their scores and their problem."""

    scores: list[str] = Field([], description="Only tasks whose scores meet these conditions, such as resolved<1.")
    problem: str | None = Field(
        None, description="Only the tasks of the problem with this id. Give the filters with which it was listed."
    )

    def selection(self, **more: Any) -> Filter:
        """Return the filter that these arguments describe. `more` is passed on to `Filter`."""
        wanted = self.to_filter(scores=[ScoreBound.parse(bound) for bound in self.scores], **more)
        return with_problem(wanted, self.problem) if self.problem else wanted


class GroupingArguments(SelectionArguments):
    """The arguments of a cost report."""

    by: list[str] = Field(["model"], min_length=1, description=f"The keys to group by. They are {KEY_NAMES}.")

    @property
    def distinct_keys(self) -> list[str]:
        return list(dict.fromkeys(self.by))


class SearchArguments(FilterArguments):
    """The arguments of a search for problems."""

    bad_score: str | None = Field(
        None,
        description="Which tasks are bad, such as resolved<1. The search then also finds what goes with that score, "
        "which need not be its cause. With run, it defaults to the run's primary score.",
    )
    include_closed: bool = Field(False, description="Include problems that were dismissed or fixed.")

    def bad(self) -> ScoreBound | None:
        """Return the condition that marks a task as bad, parsed from `bad_score`, or None if that was not given.

        Raise CheckreinError if `bad_score` is only a score's name, with no comparison. A name alone selects the tasks
        that passed, so those tasks would be treated as the bad ones.
        """
        bad = ScoreBound.parse(self.bad_score) if self.bad_score else None
        if bad and bad.name == (self.bad_score or "").strip():
            raise CheckreinError(f"bad_score needs a condition, such as {bad.name}<1.")
        return bad


class PairArguments(StrictArguments):
    """The arguments of a comparison of two runs."""

    baseline: str = Field(description="The name of the existing version's run.")
    candidate: str = Field(description="The name of the run to test against it.")
    score: str | None = Field(None, description="The score that decides. It defaults to the baseline's first score.")
    margin: float | None = Field(None, description="The largest acceptable loss. 0.05 is five points of a pass rate.")


def _time(text: str | None, zone: ZoneInfo, end_of_day: bool) -> int | None:
    if not text:
        return None
    if (days := _DAYS_AGO.get(text.lower())) is not None:
        text = str(datetime.now(zone).date() - timedelta(days))
    return min(max(parse_user_time(text, zone, end_of_day), 0), _LATEST_NS)
