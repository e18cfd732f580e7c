"""Pruning: deleting traces or their content, so that the bytes leave the disk."""

import time

import pyarrow as pa

from ...core.workspace import Workspace
from ..prices import PriceList
from ..privacy.content import without_content
from ..privacy.rules import pseudonym
from ..pruning import Pruned, Pruning
from ..rows import to_row, to_span
from . import engine
from .columns import BULK, FACTS, to_table
from .doomed import find_doomed
from .inventory import Segment, segment_folder, swap, sweep, take_inventory
from .segments import among, apart_from, concatenate, read_whole, settled_order, write_segment
from .storage import storage_of

_DAY_NS = 86_400 * 10**9
_ROWS_AT_A_TIME = 2_000


def preview(workspace: Workspace, pruning: Pruning) -> tuple[Pruned, list[str]]:
    return storage_of(workspace).reader.ask(PriceList(), lambda snapshot: find_doomed(snapshot, pruning))


def prune(workspace: Workspace, pruning: Pruning) -> Pruned:
    """The caller holds the upkeep lock. The spans go last, so a prune that was killed can be run again."""
    storage = storage_of(workspace)
    storage.settle()
    pruned, score_ids = preview(workspace, pruning)
    storage.scores.forget(score_ids, pruning.content_only)
    with workspace.catalog.write() as db:
        named = [] if pruning.users or pruning.before_ns else pruning.trace_ids  # a queued task has no spans yet
        doomed = {*pruned.trace_ids, *named}
        db.executemany("INSERT INTO pruned VALUES (?, ?)", ((each, pruning.content_only) for each in doomed))
        if not pruning.trace_ids:
            spellings = [*pruning.users, *map(pseudonym, pruning.users)]
            rows = [(user, pruning.before_ns, pruning.content_only) for user in spellings or [""]]
            db.executemany("INSERT INTO pruned_broadly VALUES (nullif(?, ''), ?, ?)", rows)
    storage.erase(pruned.trace_ids, pruning.content_only)
    return pruned


def apply_retention(workspace: Workspace) -> None:
    """The caller holds the upkeep lock."""
    retention, changed = workspace.settings.retention, False
    for days, content_only in ((retention.traces_days, False), (retention.content_days, True)):
        if days:
            pruned = prune(workspace, Pruning(time.time_ns() - int(days * _DAY_NS), content_only=content_only))
            changed |= bool(pruned.trace_ids or pruned.scores)
    if changed:
        workspace.catalog.erase_deleted()
    else:
        workspace.catalog.empty_log()  # a trigger may have deleted what had no stored trace


def erase_from_segments(workspace: Workspace, trace_ids: list[str], content_only: bool) -> None:
    doomed = pa.array(trace_ids, pa.string())
    with engine.connect() as connection:
        holders = engine.segments_holding(connection, take_inventory(workspace).settled, doomed)
    for segment in holders:
        _rewrite(workspace, segment, doomed, content_only)
    sweep(workspace, grace_seconds=0)


def without_contents(table: pa.Table) -> pa.Table:
    return concatenate(map(_without_content, table.to_batches(_ROWS_AT_A_TIME)))


def _rewrite(workspace: Workspace, segment: Segment, trace_ids: pa.Array, content_only: bool) -> None:
    table = read_whole([segment])
    rest = apart_from(table, trace_ids)
    if content_only:
        rest = concatenate([rest, without_contents(among(table, trace_ids))])
        rest = rest.take(settled_order(rest))
    swap(workspace, [segment], [write_segment(segment_folder(workspace), rest, settled=True)] if rest.num_rows else [])


def _without_content(rows: pa.RecordBatch) -> pa.Table:
    """The settled facts stay as they are."""
    bare = to_table([to_row(without_content(to_span(row))) for row in rows.to_pylist()], BULK)
    for name in FACTS.names:
        bare = bare.append_column(name, rows[name])
    return bare
