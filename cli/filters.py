"""Options that select traces, shared by `traces`, `cost`, `export`, `dataset` and `problems`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from ..core.errors import CheckreinError

if TYPE_CHECKING:
    from ..tracing.queries.records import Filter

Since = Annotated[
    str | None, typer.Option(metavar="TIME", help="Start at this time: an age (7d, 24h), a date, or a date and time.")
]
Until = Annotated[str | None, typer.Option(metavar="TIME", help="End at this time. A date includes that whole day.")]
Month = Annotated[str | None, typer.Option(metavar="YYYY-MM", help="Only this calendar month.")]
Zone = Annotated[
    str, typer.Option("--tz", metavar="ZONE", help="The time zone for dates and times, such as Europe/Berlin.")
]
Where = Annotated[
    list[str] | None,
    typer.Option(
        metavar="KEY=VALUE",
        help="Only where KEY has this value, such as agent=support. Repeat a key to match any of several values. "
        "KEY= matches a missing value.",
    ),
]
RunFilter = Annotated[str | None, typer.Option(metavar="NAME", help="Only the traces of this evaluation run.")]
StatusFilter = Annotated[
    str | None,
    typer.Option(
        "--status", metavar="STATUS", help="Only this status: completed, failed, stopped, suspended or incomplete."
    ),
]
Scores = Annotated[
    list[str] | None,
    typer.Option(metavar="BOUND", help="Only traces whose score meets this condition, such as 'resolved<1'."),
]
Agent = Annotated[str | None, typer.Option(metavar="NAME", help="Only traces of this agent.")]
Version = Annotated[
    str | None, typer.Option(metavar="NAME[@VERSION]", help="Only traces that used this prompt or version.")
]
Release = Annotated[str | None, typer.Option(metavar="NAME", help="Only traces of this release, or of this commit.")]
User = Annotated[str | None, typer.Option(metavar="ID", help="Only this user's traces.")]
Conversation = Annotated[str | None, typer.Option(metavar="ID", help="Only this conversation's traces.")]
MinCost = Annotated[
    float | None, typer.Option(min=0, metavar="USD", help="Only traces that cost at least this many dollars.")
]
Text = Annotated[str | None, typer.Option(help="Only traces with this text in a message, tool call or error.")]
ProblemFilter = Annotated[
    str | None, typer.Option(metavar="ID", help="Only the tasks of this problem, which `checkrein problems` lists.")
]


def with_named(where: list[str] | None, **named: str | None) -> list[str]:
    """Return the `KEY=VALUE` conditions in `where`, plus one for each keyword argument that is not None.

    The keyword arguments come from options that are short for `--where`. For example, `--agent bot` adds "agent=bot".
    """
    return [*(where or ()), *(f"{key}={value}" for key, value in named.items() if value is not None)]


def make_filter(
    since: str | None,
    until: str | None,
    month: str | None,
    tz: str,
    where: list[str] | None,
    run: str | None,
    status: str | None,
    scores: list[str] | None,
    problem: str | None = None,
) -> Filter:
    """Build a trace `Filter` from the values of the command-line options, such as `--since` and `--where`."""
    from ..core.times import parse_month, parse_time_zone, parse_user_time
    from ..tracing.queries.records import Filter, ScoreBound, parse_where

    zone = parse_time_zone(tz)
    since_ns = None if since is None else parse_user_time(since, zone)
    until_ns = None if until is None else parse_user_time(until, zone, end_of_day=True)
    if month is not None:
        if since or until:
            raise CheckreinError("--month cannot be combined with --since or --until. Give one or the other.")
        since_ns, until_ns = parse_month(month, zone)
    if since_ns is not None and until_ns is not None and since_ns >= until_ns:
        raise CheckreinError(f"--since {since} is not before --until {until}. Swap them.")
    bounds = [ScoreBound.parse(bound) for bound in scores or ()]
    wanted = Filter(since_ns, until_ns, parse_where(where or ()), run, status, bounds, time_zone=zone.key)
    if problem is None:
        return wanted
    from ..problems import with_problem

    return with_problem(wanted, problem)


def why_empty(wanted: Filter) -> str:
    """Return a message that explains why no trace matches. Raises if the filter names a run that does not exist."""
    from ..core.backend import use
    from ..tracing.queries.cost_text import FIRST_TRACE, no_tasks_sentence
    from ..tracing.queries.records import Filter, TraceQuery
    from ..tracing.store import Store

    if use(Store).traces(TraceQuery(Filter(run=wanted.run), limit=0)).total:
        return "Nothing matches. Widen the time range, or remove a filter."
    if wanted.run is None:
        others = use(Store).traces(TraceQuery(Filter(all_traces=True), limit=0)).total
        return no_tasks_sentence(others) if others else FIRST_TRACE
    from ..evals.runs.run_log import RunLog

    use(RunLog).load(wanted.run)
    return f"The run {wanted.run!r} has results but no traces here. `checkrein runs NAME` shows them."
