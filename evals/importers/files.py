"""`import_files`: detect each file's format, and store its traces or results.

Importing the same file again changes nothing.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from ...core.backend import use
from ...core.display import plural
from ...core.errors import CheckreinError, NotFoundError
from ...core.files import read_bytes
from ...core.jsontext import parse_or_keep, to_json
from ...core.terminal import progress
from ...tracing import names
from ...tracing.ingest.langfuse import LangfuseExport
from ...tracing.ingest.trace_files import TraceFile, read_trace_file, read_trace_rows
from ...tracing.scores import Score
from ...tracing.span import Span
from ...tracing.store import SpanWriter, Store
from ..runs.run import is_run_file, parse_run_file
from ..runs.run_log import RunListing, RunLog
from ..runs.trial import RunInfo, Trial
from ..tables import parse_table
from .inspect_log import read_inspect
from .result_table import read_result_table
from .results import Episode, Results
from .tau import read_tau2, read_tau_bench

SPANS_PER_BATCH = 5_000
EPISODES_PER_BATCH = 50
TRIALS_PER_BATCH = 1_000
# Empty files are normal: a scheduled export writes one for a period with no traces, and an API's last page may be one.
_NO_RECORDS = re.compile(rb'\s*(\[\s*\]|\{\s*"data"\s*:\s*\[\s*\][^\[]*\})?\s*')
_TRACE_COLUMNS = ("context.span_id", "project_id", "projectId", "parentObservationId", "dataType", "bookmarked")
_ANY_TRACE_COLUMN = re.compile("|".join(map(re.escape, _TRACE_COLUMNS)).encode())
_JSON_START = re.compile(rb"(\xef\xbb\xbf)?\s*[\[{]")
_HEADER_BYTES = 64 << 10
T = TypeVar("T")


@dataclass
class Imported:
    """The counts and notes from one call of `import_files`."""

    trace_ids: set[str] = field(default_factory=set)  # the traces that gained a span
    spans: int = 0
    duplicates: int = 0  # spans that were already stored
    scores: int = 0  # scores found in trace files
    skipped: int = 0  # records that could not be imported
    runs: list[RunListing] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)  # one message per file from which nothing was imported


def import_files(paths: Sequence[Path], run: str | None = None, mapping: Mapping[str, str] | None = None) -> Imported:
    """Import trace and result files, or folders of them.

    Each result file becomes a run named after the file. With `run`, everything in the files goes into one run of that
    name.
    """
    if run is not None and not run.strip():
        raise CheckreinError("A run's name cannot be empty. Give one with --run.")
    imported, found, langfuse, empty = Imported(), [], LangfuseExport(), []
    for path in _files(paths):
        content = read_bytes(path)
        if _NO_RECORDS.fullmatch(content):
            empty.append(path)
        elif traces := read_trace_file(content, path) or read_trace_table(content, path):
            _store_trace_file(path, traces, run, imported)
            langfuse.merge(traces.langfuse)
        else:
            found.append(read_results(content, path, mapping or {}))
    _store_traces("Langfuse's traces", langfuse.spans(), run, imported)
    for parts in [found] if run and found else [[results] for results in found]:
        _store_run(run or parts[0].info.name, parts, imported)
    has_kept = imported.spans or imported.duplicates or imported.scores or imported.runs
    if empty and not has_kept:
        imported.failures.append(f"{empty[0]} is empty, so nothing was imported. Check that it was saved.")
    elif empty:
        imported.notes.append(f"Left out {plural(len(empty), 'empty file')}. The first: {empty[0]}")
    if imported.failures:
        others = ["The other files were imported."] if has_kept else []
        raise CheckreinError("\n".join([*imported.failures, *others]))
    return imported


def _files(paths: Sequence[Path]) -> Iterator[Path]:
    """Expand each folder to the files under it, except hidden files and the manifests of a Langfuse export."""
    for path in paths:
        if not path.is_dir():
            yield path
            continue
        inside = (file.relative_to(path) for file in sorted(path.rglob("*")) if file.is_file())
        shown = [file for file in inside if not any(part[0] == "." or part == "manifests" for part in file.parts)]
        if not shown:
            raise CheckreinError(f"The folder {path} has no files. Check the path.")
        yield from (path / file for file in shown)


def _store_trace_file(path: Path, traces: TraceFile, run: str | None, imported: Imported) -> None:
    _store_traces(path.name, traces.spans, run, imported)
    use(SpanWriter).add_scores(traces.scores)
    imported.scores += len(traces.scores)
    imported.skipped += traces.skipped
    skipped = f"skipped {plural(traces.skipped, 'record')}. The first: {traces.reason}"
    if not (traces.spans or traces.scores or traces.langfuse):
        cause = skipped if traces.skipped else "it has no spans or scores. Export the traces again."
        imported.failures.append(f"{path}: nothing was imported; {cause}")
    elif traces.skipped:
        imported.notes.append(f"{path}: {skipped}")


def _store_traces(title: str, spans: list[Span], run: str | None, imported: Imported) -> None:
    for span in spans if run else ():
        span.attributes = span.attributes | {names.RUN: run}
    for batch in _batches(f"Importing {title}", spans, SPANS_PER_BATCH):
        _store_spans(batch, imported)


def _store_run(name: str, parts: list[Results], imported: Imported) -> None:
    scores = list(dict.fromkeys(score for part in parts for score in part.info.scores))
    sources = ", ".join(str(part.info.source) for part in parts)
    info = replace(parts[0].info, name=name, scores=scores, source=sources)
    records = [record for part in parts for record in part.records]
    trials = [replace(r.trial, trace_id=r.trace_id(name)) if isinstance(r, Episode) else r for r in records]
    for (case, number), times in Counter((trial.case, trial.trial) for trial in trials).items():
        if times > 1:
            raise CheckreinError(
                f"{sources}: trial {number} of the case {case!r} appears {times} times, so this is not one run. "
                "Import each run by itself."
            )
    _open_run(info, trials)
    for batch in _batches(f"Importing {name}", [r for r in records if isinstance(r, Episode)], EPISODES_PER_BATCH):
        _store_spans([span for episode in batch for span in episode.spans(name)], imported)
        use(SpanWriter).add_scores([score for episode in batch for score in _scores(episode, name)])
    for some in _batches(f"Importing {name}", trials, TRIALS_PER_BATCH):
        use(RunLog).add(name, some)
    imported.runs.append(RunListing(info, len({trial.case for trial in trials}), len(trials)))
    imported.notes += [note for part in parts for note in part.notes]


def _open_run(info: RunInfo, trials: list[Trial]) -> None:
    """Create the run that `trials` will be imported into.

    If a run of that name exists and is an earlier import of some or all of the same trials, reuse it. If any other run
    has the name, raise `CheckreinError`.
    """
    try:
        before, stored = use(RunLog).load(info.name)
    except NotFoundError:
        use(RunLog).create(info)
        return
    if not (before.source and before.scores == info.scores and set(map(to_json, stored)) <= set(map(to_json, trials))):
        raise CheckreinError(
            f"{info.source}: a run named {info.name!r} exists already, with other results. Choose another name, such "
            f"as --run {use(RunLog).free_name(info.name)}, or remove it with `checkrein runs NAME --delete`."
        )


def _store_spans(spans: list[Span], imported: Imported) -> None:
    added = use(Store).add_new(spans)
    imported.trace_ids.update(added.trace_ids)
    imported.spans += added.spans
    imported.duplicates += added.duplicates


def _scores(episode: Episode, run: str) -> Iterable[Score]:
    trace_id = episode.trace_id(run)
    for name in episode.trial.scores:
        if (value := episode.trial.score(name)) is not None:
            yield Score(name, value, trace_id, source="scorer", time_ns=episode.end_ns, id=f"{trace_id}:{name}")


def _batches(title: str, items: list[T], size: int) -> Iterable[list[T]]:
    starts = range(0, len(items), size)
    with progress(title, len(starts)) as advance:
        for start in starts:
            yield items[start : start + size]
            advance()


def read_results(content: bytes, path: Path, mapping: Mapping[str, str]) -> Results:
    """Read a result file in any supported format, which is detected from its content."""
    if path.suffix == ".eval":
        raise CheckreinError(f"{path} is Inspect's packed log. Convert it with `inspect log convert --to json`.")
    results = _read_document(content, path) or read_result_table(content, path, mapping)
    if not results.records:
        raise CheckreinError(f"{path} holds no results. Check that its run finished.")
    for trial in (record.trial if isinstance(record, Episode) else record for record in results.records):
        if abs(trial.trial) >= 2**31:
            raise CheckreinError(
                f"{path}: the case {trial.case!r} has the trial number {trial.trial}. Number trials from 0."
            )
    return results


def _read_document(content: bytes, path: Path) -> Results | None:
    """Read a saved run or a benchmark's JSON log. Return None for anything else, which is then read as a table."""
    try:
        document = parse_or_keep(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        return None
    if is_run_file(document):
        saved = parse_run_file(document, path)
        return Results(replace(saved.info, source=path.name), saved.trials)
    return read_tau2(document, path) or read_tau_bench(document, path) or read_inspect(document, path)


def read_trace_table(content: bytes, path: Path) -> TraceFile | None:
    """Read traces that Phoenix or Langfuse exported as CSV or Parquet. Return None for any other content."""
    end = len(content) if content.startswith(b"PAR1") else _HEADER_BYTES  # Parquet's column names are at the end
    if _JSON_START.match(content) or not _ANY_TRACE_COLUMN.search(content, 0, end):
        return None
    return read_trace_rows(((row.place, row.cells) for row in parse_table(content, path, _TRACE_COLUMNS).rows), path)
