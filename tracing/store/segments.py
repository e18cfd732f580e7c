"""Writing and reading segment files."""

import os
import uuid
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from .columns import FACTS, SCHEMA, to_table
from .inventory import Segment, StagedBatch

ROW_GROUP_BYTES = 16 << 20  # one trace is read by decoding one row group
_UNIQUE = ("span_id", "response_id", "tool_call_id", "start_ns", "end_ns", "trace_start_ns", "trace_end_ns")
_REPEATING = [name for name in FACTS.names if name not in _UNIQUE] + ["input_key", "output_key", "resource", "scope"]


def write_segment(folder: Path, table: pa.Table, settled: bool) -> Segment:
    """Write a file and force it to disk. It is not live until the catalog names it."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{uuid.uuid4().hex}.parquet"
    try:
        with path.open("xb") as file:
            file.write(_encode(table, settled))
            file.flush()
            os.fsync(file.fileno())
        _sync_folder(folder)
    except OSError:
        path.unlink(missing_ok=True)
        raise
    return Segment(path, settled, table.num_rows, table.nbytes, price_keys(table))


def read_segment(segment: Segment, schema: pa.Schema = SCHEMA) -> pa.Table:
    with pq.ParquetFile(segment.path) as file:
        return file.read(schema.names, use_threads=False).cast(schema)


def read_staged(batches: Iterable[StagedBatch]) -> pa.Table:
    return to_table([row for batch in batches for row in batch.rows()])


def among(table: pa.Table, trace_ids: pa.Array) -> pa.Table:
    return _where(table, pc.is_in(table["trace_id"], trace_ids))


def apart_from(table: pa.Table, trace_ids: pa.Array) -> pa.Table:
    return _where(table, pc.invert(pc.is_in(table["trace_id"], trace_ids)))


def price_keys(table: pa.Table) -> tuple[str, ...]:
    return tuple(pc.unique(table["price_key"]).drop_null().to_pylist())


def concatenate(tables: Iterable[pa.Table], schema: pa.Schema = SCHEMA) -> pa.Table:
    return pa.concat_tables(
        [table.select(schema.names) for table in tables if table.num_rows] or [schema.empty_table()]
    )


def _encode(table: pa.Table, settled: bool) -> pa.Buffer:
    """In memory, since each of its hundreds of writes to a Python file would wait for the interpreter's lock."""
    encoded = pa.BufferOutputStream()
    pq.write_table(
        table,
        encoded,
        compression="zstd",
        compression_level=6 if settled else 1,
        use_dictionary=_REPEATING if settled else False,
        write_statistics=["trace_id", "start_ns", "trace_start_ns", "run"],
        row_group_size=max(table.num_rows * ROW_GROUP_BYTES // max(table.nbytes, 1), 1),
        store_schema=False,
    )
    return encoded.getvalue()


def _where(table: pa.Table, wanted: pa.ChunkedArray) -> pa.Table:
    return table if pc.all(wanted).as_py() else table.filter(wanted)  # a filter copies even what it keeps whole


def _sync_folder(folder: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
