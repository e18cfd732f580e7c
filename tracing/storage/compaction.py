"""Compaction, which finalizes uncompacted spans and merges them into a few sorted segments.

This module also rebuilds (remaps) the segments that an earlier version of the dialects parsed. The caller of each
public function must hold the maintenance lock.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from ...core.workspace import Workspace
from ..rows import DIALECT_VERSION
from . import engine
from .checksums import DamagedError
from .columns import BULK, FACTS, SCHEMA, TRACE_IDS
from .disk import fit_reserve
from .finalize import finalize_table, remap_if_outdated, remap_table
from .long_texts import take_texts
from .manifest import (
    Manifest,
    Segment,
    StagedBatch,
    compaction_is_due,
    list_segments,
    measure_backlog,
    measure_outdated,
    read_manifest,
    replace_segments,
    segment_folder,
    sweep_segments,
)
from .segments import (
    check_segment,
    concatenate,
    finalized_order,
    only_traces,
    read_rows,
    read_staged,
    without_traces,
    write_segment,
)

STEP_BYTES = 96 << 20  # in memory; a step needs about three times this
SMALL_BYTES = 4 << 20  # a segment this small is cheap to rewrite
FAN_IN = 5  # the number of similar segments that are worth merging
LOOK_AHEAD_SEGMENTS = 64
GRACE_SECONDS = 60  # how long a replaced file is kept for queries that are still reading it


def compact(workspace: Workspace, spans: int) -> int:
    """Compact the oldest uncompacted spans, and return how many were compacted.

    Stop once that number is at least `spans`, or when no uncompacted span is left.
    """
    done = 0
    while done < spans and (finalized := _step(workspace)):
        done += finalized
    return done


def compact_while_due(workspace: Workspace) -> None:
    """Compact until the backlog is below the threshold, deleting replaced files along the way."""
    while True:
        sweep_segments(workspace, GRACE_SECONDS)
        with workspace.catalog.read() as db:
            if not compaction_is_due(measure_backlog(db)):
                break
        _step(workspace)
    workspace.catalog.release_free_pages()


def remap_step(workspace: Workspace) -> int:
    """Rebuild one batch of spans that an earlier version of the dialects parsed, and return the number of spans.

    Uncompacted spans are done first, and then the finalized segments from newest to oldest.
    """
    manifest = read_manifest(workspace)
    uncompacted: list[Segment | StagedBatch] = [*manifest.staged, *manifest.raw]
    backlog_is_outdated = any(piece.dialect_version < DIALECT_VERSION for piece in uncompacted)
    if done := _step(workspace) if backlog_is_outdated else _remap_latest(workspace, manifest.finalized):
        with workspace.catalog.read() as db:
            is_finished = not measure_outdated(db).spans
        sweep_segments(workspace, 0 if is_finished else GRACE_SECONDS)
        if is_finished:
            workspace.catalog.release_free_pages()
    return done


def _remap_latest(workspace: Workspace, finalized: Sequence[Segment]) -> int:
    """Rebuild the newest segment that older dialects wrote. Return its number of spans, or 0 if there is none.

    A finalized segment holds whole traces, so no other segment is needed to rebuild it. Damaged segments are skipped,
    and left for `checkrein doctor`.
    """
    outdated = (segment for segment in finalized if segment.dialect_version < DIALECT_VERSION and not segment.damaged)
    for segment in sorted(outdated, key=lambda segment: -segment.last_ns):
        try:
            table = remap_table(read_rows([segment]))
        except DamagedError:
            check_segment(workspace, segment)
            continue
        parts = _finalized_parts(table, len(table), waiting=())
        replace_segments(
            workspace, [segment], [write_segment(segment_folder(workspace), part, finalized=True) for part in parts]
        )
        fit_reserve(workspace, list_segments(workspace))
        return segment.spans
    return 0


def _step(workspace: Workspace) -> int:
    """Run one step of compaction, and return the number of uncompacted spans that it processed.

    It takes the oldest uncompacted spans, and finalizes them together with any already compacted spans of the same
    traces.
    """
    manifest, folder = read_manifest(workspace), segment_folder(workspace)
    pieces = _oldest_uncompacted(manifest)
    if not pieces:
        return 0
    table, unfinalized, replaced, written = _gather(pieces, manifest.finalized, folder)
    waiting = [segment for segment in manifest.raw if segment not in pieces]
    written += [write_segment(folder, part, finalized=True) for part in _finalized_parts(table, unfinalized, waiting)]
    replace_segments(workspace, [*pieces, *replaced], written)
    fit_reserve(workspace, list_segments(workspace))
    return sum(piece.spans for piece in pieces)


def _gather(
    pieces: Sequence[Segment | StagedBatch], finalized: Sequence[Segment], folder: Path
) -> tuple[pa.Table, int, list[Segment], list[Segment]]:
    """Collect the rows for a new segment: those of `pieces`, and those that are moved out of existing segments.

    Returns:
        `(rows, count, replaced, written)`. The first `count` of `rows` need finalizing. `replaced` are the existing
            segments from which rows were taken. `written` are new segments with the rows that were left in `replaced`.
    """
    staged = read_staged(piece for piece in pieces if isinstance(piece, StagedBatch))
    uncompacted = concatenate([staged, read_rows(piece for piece in pieces if isinstance(piece, Segment))])
    uncompacted = remap_if_outdated(uncompacted)
    trace_ids = pc.unique(uncompacted["trace_id"])
    with engine.connect() as db:
        touched = engine.segments_holding(db, finalized, trace_ids)
    current = [segment for segment in finalized if segment.dialect_version >= DIALECT_VERSION]
    absorbed = _small_enough_to_absorb(current, uncompacted.nbytes)

    replaced = list(dict.fromkeys([*touched, *absorbed]))
    earlier, kept, written = [], [], []
    for segment in replaced:
        rows = read_rows([segment])
        earlier.append(remap_table(only_traces(rows, trace_ids)))
        rows = without_traces(rows, trace_ids)
        if segment in absorbed:
            kept.append(rows)
        elif rows.num_rows:
            written.append(write_segment(folder, rows, finalized=True))
    return concatenate([*earlier, uncompacted, *kept]), sum(map(len, [*earlier, uncompacted])), replaced, written


def _finalized_parts(table: pa.Table, uncompacted: int, waiting: Sequence[Segment]) -> Iterator[pa.Table]:
    """Finalize the first `uncompacted` rows of `table`, and yield all its rows, sorted, as one table per new segment.

    In a large table, traces that will probably get more spans are yielded separately, so that a late span does not
    force a large segment to be rewritten. Only the small columns are sorted, so that the message columns are copied
    just once.
    """
    facts = table.select(FACTS.names).combine_chunks().append_column("row", pa.arange(0, len(table)))
    finalized = finalize_table(facts[:uncompacted])
    facts = pa.concat_tables([finalized, facts[uncompacted:]])
    order = finalized_order(facts)
    is_unfinished = pc.is_in(facts["trace_id"], _unfinished(finalized, waiting)).take(order)
    is_unfinished = pc.and_(is_unfinished, table.nbytes > SMALL_BYTES)
    for places in filter(len, (order.filter(pc.invert(is_unfinished)), order.filter(is_unfinished))):
        part = facts.take(places)
        bulk = [take_texts(table[name], part["row"]) for name in BULK.names]
        yield pa.Table.from_arrays([*part.select(FACTS.names).columns, *bulk], schema=SCHEMA)


def _unfinished(finalized: pa.Table, waiting: Sequence[Segment]) -> pa.Array:
    """Return the ids of the traces that will probably get more spans.

    A trace is included if it has rows in `finalized` but its root span has not arrived. A trace is also included if it
    has spans in the first `LOOK_AHEAD_SEGMENTS` of `waiting`, the segments that will be compacted next.
    """
    tops = finalized.select(["trace_id", "parent_id"]).filter(finalized["is_top"])
    coming = read_rows(waiting[:LOOK_AHEAD_SEGMENTS], TRACE_IDS)
    return pc.unique(concatenate([tops.filter(tops["parent_id"].is_valid()), coming], TRACE_IDS)["trace_id"])


def _oldest_uncompacted(manifest: Manifest) -> list[Segment | StagedBatch]:
    """Return the oldest uncompacted batches and segments that fit in `STEP_BYTES`.

    The first is included even if it is larger than that.
    """
    pieces: list[Segment | StagedBatch] = []
    size = 0
    waiting: list[Segment | StagedBatch] = [*manifest.staged, *manifest.raw]
    for piece in waiting:
        size += len(piece.json) if isinstance(piece, StagedBatch) else piece.bytes
        if pieces and size > STEP_BYTES:
            break
        pieces.append(piece)
    return pieces


def _small_enough_to_absorb(finalized: Sequence[Segment], size: int) -> list[Segment]:
    """Return the finalized segments to merge into a new segment of `size` bytes.

    A segment merges only with several of about its own size, so a span is rewritten a logarithmic number of times.
    """
    absorbed = []
    for segment in sorted(finalized, key=lambda segment: segment.bytes):
        if segment.bytes > max(2 * size, SMALL_BYTES) or size + segment.bytes > STEP_BYTES + SMALL_BYTES:
            break
        absorbed.append(segment)
        size += segment.bytes
    is_worth_it = len(absorbed) >= FAN_IN or size >= STEP_BYTES * 2 // 3
    return absorbed if is_worth_it else [segment for segment in absorbed if segment.bytes <= SMALL_BYTES]
