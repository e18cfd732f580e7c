"""`checkrein problems`: list the ways in which tasks go wrong, and mark a problem as dismissed, fixed or open."""

from __future__ import annotations

import shlex
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from . import filters
from .output import JsonFlag, note, print_json, show

if TYPE_CHECKING:
    from ..problems import ModelReading, ProblemReport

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
            help="A condition on a score that marks a task as bad, such as 'resolved<1'. The command then also finds "
            "what the bad tasks have in common. With --run, the default condition uses the run's primary score.",
        ),
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(
            metavar="M",
            help="A model that names the problems, and looks for more problems in a sample of the tasks in which the "
            "built-in rules found none. The tasks' text is sent to this model.",
        ),
    ] = None,
    sample: Annotated[
        int | None, typer.Option(min=1, max=200, metavar="N", help="How many tasks the model reads. The default is 40.")
    ] = None,
    with_closed: Annotated[bool, typer.Option("--all", help="Include dismissed and fixed problems.")] = False,
    limit: Annotated[int, typer.Option(min=1, max=10**4, metavar="N", help="How many to list.")] = 10,
    as_json: JsonFlag = False,
) -> None:
    """List what goes wrong in the matching tasks, starting with the problem that affects the most tasks."""
    if context.invoked_subcommand:
        return
    from dataclasses import replace

    from ..core.backend import use
    from ..core.errors import CheckreinError
    from ..problems import ProblemQuery, Problems
    from ..tracing.queries.records import ScoreBound

    if sample and model is None:
        raise CheckreinError("--sample says how many tasks a model reads, so it needs --model.")
    bad = None if score is None else ScoreBound.parse(score)
    if score and bad and bad.name == score.strip():
        raise CheckreinError(f"--score says which tasks are bad, so it needs a condition, such as '{bad.name}<1'.")
    pairs = filters.with_named(
        where, agent=agent, version=version, release=release, user=user, conversation=conversation
    )
    wanted = filters.make_filter(since, until, month, tz, pairs, run, status, None)
    wanted = replace(wanted, min_cost_usd=min_cost, text=text)
    query = ProblemQuery(wanted, bad, limit, with_closed, sample or 0)
    if model is None:
        report = use(Problems).find(query)
    else:
        from ..problems import find_with_model

        report = find_with_model(query, model)
    if not report.tasks:
        note(filters.why_empty(wanted))
    if as_json:
        print_json(report)
    elif report.tasks:
        _show(report)
    for failure in report.reading.failures if report.reading else ():
        note(f"The model's reading is incomplete. {failure}")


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
        lines = [" · ".join(figures(problem, report.tasks)), *finding_lines(problem, report)]
        if problem.name:
            lines.insert(0, f"The model calls it: {problem.name}")
        _show_entry(problem.id, problem.title, lines, problem.examples)
    if report.reading:
        _show_reading(report, report.reading)
    for caveat in caveats(report):
        note(caveat)
    if len(report.problems) < report.total:
        note(f"Listed {len(report.problems):,} of {report.total:,}. Use --limit for more.")
    if report.problems or (report.reading and report.reading.problems):
        of_run = f" --run {shlex.quote(report.filter.run)}" if report.filter.run else ""
        note(f"To select a problem's tasks, give --problem ID{of_run} to `traces`, `cost` or `dataset`.")


def _show_reading(report: ProblemReport, reading: ModelReading) -> None:
    from ..core.display import dollars, plural

    tasks = plural(report.sampled_from, "bad task" if report.bad else "task")
    if reading.sample_size:
        total = len(reading.problems) + reading.closed
        text = f"{reading.model} read {reading.sample_size:,} of the {tasks} in no problem"
        text += f", and reported {plural(total, 'more problem')}."
        text += f" Left out {reading.closed:,} as dismissed or fixed." * bool(reading.closed)
        show("", text + " This is a model's unchecked reading of a sample." * bool(total))
    elif not reading.failures:
        why = f"the sample of the {tasks} in no problem has no recorded text" if report.sample else "no task is left"
        show("", f"{reading.model} read no sample, because {why}.")
    for problem in reading.problems:
        size = f"{len(problem.trace_ids):,} of the {plural(reading.sample_size, 'task')} that the model read"
        line = size if problem.state == "open" else f"{size} · {problem.state}"
        _show_entry(problem.id, problem.title, [line], problem.trace_ids)
    if reading.calls:
        cost = dollars(reading.cost_usd, reading.unpriced_calls)
        show("", f"Cost of the model's {plural(reading.calls, 'call')}: {cost}.")


def _show_entry(problem_id: str, title: str, lines: list[str], trace_ids: list[str]) -> None:
    examples = "Examples: " + " ".join(trace_id[:12] for trace_id in trace_ids[:SHOWN_EXAMPLES])
    show("", f"{problem_id}  {title}", *(" " * (len(problem_id) + 2) + line for line in (*lines, examples)))
