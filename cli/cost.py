"""`checkrein cost`: the cost report."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..core.errors import CheckreinError
from . import filters
from .options import MapOption, parse_mapping
from .output import JsonFlag, note, print_json, show, show_table

if TYPE_CHECKING:
    from ..tracing.queries.records import CostGroup, CostQuery, CostReport, PerTask

MAX_TABLE_GROUPS = 100
MAX_INEXACT_LINES = 20
_KEYS_HELP = (
    "Group by model (the default), provider, day, hour, month, user, agent, version, tool, trace, conversation, run, "
    "case, purpose, env, release, source or meta.NAME. May be repeated."
)


def cost(
    by: Annotated[list[str] | None, typer.Option(metavar="KEY", help=_KEYS_HELP)] = None,
    where: filters.Where = None,
    run: filters.RunFilter = None,
    since: filters.Since = None,
    until: filters.Until = None,
    month: filters.Month = None,
    tz: filters.Zone = "UTC",
    status: filters.StatusFilter = None,
    score: filters.Scores = None,
    problem: filters.ProblemFilter = None,
    success: Annotated[
        str | None,
        typer.Option(
            metavar="SCORE",
            help="What counts as a success, for the cost per success: the name of a score that must be 1, or a "
            "condition such as 'rating>=4'.",
        ),
    ] = None,
    what_if: Annotated[
        str | None, typer.Option(metavar="MODEL", help="Also show what the same tokens would cost on this model.")
    ] = None,
    against: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Compare the traced cost with a provider's billing export, by day and model."
        ),
    ] = None,
    mapping: MapOption = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print the groups as CSV.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Show what was spent: in total, by group, and per task."""
    from ..core.backend import use
    from ..evals.runs.run_log import success_threshold
    from ..tracing.queries.cost_text import cost_csv, outdated_sentence
    from ..tracing.queries.records import CostQuery, ScoreBound
    from ..tracing.store import Store

    if as_csv and as_json:
        raise CheckreinError("--csv and --json cannot be combined. Give one of them.")
    trace_filter = filters.make_filter(since, until, month, tz, where, run, status, score, problem)
    if against:
        from .cost_against import show_against

        if by or success or what_if:
            raise CheckreinError("--against compares by day and model. Leave out --by, --success and --what-if.")
        show_against(against, parse_mapping(mapping), trace_filter, as_csv, as_json)
        return
    if mapping:
        raise CheckreinError("--map applies only to a provider's billing export. Add --against FILE.")
    bound = success_threshold(run) if success is None else ScoreBound.parse(success)
    query = CostQuery(list(dict.fromkeys(by or ["model"])), trace_filter, not as_csv, bound, what_if)
    report = use(Store).cost(query)
    is_empty = not report.total.traces and not report.apart
    if is_empty:
        note(filters.why_empty(trace_filter))
    if as_json:
        print_json({"by": query.by, "time_zone": trace_filter.time_zone} | vars(report))
    elif as_csv:
        sys.stdout.buffer.write(cost_csv(report, query.by).encode())
        if report.what_if:
            note(report.what_if.note)
        if report.outdated_spans:
            note(outdated_sentence(report.outdated_spans))
    elif not is_empty:
        _show_groups(report, query)
        _show_findings(report, query)


def _show_groups(report: CostReport, query: CostQuery) -> None:
    """Print the totals and the table of groups."""
    from ..core.display import count, dollars, plural
    from ..core.terminal import literal_text
    from ..tracing.queries.cost_text import format_spend, key_values

    def row(group: CostGroup) -> list[str]:
        tokens = (group.input_tokens, group.cache_read_tokens, group.cache_write_tokens, group.output_tokens)
        cells = [value or "(none)" for value in key_values(group)]
        cells += map(count, (group.traces, group.llm_calls + group.tool_calls * ("tool" in query.by), *tokens))
        return [*cells, format_spend(group), *([dollars(group.what_if_usd)] if report.what_if else [])]

    total = report.total
    calls = f"{plural(total.llm_calls, 'model call')} and {plural(total.tool_calls, 'tool call')}"
    show(literal_text(f"Total: {format_spend(total)}, for {calls} in {plural(total.traces, 'trace')}.", "bold"))
    show(f"Tokens: {count(total.input_tokens)} in, {count(total.output_tokens)} out.")
    for group in report.apart:
        show(
            literal_text(
                f"Not included above, {group.key}: {format_spend(group)}, for {plural(group.llm_calls, 'model call')}."
            )
        )
    keys = [f"{key} ({query.filter.time_zone})" if key in ("day", "hour", "month") else key for key in query.by]
    numbers = ["traces", "calls", "input", "cache read", "cache write", "output", "cost"]
    numbers += ["what if"] if report.what_if else []
    if report.groups:
        show("")
        show_table([*keys, *numbers], map(row, report.groups[:MAX_TABLE_GROUPS]), numbers)
    if len(report.groups) > MAX_TABLE_GROUPS:
        show(f"Showing the first {MAX_TABLE_GROUPS} of {len(report.groups):,} groups. Use --csv or --json for all.")


def _show_findings(report: CostReport, query: CostQuery) -> None:
    """Print what follows the table: cost per task, savings, and the calls with an inexact or unknown price."""
    from ..tracing.cost.rates import SIMULATED
    from ..tracing.queries import cost_text

    simulated = SIMULATED in report.total.sources
    assert report.per_task
    _paragraph(*cost_text.per_task_sentences(report.per_task, query.success, simulated), *cost_text.cost_notes(report))
    _paragraph(*map(cost_text.saving_sentence, report.savings))
    if other := report.what_if:
        _paragraph(cost_text.what_if_sentence(other), other.note)
    if len(report.per_task.dearest) > 1 and "trace" not in query.by:
        _show_most_expensive(report.per_task)
    _paragraph(*map(cost_text.inexact_sentence, report.inexact[:MAX_INEXACT_LINES]))
    if len(report.inexact) > MAX_INEXACT_LINES:
        show(
            f"Showing the first {MAX_INEXACT_LINES} of {len(report.inexact):,} causes of inexact cost. Use --json for "
            "all."
        )
    for model in report.unpriced:
        _paragraph(cost_text.unpriced_sentence(model), *filter(None, [model.price_lines]))


def _show_most_expensive(figures: PerTask) -> None:
    from ..core.display import count
    from ..tracing.cost.prices import format_cost

    rows = [
        (
            task.trace_id,
            task.agent or "-",
            task.status,
            count(task.llm_calls),
            format_cost(
                task.cost_usd, task.unpriced_calls, task.estimated_calls > 0, task.simulated, task.inexact_calls > 0
            ),
        )
        for task in figures.dearest
    ]
    show("")
    show_table(["most expensive tasks", "agent", "status", "calls", "cost"], rows, numbers=["calls", "cost"])


def _paragraph(*lines: str) -> None:
    """Print a blank line and then `lines`. They are never wrapped, so that they can be pasted."""
    from ..core.terminal import literal_text

    if lines:
        show("", *(literal_text(line).plain for line in lines))
