"""Writing, reading and verifying segment files."""

import time
import uuid
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ...core.workspace import Workspace
from ..cost.savings import decode_saving
from ..rows import DIALECT_VERSION, FIRST_DIALECT_VERSION
from .checksums import check_is_due, checksum_of, find_fault, require_intact
from .columns import FACTS, SCHEMA, filled, to_table, used_columns
from .disk import fit_reserve, sync_folder, write_file
from .manifest import Segment, StagedBatch, list_segments, record_check

MIN_SUMMED_SPANS = 20_000  # for fewer spans, derived files would not speed up a query
MIN_SUMMED_BYTES = 48 << 20  # long messages fill a segment with fewer spans, so a store has many segments
ROW_GROUP_BYTES = 16 << 20  # one trace is read by decoding two row groups
_MESSAGES = ("input", "output", "content", "events")  # only these gain from a slower compressor
_TIMES = ("start_ns", "end_ns")
_ENCODINGS = {
    **dict.fromkeys(("input", "content", "events"), "DELTA_BYTE_ARRAY"),  # omits the previous row's prefix
    **dict.fromkeys(_TIMES, "BYTE_STREAM_SPLIT"),
}
_UNIQUE = ("span_id", "response_id", "tool_call_id", *_TIMES, "trace_start_ns", "trace_end_ns")
_REPEATING = [name for name in FACTS.names if name not in _UNIQUE] + ["input_key", "output_key", "resource", "scope"]

_RUN_SECONDS = 10  # verification then pauses, so that compaction can run


def write_segment(folder: Path, table: pa.Table, finalized: bool) -> Segment:
    """Write and fsync a segment. Readers do not see it until it is registered in the catalog.

    Finalized rows must be sorted by `finalized_order`.
    """
    folder.mkdir(parents=True, exist_ok=True)
    path, times = folder / f"{uuid.uuid4().hex}.parquet", pc.min_max(table["start_ns"]).as_py()
    spans, size = len(table), table.nbytes
    has_sums = finalized and (spans >= MIN_SUMMED_SPANS or size >= MIN_SUMMED_BYTES)
    segment = Segment(path, finalized, spans, size, price_keys(table), times["min"], times["max"], has_sums)
    try:
        checksums = {}
        for file, content in ({path: _encode(table, finalized)} | derived_content(segment, table)).items():
            checksums[file.name] = write_file(file, content)
        sync_folder(folder)
    except OSError:
        for file in segment.files:
            file.unlink(missing_ok=True)
        raise
    return replace(segment, checksums=checksums, dialect_version=oldest_version(table))


def derived_content(segment: Segment, table: pa.Table) -> dict[Path, pa.Buffer | bytes]:
    """Return the content of a segment's sums file and trace id index, by path. `table` has the segment's rows.

    The result is empty for a segment that is too small to have these files.
    """
    if not segment.has_sums:
        return {}
    from .sums import sums_of  # an append needs neither DuckDB nor NumPy, which these import
    from .trace_index import encode_ids

    return {
        segment.sums_path: _encode_sums(sums_of(table.select(FACTS.names))),
        segment.ids_path: encode_ids(pc.unique(table["trace_id"])),
    }


def finalized_order(table: pa.Table) -> pa.Array:
    """Return the indices that sort rows for a finalized segment: by `is_top`, then by trace, then by kind.

    The `is_top` spans, one for each trace, come first, so that listing traces reads no other rows. A trace's model
    calls are adjacent, so that Parquet stores only the text that each call's input adds to the previous one.
    """
    return pc.sort_indices(table, [(name, "ascending") for name in ("is_top", "trace_id", "kind")])


def read_rows(segments: Iterable[Segment], schema: pa.Schema = SCHEMA) -> pa.Table:
    """Read the columns in `schema` from these segments, as one table.

    When all columns are read, each file's checksum is verified in full first. The reason is that the caller may write
    the rows to a new segment, and the new segment's checksum would hide any damage in them.
    """
    names, tables = schema.names, []
    for segment in segments:
        require_intact(segment, thorough=schema is SCHEMA)
        with pq.ParquetFile(segment.path, pre_buffer=False) as file:
            tables.append(file.read(names, use_threads=False))
    return filled(pa.concat_tables(tables, promote_options="default"), schema) if tables else schema.empty_table()


def read_staged(batches: Iterable[StagedBatch]) -> pa.Table:
    return to_table([row for batch in batches for row in batch.rows()])


def only_traces(table: pa.Table, trace_ids: pa.Array) -> pa.Table:
    return _where(table, pc.is_in(table["trace_id"], trace_ids))


def without_traces(table: pa.Table, trace_ids: pa.Array) -> pa.Table:
    return _where(table, pc.invert(pc.is_in(table["trace_id"], trace_ids)))


def price_keys(table: pa.Table) -> tuple[str, ...]:
    """Return the distinct price keys that are needed to price a table's rows.

    They include the keys in the `saving` column, which describes calls that a cache or a cheaper model made
    unnecessary.
    """
    keys, savings = (pc.unique(table[name]).drop_null().to_pylist() for name in ("price_key", "saving"))
    return tuple(dict.fromkeys([*keys, *(saving[1] for saving in map(decode_saving, savings) if saving and saving[1])]))


def oldest_version(table: pa.Table) -> int:
    """Return the lowest `DIALECT_VERSION` with which any of these rows was built."""
    return int(pc.min(table["dialect_version"].fill_null(FIRST_DIALECT_VERSION)).as_py() or DIALECT_VERSION)


def concatenate(tables: Iterable[pa.Table], schema: pa.Schema = SCHEMA) -> pa.Table:
    return pa.concat_tables(
        [table.select(schema.names) for table in tables if table.num_rows] or [schema.empty_table()]
    )


def _encode(table: pa.Table, finalized: bool) -> pa.Buffer:
    """Encode a segment as Parquet in memory.

    Writing straight to a Python file would be slower, because each of pyarrow's hundreds of writes would wait for the
    GIL.
    """
    encoded, tops = pa.BufferOutputStream(), len(table) - table["is_top"].null_count
    table = table.select(used_columns(table))
    # A raw segment is soon replaced, and starting zstd would take longer than writing one of its small columns.
    levels = dict.fromkeys(table.column_names if finalized else (), 1) | dict.fromkeys(_MESSAGES, 3 if finalized else 1)
    with pq.ParquetWriter(
        encoded,
        table.schema,
        compression={name: "zstd" if name in levels else "snappy" for name in table.column_names},
        compression_level=levels,
        column_encoding=_ENCODINGS if finalized else None,
        use_dictionary=_REPEATING if finalized else False,
        write_statistics=["trace_id", "start_ns", "trace_start_ns", "run", "is_top", "is_task"],
        store_schema=False,
    ) as writer:
        for part in filter(len, (table[:tops], table[tops:])):
            writer.write_table(part, row_group_size=max(len(part) * ROW_GROUP_BYTES // part.nbytes, 1))
    return encoded.getvalue()


def _encode_sums(sums: pa.Table) -> pa.Buffer:
    encoded = pa.BufferOutputStream()
    sums = sums.select(used_columns(sums) or ["trace_id"])  # logs alone have no sums, and a file needs a column
    pq.write_table(sums, encoded, compression="zstd", write_statistics=["start_ns", "run"], store_schema=False)
    return encoded.getvalue()


def _where(table: pa.Table, wanted: pa.ChunkedArray) -> pa.Table:
    return table if pc.all(wanted).as_py() else table.filter(wanted)  # a filter copies even if it keeps every row


def check_due_segments(workspace: Workspace) -> None:
    """Verify the checksums of the segments that are due for a check, stopping after about `_RUN_SECONDS`.

    The caller must hold the maintenance lock.
    """
    deadline = time.monotonic() + _RUN_SECONDS
    for segment in filter(check_is_due, list_segments(workspace)):
        check_segment(workspace, segment)
        if time.monotonic() > deadline:
            break
    fit_reserve(workspace, list_segments(workspace))


def check_segment(workspace: Workspace, segment: Segment) -> tuple[str | None, list[Path]]:
    """Verify all of a segment's files, rebuild its sums file and index if they are bad, and record the result.

    The caller must hold the maintenance lock. In format 1 those two files have no checksum, so they are always rebuilt.

    Returns:
        `(fault, rebuilt)`: what is wrong with the segment's Parquet file, or None, and the paths of the rebuilt files.
    """
    if fault := find_fault(segment, segment.path, thorough=True):
        record_check(workspace, replace(segment, damaged=True))
        return fault, []
    stale = [
        path
        for path in segment.derived_files
        if path.name not in segment.checksums or find_fault(segment, path, thorough=True)
    ]
    if stale:
        content = derived_content(segment, read_rows([segment], FACTS))
        for path in stale:
            path.unlink(missing_ok=True)
            write_file(path, content[path])
    checksums = {path.name: checksum_of(path) for path in segment.files}
    record_check(workspace, replace(segment, checksums=checksums, damaged=False))
    return None, stale
