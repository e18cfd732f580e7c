"""Erasing traces, or only their content, from a workspace's segments, staged batches and media files."""

from collections.abc import Callable

import pyarrow as pa

from ...core.errors import UnavailableError
from ...core.workspace import Workspace
from ..privacy.filters import without_content
from ..rows import Row, to_row, to_span
from . import engine
from .columns import BULK, FACTS, TRACE_IDS, to_table
from .disk import is_disk_full
from .manifest import Segment, read_manifest, replace_segments, restage, segment_folder, sweep_segments
from .media import MediaFiles
from .segments import concatenate, finalized_order, only_traces, read_rows, without_traces, write_segment

_ROWS_AT_A_TIME = 2_000


def erase_from_files(workspace: Workspace, trace_ids: list[str], content_only: bool) -> None:
    """Erase traces, or only their content, from the workspace's files.

    Each step frees its disk space before the next begins, so this works on a nearly full disk.
    """
    media, targets, manifest = MediaFiles(workspace), pa.array(trace_ids, pa.string()), read_manifest(workspace)
    in_parts_that_fit(workspace, trace_ids, media.forget)
    media.sweep()
    sweep_segments(workspace, grace_seconds=0)
    with engine.connect() as connection:
        holders = engine.segments_holding(connection, (*manifest.finalized, *manifest.raw), targets)
    for segment in sorted(
        holders, key=lambda segment: without_traces(read_rows([segment], TRACE_IDS), targets).num_rows
    ):
        workspace.catalog.empty_log()
        _rewrite(workspace, segment, targets, content_only)
        sweep_segments(workspace, grace_seconds=0)
    wanted = set(trace_ids)
    for batch in manifest.staged:
        kept: list[Row] = []
        gone: list[Row] = []
        for row in batch.rows():
            (gone if row["trace_id"] in wanted else kept).append(row)
        if gone:
            workspace.catalog.empty_log()
            restage(workspace, batch, kept + [_row_without_content(row) for row in gone if content_only])


def without_contents(table: pa.Table) -> pa.Table:
    """Return the rows with their message content removed."""
    return concatenate(map(_without_content, table.to_batches(_ROWS_AT_A_TIME)))


def in_parts_that_fit(workspace: Workspace, ids: list[str], write: Callable[[list[str]], None]) -> None:
    """Call `write(ids)`. If that fails because the disk is full, call `write` on each half of `ids` instead.

    A smaller transaction needs less free space. The halves are split again if necessary, down to a single id.
    """
    try:
        write(ids)
    except UnavailableError as error:
        if not is_disk_full(error) or len(ids) < 2:
            raise
        for half in (ids[: len(ids) // 2], ids[len(ids) // 2 :]):
            workspace.catalog.empty_log()
            in_parts_that_fit(workspace, half, write)


def _rewrite(workspace: Workspace, segment: Segment, trace_ids: pa.Array, content_only: bool) -> None:
    table = read_rows([segment])
    rest = without_traces(table, trace_ids)
    if content_only:
        rest = concatenate([rest, without_contents(only_traces(table, trace_ids))])
        rest = rest.take(finalized_order(rest))
    written = [write_segment(segment_folder(workspace), rest, segment.finalized)] if rest.num_rows else []
    replace_segments(workspace, [segment], written)


def _row_without_content(row: Row) -> Row:
    return to_row(without_content(to_span(row)))


def _without_content(rows: pa.RecordBatch) -> pa.Table:
    """Return the rows without their message content. The small typed columns, such as token counts, are unchanged."""
    bare = to_table(list(map(_row_without_content, rows.to_pylist())), BULK)
    for name in FACTS.names:
        bare = bare.append_column(name, rows[name])
    return bare
