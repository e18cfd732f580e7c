"""Bringing in traces and results that were made elsewhere."""

import shlex
import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import typer

from ..core.errors import CheckreinError
from . import filters
from .options import MapOption, parse_mapping
from .output import JsonFlag, note, print_json, show


def import_(
    files: Annotated[
        list[Path],
        typer.Argument(metavar="FILE...", help="Trace files and result files, gzip of them, or folders of them."),
    ],
    run: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Make the files one run. By default, each file is one."),
    ] = None,
    mapping: MapOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Import trace files and result files. The format is recognised from the content."""
    from ..core.display import plural
    from ..evals.importers import import_files

    imported = import_files(files, run, parse_mapping(mapping))
    for text in imported.notes:
        note(text)
    if as_json:
        counts = {"spans": imported.spans, "duplicates": imported.duplicates, "skipped": imported.skipped}
        counts["scores"] = imported.scores
        runs = [vars(listed.info) | {"cases": listed.cases, "trials": listed.trials} for listed in imported.runs]
        print_json({"traces": len(imported.trace_ids), **counts, "runs": runs})
        return
    if imported.spans or (imported.duplicates and not imported.runs):
        show(f"Imported {plural(len(imported.trace_ids), 'trace')} with {plural(imported.spans, 'new span')}.")
    if imported.scores:
        show(f"Imported {plural(imported.scores, 'score')}.")
    if imported.duplicates:
        show(f"Left out {plural(imported.duplicates, 'duplicate span')}.")
    for listed in imported.runs:
        show(
            f"The run {listed.info.name!r} has {plural(listed.trials, 'trial')} of {plural(listed.cases, 'case')}. "
            f"Scores: {', '.join(listed.info.scores) or 'none'}. See `checkrein runs {shlex.quote(listed.info.name)}`."
        )


# JOINED: Taking traces out.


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
    from ..tracing.export.formats import format_of, matching_pages, write_file, write_stream
    from ..tracing.queries.records import ExportPage, TraceQuery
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

        def count(page: ExportPage) -> None:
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


# JOINED: Making a dataset from traces.


def dataset(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A .jsonl or .csv dataset, new or to add to.")],
    since: filters.Since = None,
    until: filters.Until = None,
    month: filters.Month = None,
    tz: filters.Zone = "UTC",
    where: filters.Where = None,
    run: filters.RunFilter = None,
    status: filters.StatusFilter = None,
    score: filters.Scores = None,
    keep_output: Annotated[
        bool, typer.Option("--keep-output", help="Make each trace's answer the expected one.")
    ] = False,
    limit: Annotated[int, typer.Option(min=1, max=10**9, metavar="N", help="How many of the newest to take.")] = 200,
    as_json: JsonFlag = False,
) -> None:
    """Add the matching traces to a dataset, a case for each."""
    from ..core.backend import use
    from ..core.display import plural
    from ..evals.datasets.from_traces import add_traces
    from ..tracing.names import SIDE_PURPOSES
    from ..tracing.queries.records import TraceQuery
    from ..tracing.store import Store

    wanted = filters.make_filter(since, until, month, tz, where, run, status, score)
    page = use(Store).traces(TraceQuery(wanted, limit=limit))
    tasks = [trace for trace in page.traces if trace.purpose not in SIDE_PURPOSES or "purpose" in wanted.where]
    outcome = add_traces(file, [trace.trace_id for trace in reversed(tasks)], keep_output)
    if not tasks:
        note(filters.why_empty(wanted))
    if len(page.traces) < page.total:
        note(f"Took the newest {len(page.traces):,} of {page.total:,} traces. --limit takes more.")
    if outcome.without_input:
        note(f"Left out {plural(len(outcome.without_input), 'trace')} with no recorded input.")
    if as_json:
        print_json(outcome)
    elif tasks:
        present = f" It had {len(outcome.present):,} of these traces already." if outcome.present else ""
        show(f"Added {plural(len(outcome.added), 'case')} to {file}.{present}")
