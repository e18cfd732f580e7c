"""Storing the traces and results that files hold. Importing the same file again changes nothing."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from ...core.backend import use
from ...core.display import plural
from ...core.errors import CheckreinError, NotFoundError
from ...core.files import read_bytes
from ...core.jsontext import to_json
from ...core.terminal import progress
from ...tracing import names
from ...tracing.files import read_trace_file
from ...tracing.scores import Score
from ...tracing.span import Span
from ...tracing.store import Store
from ..run_log import RunListing, RunLog
from ..trial import RunInfo, Trial
from .episode import Episode
from .reading import read_results
from .results import Results

SPANS_A_BATCH = 5_000
EPISODES_A_BATCH = 50
TRIALS_A_BATCH = 1_000

T = TypeVar("T")


@dataclass
class Imported:
    trace_ids: set[str] = field(default_factory=set)  # of the traces that gained a span
    spans: int = 0
    duplicates: int = 0  # spans that were here already
    skipped: int = 0  # records that could not be kept
    runs: list[RunListing] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def import_files(paths: Sequence[Path], run: str | None = None, mapping: Mapping[str, str] | None = None) -> Imported:
    """Each result file becomes a run named after it. With `run`, all that the files hold is one run of that name."""
    if run is not None and not run.strip():
        raise CheckreinError("A run's name cannot be empty. Give one with --run.")
    imported, found = Imported(), []
    for path in paths:
        content = read_bytes(path)
        if traces := read_trace_file(content, path):
            _store_traces(path, traces.spans, run, imported)
            use(Store).add_scores(traces.scores)
            imported.skipped += traces.skipped
            if traces.skipped:
                imported.notes.append(f"{path}: skipped {plural(traces.skipped, 'record')}. The first: {traces.reason}")
        else:
            found.append(read_results(content, path, mapping or {}))
    for parts in [found] if run and found else [[results] for results in found]:
        _store_run(run or parts[0].info.name, parts, imported)
    return imported


def _store_traces(path: Path, spans: list[Span], run: str | None, imported: Imported) -> None:
    for span in spans if run else ():
        span.attributes = span.attributes | {names.RUN: run}
    for batch in _batches(f"Importing {path.name}", spans, SPANS_A_BATCH):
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
                f"{sources}: trial {number} of the case {case!r} is there {times} times, so this is not one run. "
                "Import each run by itself."
            )
    _open_run(info, trials)
    for batch in _batches(f"Importing {name}", [r for r in records if isinstance(r, Episode)], EPISODES_A_BATCH):
        _store_spans([span for episode in batch for span in episode.spans(name)], imported)
        use(Store).add_scores([score for episode in batch for score in _scores(episode, name)])
    for some in _batches(f"Importing {name}", trials, TRIALS_A_BATCH):
        use(RunLog).add(name, some)
    imported.runs.append(RunListing(info, len({trial.case for trial in trials}), len(trials)))
    imported.notes += [note for part in parts for note in part.notes]


def _open_run(info: RunInfo, trials: list[Trial]) -> None:
    """A used name is refused, unless its run is an earlier import of these results or of some of them."""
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
