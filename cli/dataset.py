"""Making a dataset from traces."""

from pathlib import Path
from typing import Annotated

import typer

from . import filters
from .output import JsonFlag, note, print_json, show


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
    from ..tracing.queries import TraceQuery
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
