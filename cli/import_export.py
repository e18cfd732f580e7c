"""`checkrein import`, `export` and `dataset`: the commands that move traces and results to and from files."""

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
        typer.Argument(
            metavar="FILE...", help="Trace files or result files, which may be gzipped, or folders of them."
        ),
    ],
    run: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Import all files as one run with this name. By default, each result file is its own run.",
        ),
    ] = None,
    mapping: MapOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Import traces or evaluation results from other tools. The format is detected from the content."""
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
        show(f"Skipped {plural(imported.duplicates, 'duplicate span')}.")
    for listed in imported.runs:
        show(
            f"The run {listed.info.name!r} has {plural(listed.trials, 'trial')} of {plural(listed.cases, 'case')}. "
            f"Scores: {', '.join(listed.info.scores) or 'none'}. See `checkrein runs {shlex.quote(listed.info.name)}`."
        )


def export(
    file: Annotated[
        Path | None,
        typer.Argument(
            metavar="[FILE]", help="The file to write: .jsonl, .csv, .parquet or .duckdb. Defaults to stdout."
        ),
    ] = None,
    form: Annotated[
        Literal["otlp", "csv", "parquet", "duckdb"] | None,
        typer.Option(
            "--format", help="The output format. Defaults to the file's extension, or to OTLP JSON lines on stdout."
        ),
    ] = None,
    table: Annotated[
        Literal["spans", "traces", "scores"] | None,
        typer.Option(help="Which table to write to a CSV or Parquet file. Defaults to spans."),
    ] = None,
    since: filters.Since = None,
    until: filters.Until = None,
    month: filters.Month = None,
    tz: filters.Zone = "UTC",
    where: filters.Where = None,
    run: filters.RunFilter = None,
    status: filters.StatusFilter = None,
    score: filters.Scores = None,
    problem: filters.ProblemFilter = None,
    as_json: JsonFlag = False,
) -> None:
    """Export traces and their scores as OTLP JSON lines, CSV, Parquet or DuckDB."""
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
        raise CheckreinError(f"--table is for CSV and Parquet only, since {form} holds every table. Remove --table.")
    trace_filter = replace(
        filters.make_filter(since, until, month, tz, where, run, status, score, problem), all_traces=True
    )
    if not (total := use(Store).traces(TraceQuery(trace_filter, limit=0)).total):
        note(filters.why_empty(trace_filter))

    written = 0
    with progress("Exporting traces", total or 1) as advance:

        def count(page: ExportPage) -> None:
            nonlocal written
            written += len(page.trace_ids)
            for _ in page.trace_ids:
                advance()

        if file:
            write_file(file, matching_pages(trace_filter, count), form, table or "spans")
        else:
            write_stream(sys.stdout.buffer, matching_pages(trace_filter, count), form, table or "spans")
    if as_json:
        print_json({"file": str(file), "format": form, "traces": written})
    elif file:
        note(f"Wrote {plural(written, 'trace')} to {file}.")


def dataset(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The .jsonl or .csv dataset to create or append to.")],
    since: filters.Since = None,
    until: filters.Until = None,
    month: filters.Month = None,
    tz: filters.Zone = "UTC",
    where: filters.Where = None,
    run: filters.RunFilter = None,
    status: filters.StatusFilter = None,
    score: filters.Scores = None,
    problem: filters.ProblemFilter = None,
    keep_output: Annotated[
        bool, typer.Option("--keep-output", help="Use each trace's output as the case's expected answer.")
    ] = False,
    limit: Annotated[
        int, typer.Option(min=1, max=10**9, metavar="N", help="Use at most this many traces, the newest first.")
    ] = 200,
    as_json: JsonFlag = False,
) -> None:
    """Turn matching traces into test cases, and add them to a dataset file."""
    from ..core.backend import use
    from ..core.display import plural, shorten
    from ..evals.datasets.from_traces import add_traces
    from ..tracing.names import EVAL, PRODUCTION
    from ..tracing.queries.records import TraceQuery
    from ..tracing.store import Store

    trace_filter = filters.make_filter(since, until, month, tz, where, run, status, score, problem)
    purposes: list[str | None] = [PRODUCTION, EVAL]  # a replay, a fork or a shadow only repeats another task's input
    trace_filter = replace(trace_filter, where={"purpose": purposes} | trace_filter.where)
    page = use(Store).traces(TraceQuery(trace_filter, limit=limit))
    tasks = page.traces
    outcome = add_traces(file, [trace.trace_id for trace in reversed(tasks)], keep_output)
    if not tasks:
        note(filters.why_empty(trace_filter))
    if len(page.traces) < page.total:
        note(f"Used the newest {len(page.traces):,} of {page.total:,} traces. Raise --limit for more.")
    if outcome.without_input:
        note(f"Left out {plural(len(outcome.without_input), 'trace')} with no recorded input.")
    if outcome.kept:
        note(
            f"Did not change {plural(len(outcome.kept), 'case')} whose input or expected value is not the trace's: "
            f"{shorten(', '.join(each[:12] for each in outcome.kept), 80)}"
        )
    if as_json:
        print_json(outcome)
    elif tasks:
        present = f" It already had {len(outcome.present):,} of these traces." if outcome.present else ""
        updated = f" Saved the expected value of {len(outcome.updated):,} of them." if outcome.updated else ""
        show(f"Added {plural(len(outcome.added), 'case')} to {file}.{present}{updated}")
