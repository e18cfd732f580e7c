"""Copying a workspace's spans and scores to ClickHouse. Only missing data is sent, so a copy can be run again."""

import functools
import math
from collections import defaultdict
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from ...core.errors import CheckreinError
from ...core.workspace import Workspace
from ..clickhouse.client import batched
from ..clickhouse.round_log import Change
from ..clickhouse.storage import ClickHouseStorage
from ..rows import TOKEN_COLUMNS
from ..scores import Score
from ..span import LOG
from ..storage.file_storage import FileStorage
from ..storage.finalize import remap_table
from ..storage.manifest import read_manifest, replace_segments, sweep_segments
from ..storage.media import Media
from ..storage.segments import only_traces, read_rows, without_traces
from ..storage.snapshot import Snapshot
from .backup import Progress
from .maintenance import maintenance_lock
from .remapping import remap
from .service import Store

_MEDIA_AT_A_TIME = 50
_TOTALS = f"""
    SELECT count(*) AS spans, count(*) FILTER (is_top) AS traces, count(call) AS calls, fsum(cost_usd) AS cost_usd,
        {", ".join(f"sum({column}) AS {column}" for column in TOKEN_COLUMNS)}
    FROM priced WHERE trace_id IN (FROM page)
"""


@dataclass(frozen=True)
class Copied:
    """The result of a copy.

    Attributes:
        store: The ClickHouse database's address.
        traces: The number of traces in the workspace. All were confirmed to be in ClickHouse after the copy.
        spans: The number of spans in the workspace, which were confirmed in the same way.
        scores: The number of scores in the workspace, which were confirmed in the same way.
        sent_spans: The number of spans that were missing from ClickHouse, and so were sent.
    """

    store: str
    traces: int
    spans: int
    scores: int
    sent_spans: int


def copy_workspace(workspace: Workspace, target: ClickHouseStorage, progress: Progress, move: bool) -> Copied:
    """Copy the workspace's spans, scores and media to ClickHouse, and check that the totals agree.

    If `move` is true, the copied data is then deleted from the workspace.
    """
    source, prices = FileStorage(workspace), Store(workspace).prices()
    if not source.exists():
        raise CheckreinError(f"There is no workspace at {workspace.home}. Run this where it is, or set CHECKREIN_HOME.")
    with maintenance_lock(workspace):
        target.claim()
        source.compact()
        remap(source)
        remap(target)  # it may hold an earlier copy, and the totals must agree
        segments, sent, spans, traces = read_manifest(workspace).finalized, 0, 0, 0
        moved: set[str] = set()
        _send_media(source, target)
        with progress(len(segments)) as advance:
            for segment in segments:
                rows = read_rows([segment])
                moved.update(pc.unique(rows["trace_id"]).to_pylist() if move else ())
                count, grown = _send_missing(rows, target)
                wanted = list(set(rows["trace_id"].to_pylist()) - grown)
                here, there = (
                    s.reader.with_snapshot(prices, functools.partial(_totals, wanted)) for s in (source, target)
                )
                _check(here, there, f"the traces of {segment.path.name}")
                sent, spans = sent + count, spans + pc.sum(pc.not_equal(rows["kind"], LOG)).as_py()
                traces += pc.sum(rows["is_top"], min_count=0).as_py()
                advance()
        scores = [Score(*row) for row in source.scores.rows()]
        target.scores.add(_missing(scores, target))
        _check({"scores": len(scores)}, {"scores": len(scores) - len(_missing(scores, target))}, "the workspace")
        if move:
            source.scores.forget([score.id for score in scores], only_comments=False)
            replace_segments(workspace, segments, [])
            sweep_segments(workspace, grace_seconds=0)
            source.media.forget(moved)
            source.media.sweep()
            workspace.catalog.erase_deleted()
    return Copied(target.name, traces, spans, len(scores), sent)


def _send_media(source: FileStorage, target: ClickHouseStorage) -> None:
    uses = defaultdict(set)
    for trace_id, digest in source.media.uses():
        uses[digest].add((trace_id, digest))
    for digests in batched(list(uses), _MEDIA_AT_A_TIME):
        texts = {digest: text for digest in digests if (text := source.media.load(digest))}
        target.media.add(Media(texts, {use for digest in digests for use in uses[digest]}))


def _send_missing(rows: pa.Table, target: ClickHouseStorage) -> tuple[int, set[str]]:
    """Send the rows that ClickHouse does not have yet.

    A trace that is new to ClickHouse is stored already finalized. If ClickHouse has part of a trace, the missing spans
    are appended, and compaction finalizes the trace later.

    Returns:
        `(sent, trace_ids)`: the number of rows sent, and the traces for which ClickHouse has spans that `rows` lacks.
            The totals of those traces may differ between the two stores.
    """
    pairs = list(zip(rows["trace_id"].to_pylist(), rows["span_id"].to_pylist(), strict=True))
    trace_ids = {trace_id for trace_id, _ in pairs}
    known = target.reader.stored_ids(trace_ids)
    begun = pa.array({trace_id for trace_id, _ in known}, pa.string())
    missing = rows.filter(pa.array([pair not in known for pair in pairs]))
    if (new := without_traces(missing, begun)).num_rows:
        target.round_log.commit(target.round_log.now(), Change(new))
    if (late := only_traces(missing, begun)).num_rows:
        target.round_log.append(remap_table(late))
    found = target.reader.stored_ids(trace_ids)
    _check({"spans": len(pairs)}, {"spans": len(found.intersection(pairs))}, "a segment")
    return missing.num_rows, {trace_id for trace_id, _ in found.difference(pairs)}


def _missing(scores: list[Score], target: ClickHouseStorage) -> list[Score]:
    known = {Score(*row).id for row in target.scores.rows()}
    return [score for score in scores if score.id not in known]


def _totals(trace_ids: list[str], snapshot: Snapshot) -> dict[str, float]:
    snapshot.narrow(trace_ids)
    return {name: value or 0 for name, value in snapshot.rows(_TOTALS)[0].items()}


def _check(here: dict[str, float], there: dict[str, float], subject: str) -> None:
    if differing := [name for name in here if not math.isclose(here[name], there[name], rel_tol=1e-12, abs_tol=1e-9)]:
        figures = "; ".join(f"{name} {here[name]:,} locally, {there[name]:,} in ClickHouse" for name in differing)
        raise CheckreinError(
            f"The copy of {subject} differs: {figures}. Keep the workspace, and copy into a new database."
        )
