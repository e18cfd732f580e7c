"""The options that pick traces and calls, for every command that looks at them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from ..core.errors import CheckreinError

if TYPE_CHECKING:
    from ..tracing.queries.records import Filter

Since = Annotated[str | None, typer.Option(metavar="TIME", help="From an age (7d, 24h), a date, or a date and time.")]
Until = Annotated[str | None, typer.Option(metavar="TIME", help="Up to this time. A date includes that day.")]
Month = Annotated[str | None, typer.Option(metavar="YYYY-MM", help="One calendar month.")]
Zone = Annotated[str, typer.Option("--tz", metavar="ZONE", help="The time zone of dates, such as Europe/Berlin.")]
Where = Annotated[
    list[str] | None,
    typer.Option(metavar="KEY=VALUE", help="Only this value of a key. Repeat a key for any of several; KEY= is none."),
]
RunFilter = Annotated[str | None, typer.Option(metavar="NAME", help="Only this run.")]
StatusFilter = Annotated[
    str | None, typer.Option("--status", metavar="STATUS", help="completed, failed, stopped, suspended or incomplete.")
]
Scores = Annotated[list[str] | None, typer.Option(metavar="BOUND", help="Only traces so scored, such as 'resolved<1'.")]


def make_filter(
    since: str | None,
    until: str | None,
    month: str | None,
    tz: str,
    where: list[str] | None,
    run: str | None,
    status: str | None,
    scores: list[str] | None,
) -> Filter:
    from ..core.times import parse_month, parse_time_zone, parse_user_time
    from ..tracing.queries.records import Filter, ScoreBound, parse_where

    zone = parse_time_zone(tz)
    since_ns = None if since is None else parse_user_time(since, zone)
    until_ns = None if until is None else parse_user_time(until, zone, end_of_day=True)
    if month is not None:
        if since or until:
            raise CheckreinError("--month sets the whole time range. Leave out --since and --until, or --month.")
        since_ns, until_ns = parse_month(month, zone)
    if since_ns is not None and until_ns is not None and since_ns >= until_ns:
        raise CheckreinError(f"--since {since} is not before --until {until}. Swap them.")
    bounds = [ScoreBound.parse(bound) for bound in scores or ()]
    return Filter(since_ns, until_ns, parse_where(where or ()), run, status, bounds, time_zone=zone.key)


def why_empty(wanted: Filter) -> str:
    """What to say when nothing matches. A run that does not exist is an error."""
    from ..core.backend import use
    from ..tracing.queries.cost_text import FIRST_TRACE, no_tasks_sentence
    from ..tracing.queries.records import Filter, TraceQuery
    from ..tracing.store import Store

    if use(Store).traces(TraceQuery(Filter(run=wanted.run), limit=0)).total:
        return "Nothing matches. Widen the time range, or leave out a filter."
    if wanted.run is None:
        others = use(Store).traces(TraceQuery(Filter(all_traces=True), limit=0)).total
        return no_tasks_sentence(others) if others else FIRST_TRACE
    from ..evals.runs.run_log import RunLog

    use(RunLog).load(wanted.run)
    return f"The run {wanted.run!r} has results but no traces here. `checkrein runs NAME` shows them."
