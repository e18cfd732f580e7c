"""DuckDB connections, and the SQL that scans segment files."""

import functools
import os
import re
import tempfile
import time
import uuid
from collections.abc import Iterable, Sequence
from pathlib import Path

import duckdb
import pyarrow as pa

from .checksums import require_intact
from .columns import SCHEMA
from .footers import read_footer
from .manifest import Segment
from .trace_index import may_hold

Connection = duckdb.DuckDBPyConnection

ENGINE_SECONDS = 60  # an engine is replaced this often, since it caches the footers even of deleted files
_TYPES = {"string": "VARCHAR", "large_string": "VARCHAR", "int64": "BIGINT", "int32": "INTEGER"}
_WILDCARD = re.compile(r"[*?[]")

MAX_SQL_SECONDS = 600  # on a server, a query keeps running after its client disconnects


def connect() -> Connection:
    """Return a DuckDB connection that has its own temporary views.

    These connections share one in-memory DuckDB instance (the engine), because an instance is slow to start.
    """
    return _prepared(_shared_engine(time.monotonic() // ENGINE_SECONDS).cursor())


def connect_alone() -> Connection:
    """Return a connection to a new engine, whose settings can be changed without affecting other connections."""
    return _prepared(_new_engine())


def release() -> None:
    """Drop the shared engine. It shuts down when its last connection closes, and `connect` starts another."""
    _shared_engine.cache_clear()


def _new_engine() -> Connection:
    return duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "enable_external_file_cache": False,
            "python_enable_replacements": False,
            "temp_directory": str(Path(tempfile.gettempdir(), f"checkrein-{uuid.uuid4().hex}")),
        }
    )


@functools.lru_cache(maxsize=1)
def _shared_engine(_period: float) -> Connection:
    return _new_engine().execute("SET GLOBAL parquet_metadata_cache = true")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=release)  # a child would inherit it without its threads


def _prepared(db: Connection) -> Connection:
    db.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
    db.register("no_rows", SCHEMA.empty_table())
    return db


def literal(text: str) -> str:
    """Quote text as an SQL literal, for statements that take no parameters."""
    return "'" + text.replace("'", "''") + "'"


def scan(segments: Sequence[Segment]) -> str:
    """Return SQL, to follow FROM, that reads the rows of `segments`. Raise DamagedError if a segment is damaged.

    The rows also have the column `filename`.
    """
    return _read_parquet(_intact_paths(segments), SCHEMA) if segments else "no_rows"


def scan_for_queries(segments: Sequence[Segment]) -> str:
    """Return SQL, to follow FROM, that reads the rows of `segments`.

    Unlike with `scan`, the rows have no `filename` column. This form is faster for long queries on long-lived segments.
    """
    return scan_files(_intact_paths(segments), SCHEMA) if segments else "no_rows"


def scan_files(paths: Sequence[Path], schema: pa.Schema) -> str:
    """Return SQL, to follow FROM, that reads these Parquet files. A column that a file lacks reads as null.

    A column that all of them lack is a constant, so that DuckDB drops the parts of a query that depend on it.
    """
    used = frozenset().union(*{read_footer(path).columns for path in paths})
    columns = (f'"{name}"' if name in used else f'NULL::{kind} AS "{name}"' for name, kind in _types(schema).items())
    return f"(SELECT {', '.join(columns)} FROM {_read_parquet(paths, [f for f in schema if f.name in used])})"


def _intact_paths(segments: Sequence[Segment]) -> list[Path]:
    for segment in segments:
        require_intact(segment)
    return [segment.path for segment in segments]


def _read_parquet(paths: Sequence[Path], fields: Iterable[pa.Field]) -> str:
    files = ", ".join(literal(_without_wildcards(path)) for path in paths)
    columns = ", ".join(
        f"'{name}': {{name: '{name}', type: '{kind}', default_value: NULL}}" for name, kind in _types(fields).items()
    )
    return f"read_parquet([{files}], hive_partitioning = false, schema = MAP {{{columns}}})"


def _types(fields: Iterable[pa.Field]) -> dict[str, str]:
    return {field.name: _TYPES.get(kind := str(field.type), kind) for field in fields}


def segments_holding(db: Connection, segments: Sequence[Segment], trace_ids: pa.Array) -> list[Segment]:
    """Return the segments that contain a span of any of these traces."""
    if not len(trace_ids) or not (segments := may_hold(segments, trace_ids)):
        return []
    db.register("wanted", pa.table({"trace_id": trace_ids}))
    try:
        found = db.execute(f"SELECT DISTINCT filename FROM {scan(segments)} WHERE trace_id IN (FROM wanted)").fetchall()
    except duckdb.Error:
        for segment in segments:
            require_intact(segment, thorough=True)
        raise
    return named(segments, (filename for (filename,) in found))


def named(segments: Sequence[Segment], filenames: Iterable[str]) -> list[Segment]:
    """Return the segments whose files are among `filenames`."""
    names = {Path(filename).name for filename in filenames}
    return [segment for segment in segments if segment.path.name in names]


def rows_of_traces(db: Connection, segments: Sequence[Segment], trace_ids: pa.Array) -> pa.Table:
    """Return the segments' rows that belong to these traces."""
    db.register("wanted", pa.table({"trace_id": trace_ids}))
    return db.sql(f"FROM {scan(segments)} WHERE trace_id IN (FROM wanted)").to_arrow_table()


def confine(db: Connection, segments: Iterable[Segment]) -> None:
    """Forbid the connection `db` to access any file except those of `segments`, and lock its settings.

    `db` must come from `connect_alone`, because the settings affect every connection to the same DuckDB instance.
    """
    db.execute(
        "SET allowed_paths = ?", [[path for s in segments for path in (str(s.path), _without_wildcards(s.path))]]
    )
    db.execute("SET enable_external_access = false; SET lock_configuration = true")


def _without_wildcards(path: Path) -> str:
    return _WILDCARD.sub(r"[\g<0>]", str(path))
