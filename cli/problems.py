"""`checkrein problems`: list what goes wrong, and record what was decided about it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from . import filters
from .output import JsonFlag, note, print_json, show

if TYPE_CHECKING:
    from ..problems import ProblemReport

SHOWN_EXAMPLES = 3

app = typer.Typer(rich_markup_mode=None)

ProblemId = Annotated[str, typer.Argument(metavar="ID", help="A problem's id, or its first characters.")]


@app.callback(invoke_without_command=True)
def problems(
    context: typer.Context,
    since: filters.Since = None,
    until: filters.Until = None,
    month: filters.Month = None,
    tz: filters.Zone = "UTC",
    where: filters.Where = None,
    run: filters.RunFilter = None,
    agent: filters.Agent = None,
    version: filters.Version = None,
    release: filters.Release = None,
    user: filters.User = None,
    conversation: filters.Conversation = None,
    status: filters.StatusFilter = None,
    min_cost: filters.MinCost = None,
    text: filters.Text = None,
    score: Annotated[
        str | None,
        typer.Option(
            metavar="BOUND",
            help="Which tasks are bad, such as 'resolved<1'. The command then also finds what they have in common. "
            "With --run, it defaults to the run's primary score.",
        ),
    ] = None,
    with_closed: Annotated[bool, typer.Option("--all", help="Include dismissed and fixed problems.")] = False,
    limit: Annotated[int, typer.Option(min=1, max=10**4, metavar="N", help="How many to list.")] = 10,
    as_json: JsonFlag = False,
) -> None:
    """List what goes wrong in the matching tasks, largest problem first."""
    if context.invoked_subcommand:
        return
    from dataclasses import replace

    from ..core.backend import use
    from ..core.errors import CheckreinError
    from ..problems import ProblemQuery, Problems
    from ..tracing.queries.records import ScoreBound

    bad = None if score is None else ScoreBound.parse(score)
    if score and bad and bad.name == score.strip():
        raise CheckreinError(f"--score says which tasks are bad, so it needs a condition, such as '{bad.name}<1'.")
    pairs = filters.with_named(
        where, agent=agent, version=version, release=release, user=user, conversation=conversation
    )
    wanted = filters.make_filter(since, until, month, tz, pairs, run, status, None)
    wanted = replace(wanted, min_cost_usd=min_cost, text=text)
    report = use(Problems).find(ProblemQuery(wanted, bad, limit, with_closed))
    if not report.tasks:
        note(filters.why_empty(wanted))
    if as_json:
        print_json(report)
    elif report.tasks:
        _show(report)


@app.command()
def dismiss(problem: ProblemId) -> None:
    """Leave a problem out of later lists and alerts."""
    show(f"Dismissed the problem {_decide(problem, 'dismissed')}.")


@app.command()
def fixed(problem: ProblemId) -> None:
    """Mark a problem as fixed. It is listed again if a later task has it."""
    show(f"Marked the problem {_decide(problem, 'fixed')} as fixed.")


@app.command()
def reopen(problem: ProblemId) -> None:
    """List a dismissed or fixed problem again."""
    show(f"Reopened the problem {_decide(problem, 'open')}.")


def _decide(problem: str, state: Literal["open", "dismissed", "fixed"]) -> str:
    from ..core.access import login
    from ..core.backend import use
    from ..problems import Problems

    return use(Problems).decide(problem, state, login())


def _show(report: ProblemReport) -> None:
    from ..problems.report import caveats, figures, finding_lines, scope_sentence

    show(scope_sentence(report))
    for problem in report.problems:
        examples = " ".join(trace_id[:12] for trace_id in problem.examples[:SHOWN_EXAMPLES])
        lines = [" · ".join(figures(problem, report.tasks)), *finding_lines(problem, report), f"Examples: {examples}"]
        show("", f"{problem.id}  {problem.title}", *(" " * (len(problem.id) + 2) + line for line in lines))
    for caveat in caveats(report):
        note(caveat)
    if len(report.problems) < report.total:
        note(f"Listed {len(report.problems):,} of {report.total:,}. Use --limit for more.")
    if report.problems:
        note("To select a problem's tasks, add --problem ID and the same filters to `traces`, `cost` or `dataset`.")
