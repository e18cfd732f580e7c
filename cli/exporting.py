"""Taking traces out."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import typer

from ..core.errors import CheckreinError
from . import filters
from .output import JsonFlag, note, print_json


def export(
    file: Annotated[
        Path | None,
        typer.Argument(metavar="[FILE]", help="Ends in .jsonl, .csv, .parquet or .duckdb. By default, stdout."),
    ] = None,
    form: Annotated[
        Literal["otlp", "csv", "parquet", "duckdb"] | None,
        typer.Option("--format", help="By default, as the file's name says, or OTLP JSON lines."),
    ] = None,
    table: Annotated[
        Literal["spans", "traces", "scores"] | None,
        typer.Option(help="What the rows of a CSV or Parquet file are. By default, spans."),
    ] = None,
    since: filters.Since = None,
    until: filters.Until = None,
    month: filters.Month = None,
    tz: filters.Zone = "UTC",
    where: filters.Where = None,
    run: filters.RunFilter = None,
    status: filters.StatusFilter = None,
    score: filters.Scores = None,
    as_json: JsonFlag = False,
) -> None:
    """Write whole traces and their scores to a file. It is OTLP JSON lines, CSV, Parquet or DuckDB."""
    from ..core.backend import use
    from ..core.display import plural
    from ..core.terminal import progress
    from ..tracing.export.pages import Page
    from ..tracing.export.writing import format_of, matching_pages, write_file, write_stream
    from ..tracing.queries import TraceQuery
    from ..tracing.store import Store

    form = form or (format_of(file) if file else "otlp")
    if not file and (as_json or form in ("parquet", "duckdb")):
        raise CheckreinError(f"{'--json' if as_json else f'--format {form}'} needs a file. Name one after `export`.")
    if table and form in ("otlp", "duckdb"):
        raise CheckreinError(f"--table is for CSV and Parquet; {form} holds everything. Leave it out.")
    wanted = replace(filters.make_filter(since, until, month, tz, where, run, status, score), all_traces=True)
    if not (total := use(Store).traces(TraceQuery(wanted, limit=0)).total):
        note(filters.why_empty(wanted))

    written = 0
    with progress("Exporting traces", total or 1) as advance:

        def count(page: Page) -> None:
            nonlocal written
            written += len(page.trace_ids)
            for _ in page.trace_ids:
                advance()

        if file:
            write_file(file, matching_pages(wanted, count), form, table or "spans")
        else:
            write_stream(sys.stdout.buffer, matching_pages(wanted, count), form, table or "spans")
    if as_json:
        print_json({"file": str(file), "format": form, "traces": written})
    elif file:
        note(f"Wrote {plural(written, 'trace')} to {file}.")
