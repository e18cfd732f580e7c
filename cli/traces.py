"""`checkrein traces`, `trace` and `sql`: list, show and query traces."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from . import filters
from .output import JsonFlag, note, print_json, show, show_table, show_wide_table

if TYPE_CHECKING:
    from collections.abc import Callable
    from zoneinfo import ZoneInfo

    from ..tracing.queries.records import ConversationSummary, TraceSummary

MAX_TABLE_ROWS = 1_000
MAX_CELL_LENGTH = 200
MIN_ID_LENGTH = 8
_NO_CONVERSATION = "None of these traces belongs to a conversation. Those of an evaluation are listed only with --run."


def traces(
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
    model: Annotated[str | None, typer.Option(metavar="NAME", help="Only traces that called this model.")] = None,
    conversation: filters.Conversation = None,
    status: filters.StatusFilter = None,
    score: filters.Scores = None,
    problem: filters.ProblemFilter = None,
    min_cost: filters.MinCost = None,
    text: filters.Text = None,
    conversations: Annotated[
        bool, typer.Option("--conversations", help="List the conversations that have a matching turn, with totals.")
    ] = False,
    all_traces: Annotated[
        bool, typer.Option("--all", help="Also list judges' traces, and traces that are not tasks, like HTTP requests.")
    ] = False,
    order: Annotated[
        Literal["newest", "oldest", "slowest", "dearest"],
        typer.Option(help="The sort order. `dearest` lists the most expensive first."),
    ] = "newest",
    limit: Annotated[int, typer.Option(min=1, max=10**9, metavar="N", help="How many to list.")] = 50,
    offset: Annotated[int, typer.Option(min=0, max=10**9, metavar="N", help="How many to skip.")] = 0,
    as_json: JsonFlag = False,
) -> None:
    """List traces, or the conversations that they belong to."""
    import dataclasses

    from ..core.backend import use
    from ..core.times import parse_time_zone
    from ..tracing.queries.records import TraceQuery
    from ..tracing.store import Store

    pairs = filters.with_named(
        where, agent=agent, version=version, release=release, user=user, model=model, conversation=conversation
    )
    trace_filter = filters.make_filter(since, until, month, tz, pairs, run, status, score, problem)
    trace_filter = dataclasses.replace(trace_filter, min_cost_usd=min_cost, text=text, all_traces=all_traces)
    query = TraceQuery(trace_filter, order, limit, offset)
    listed: list[Any]
    if conversations:
        grouped = use(Store).conversations(query)
        listed, total = grouped.conversations, grouped.total
    else:
        page = use(Store).traces(query)
        listed, total = page.traces, page.total
    if not total:
        ungrouped = conversations and use(Store).traces(query).total
        note(_NO_CONVERSATION if ungrouped else filters.why_empty(trace_filter))
    if as_json:
        print_json(listed)
    elif listed:
        draw: Callable[[Any, ZoneInfo], None] = _show_conversations if conversations else _show_traces
        draw(listed, parse_time_zone(tz))
    if len(listed) < total:
        note(f"Listed {len(listed):,} of {total:,}. Use --limit and --offset for more.")


def trace(
    trace_id: Annotated[str, typer.Argument(metavar="ID", help="A trace's id, or its first characters.")],
    full: Annotated[bool, typer.Option("--full", help="Show every step's input and output in full.")] = False,
    save: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save the trace to a file that `replay` can read.")
    ] = None,
    tz: filters.Zone = "UTC",
    as_json: JsonFlag = False,
) -> None:
    """Show one trace as a tree, with each step's time, tokens and cost."""
    from ..core.times import parse_time_zone
    from ..tracing.store import load_trace
    from ..tracing.trace_report import render_trace, to_document

    zone, found = parse_time_zone(tz), load_trace(trace_id)
    if save:
        from ..harness.replays.recording import save_trace

        save_trace(found, save)
        note(f"Saved the trace {found.trace_id[:12]} as {save}.")
    if as_json:
        print_json(to_document(found))
    elif not save:
        show(render_trace(found, zone, full))


def sql(
    query: Annotated[str, typer.Argument(metavar="QUERY", help="One read-only SQL query, in DuckDB's dialect.")],
    as_csv: Annotated[bool, typer.Option("--csv", help="Print the rows as CSV.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Run a SQL query on the views spans, traces and scores. `DESCRIBE spans` lists a view's columns."""
    from decimal import Decimal

    from ..core.backend import use
    from ..core.display import shorten
    from ..core.spreadsheet import to_csv
    from ..tracing.export.tables import exact_json, flat_cell, is_id_column, plain_rows
    from ..tracing.store import Store

    table = use(Store).sql(query)
    headers, rows = plain_rows(table if as_json or as_csv else table.slice(0, MAX_TABLE_ROWS))
    if as_json:
        sys.stdout.buffer.write(exact_json([dict(zip(headers, row, strict=True)) for row in rows]) + b"\n")
    elif as_csv:
        sys.stdout.buffer.write(to_csv(headers, ([flat_cell(value) for value in row] for row in rows)).encode())
    else:
        numbers = [h for n, h in enumerate(headers) if any(isinstance(row[n], int | float | Decimal) for row in rows)]
        ids = [header for header in headers if is_id_column(header)]

        def text(header: str, value: Any) -> str:
            whole = "NULL" if value is None else str(flat_cell(value))
            return whole if header in ids else shorten(whole, MAX_CELL_LENGTH)

        show_wide_table(headers, [[*map(text, headers, row)] for row in rows], numbers, ids)
        if len(rows) < table.num_rows:
            note(f"Showing the first {len(rows):,} of {table.num_rows:,} rows. Use --csv or --json for all.")


def _show_traces(listed: list[TraceSummary], zone: ZoneInfo) -> None:
    """Print the table of traces. Optional columns are added while the terminal is wide enough."""
    from ..core.commit import abbreviate_commit
    from ..core.display import count, duration, shorten
    from ..core.terminal import console
    from ..core.times import format_timestamp
    from ..tracing.queries.cost_text import format_spend

    length = next(n for n in range(MIN_ID_LENGTH, 33) if len({t.trace_id[:n] for t in listed}) == len(listed))
    columns = {
        "trace": [t.trace_id[:length] for t in listed],
        f"started ({zone.key})": [format_timestamp(t.start_ns, zone)[:-3] for t in listed],
        "agent": [shorten(t.agent or t.name, 24) for t in listed],
        "status": [t.status for t in listed],
        "time": [duration(t.duration_ms) for t in listed],
        "cost": [format_spend(t) for t in listed],
    }
    optional_columns = {
        "input": [shorten(t.input or "", 32) for t in listed],
        "scores": [shorten(" ".join(f"{name}={value:.3g}" for name, value in t.scores.items()), 28) for t in listed],
        "version": [t.version or "" for t in listed],
        "release": [shorten(abbreviate_commit(t.release or ""), 24) for t in listed],
        "tokens in": [count(t.input_tokens) for t in listed],
        "user": [shorten(t.user or "", 16) for t in listed],
    }
    for header, cells in optional_columns.items():
        wider = columns | {header: cells}
        if any(cells) and sum(max(map(len, [name, *texts])) + 2 for name, texts in wider.items()) <= console().width:
            columns = wider
    show_table(list(columns), zip(*columns.values(), strict=True), numbers=["time", "tokens in", "cost"])


def _show_conversations(listed: list[ConversationSummary], zone: ZoneInfo) -> None:
    from ..core.display import count
    from ..core.times import format_timestamp
    from ..tracing.queries.cost_text import format_spend

    rows = [
        (
            c.conversation,
            format_timestamp(c.last_ns, zone),
            c.user or "-",
            count(c.traces),
            count(c.failed_traces),
            format_spend(c),
        )
        for c in listed
    ]
    numbers = ["traces", "failed", "cost"]
    show_table(["conversation", f"latest ({zone.key})", "user", *numbers], rows, numbers)
