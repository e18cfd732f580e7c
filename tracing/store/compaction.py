"""Settling fresh spans and keeping segments few."""

from collections.abc import Sequence

import pyarrow.compute as pc

from ...core.workspace import Workspace
from . import engine
from .columns import to_table
from .inventory import Inventory, Segment, StagedBatch, measure_backlog, segment_folder, swap, sweep, take_inventory
from .segments import concatenate, read_segment, write_segment
from .settled import settle_table, unsettle
from .upkeep import is_due

STEP_BYTES = 96 << 20  # in memory; a step needs about four times this
GRACE_SECONDS = 60


def compact(workspace: Workspace, spans: int) -> int:
    """Settle the oldest `spans` fresh spans or a few more, and return how many. The caller holds the upkeep lock."""
    done = 0
    while done < spans and (settled := _step(workspace)):
        done += settled
    return done


def compact_while_due(workspace: Workspace) -> None:
    while True:
        sweep(workspace, GRACE_SECONDS)
        with workspace.catalog.read() as db:
            if not is_due(measure_backlog(db)):
                return
        _step(workspace)


def _step(workspace: Workspace) -> int:
    """Settle the oldest fresh spans into one new segment, together with the earlier spans of their traces."""
    inventory = take_inventory(workspace)
    pieces = _oldest_fresh(inventory)
    if not pieces:
        return 0
    fresh = concatenate(to_table(p.rows()) if isinstance(p, StagedBatch) else read_segment(p) for p in pieces)
    trace_ids = pc.unique(fresh["trace_id"])
    with engine.connect() as db:
        touched = engine.segments_holding(db, inventory.settled, trace_ids)
    absorbed = _small_enough_to_absorb(inventory.settled, fresh.nbytes)

    replaced = list(dict.fromkeys([*touched, *absorbed]))
    earlier, kept, written = [], [], []
    for segment in replaced:
        table = read_segment(segment)
        has_late_spans = pc.is_in(table["trace_id"], trace_ids)
        earlier.append(unsettle(table.filter(has_late_spans)))
        rest = table.filter(pc.invert(has_late_spans))
        if segment in absorbed:
            kept.append(rest)
        elif rest.num_rows:
            written.append(write_segment(segment_folder(workspace), rest, settled=True))

    merged = settle_table(concatenate([*earlier, fresh]))
    if kept:
        merged = concatenate([*kept, merged]).sort_by("trace_id")
    written.append(write_segment(segment_folder(workspace), merged, settled=True))
    swap(workspace, [*pieces, *replaced], written)
    return int(fresh.num_rows)


def _oldest_fresh(inventory: Inventory) -> list[Segment | StagedBatch]:
    pieces: list[Segment | StagedBatch] = []
    size = 0
    waiting: list[Segment | StagedBatch] = [*inventory.staged, *inventory.raw]
    for piece in waiting:
        size += len(piece.json) if isinstance(piece, StagedBatch) else piece.bytes
        if pieces and size > STEP_BYTES:
            break
        pieces.append(piece)
    return pieces


def _small_enough_to_absorb(settled: Sequence[Segment], size: int) -> list[Segment]:
    """Merging only with segments of about its own size, a span is rewritten a logarithmic number of times."""
    absorbed = []
    for segment in sorted(settled, key=lambda segment: segment.bytes):
        if segment.bytes > max(2 * size, 4 << 20) or size + segment.bytes > STEP_BYTES:
            break
        absorbed.append(segment)
        size += segment.bytes
    return absorbed
