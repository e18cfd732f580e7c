"""The manifest: the catalog's list of the staged batches and segments that hold the stored spans.

An append adds a staged batch (JSON in the catalog) or a raw segment (a Parquet file). Both are uncompacted. Compaction
replaces them with finalized segments. In the catalog, the column `settled` marks those.
"""

import functools
import sqlite3
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import orjson

from ...core.workspace import Workspace
from ..rows import DIALECT_VERSION, Row

_COLUMNS = (
    "name, settled, spans, bytes, price_keys, first_ns, last_ns, has_sums, checksums, checked_ns, damaged, "
    "dialect_version"
)

# Each query lists the files of all segments, and building a path takes longer than checking its file.
_joined: Callable[[Path, str], Path] = functools.lru_cache(maxsize=16_384)(Path.joinpath)
_with_suffix: Callable[[Path, str], Path] = functools.lru_cache(maxsize=16_384)(Path.with_suffix)


class Checksum(NamedTuple):
    bytes: int
    crc32: int
    modified_ns: int


@dataclass(frozen=True)
class Segment:
    """An immutable Parquet file of spans.

    A segment that compaction wrote is `finalized`. It has no duplicate spans. For each of its traces, it holds all the
    spans that had been compacted by the time it was written.

    Attributes:
        bytes: The size of the rows in memory.
        first_ns: The earliest start time of a span.
        last_ns: The latest start time of a span.
        has_sums: Whether the segment has two extra files: precomputed sums of its calls, and an index of its trace ids.
        checksums: The checksum of each of the segment's files, by file name. A segment written in format 1 has none
            until maintenance records them.
        checked_ns: When the files were last verified in full.
        damaged: Whether that verification failed.
        dialect_version: The lowest `DIALECT_VERSION` with which any of the segment's rows was built.
    """

    path: Path
    finalized: bool
    spans: int
    bytes: int
    price_keys: tuple[str, ...]
    first_ns: int
    last_ns: int
    has_sums: bool
    checksums: Mapping[str, Checksum] = field(default_factory=dict, compare=False)
    checked_ns: int = field(default_factory=time.time_ns, compare=False)
    damaged: bool = field(default=False, compare=False)
    dialect_version: int = DIALECT_VERSION

    @property
    def sums_path(self) -> Path:
        return _with_suffix(self.path, ".sums.parquet")

    @property
    def ids_path(self) -> Path:
        return _with_suffix(self.path, ".ids")

    @property
    def derived_files(self) -> list[Path]:
        return [self.sums_path, self.ids_path] if self.has_sums else []

    @property
    def files(self) -> list[Path]:
        return [self.path, *self.derived_files]


@dataclass(frozen=True)
class StagedBatch:
    """A batch of rows that is kept as JSON in the catalog until it is compacted."""

    id: int
    spans: int
    json: bytes
    dialect_version: int

    def rows(self) -> list[Row]:
        rows: list[Row] = orjson.loads(self.json)
        return rows


@dataclass(frozen=True)
class Manifest:
    """A consistent listing of the batches and segments that hold the spans. Each tuple is oldest first."""

    finalized: tuple[Segment, ...]
    raw: tuple[Segment, ...]
    staged: tuple[StagedBatch, ...]


class Backlog(NamedTuple):
    """The size of the uncompacted data."""

    spans: int
    bytes: int
    staged_bytes: int  # every reader loads these into memory
    pieces: int  # staged batches and raw segments


class Outdated(NamedTuple):
    """The amount of stored data that must be rebuilt (remapped), because an earlier version of the dialects read it."""

    spans: int
    bytes: int
    uncompacted_spans: int = 0  # how many of the spans are also in the backlog


def segment_folder(workspace: Workspace) -> Path:
    return workspace.home / "segments"


def read_segments(db: sqlite3.Connection, folder: Path) -> list[Segment]:
    rows = db.execute(f"SELECT {_COLUMNS} FROM segments ORDER BY id")
    return [
        Segment(
            *(
                _joined(folder, name),
                bool(finalized),
                spans,
                size,
                tuple(orjson.loads(keys)),
                first,
                last,
                bool(has_sums),
            ),
            checksums={file: Checksum(*values) for file, values in orjson.loads(checksums).items()},
            checked_ns=checked_ns,
            damaged=bool(damaged),
            dialect_version=version,
        )
        for name, finalized, spans, size, keys, first, last, has_sums, checksums, checked_ns, damaged, version in rows
    ]


def list_segments(workspace: Workspace) -> list[Segment]:
    with workspace.catalog.read() as db:
        return read_segments(db, segment_folder(workspace))


def read_manifest(workspace: Workspace) -> Manifest:
    with workspace.catalog.read() as db:
        segments = read_segments(db, segment_folder(workspace))
        batches = db.execute("SELECT id, spans, rows, dialect_version FROM staged ORDER BY id")
        staged = tuple(StagedBatch(*row) for row in batches)
    return Manifest(tuple(s for s in segments if s.finalized), tuple(s for s in segments if not s.finalized), staged)


def measure_backlog(db: sqlite3.Connection) -> Backlog:
    sums = db.execute("""
        SELECT total(spans), total(bytes), total(bytes * staged), count(*) FROM (
            SELECT spans, bytes, 1 AS staged FROM staged
            UNION ALL SELECT spans, bytes, 0 FROM segments WHERE settled = 0
        )
    """).fetchone()
    return Backlog(*map(int, sums))


def measure_outdated(db: sqlite3.Connection) -> Outdated:
    sums = db.execute(f"""
        SELECT total(spans), total(bytes), total(spans * (1 - settled)) FROM (
            SELECT spans, bytes, 0 AS settled, dialect_version FROM staged
            UNION ALL SELECT spans, bytes, settled, dialect_version FROM segments WHERE NOT damaged
        ) WHERE dialect_version < {DIALECT_VERSION}
    """).fetchone()
    return Outdated(*map(int, sums))


def stage(db: sqlite3.Connection, rows: list[Row]) -> None:
    """Store rows as one JSON batch in the catalog, where they wait for compaction."""
    text = orjson.dumps(rows)
    insert = "INSERT INTO staged (spans, bytes, rows, dialect_version) VALUES (?, ?, ?, ?)"
    db.execute(insert, (len(rows), len(text), text, DIALECT_VERSION))


def register_segment(db: sqlite3.Connection, segment: Segment) -> None:
    """List a written segment in the catalog, which makes it visible to readers."""
    size, times = (segment.spans, segment.bytes), (segment.first_ns, segment.last_ns)
    row = (
        segment.path.name,
        segment.finalized,
        *size,
        orjson.dumps(segment.price_keys).decode(),
        *times,
        segment.has_sums,
        _checksums_json(segment),
        segment.checked_ns,
        segment.damaged,
        segment.dialect_version,
    )
    db.execute(f"INSERT INTO segments ({_COLUMNS}) VALUES ({', '.join('?' * len(row))})", row)


def record_check(workspace: Workspace, segment: Segment) -> None:
    """Record the result of a full verification of the segment's files."""
    row = (_checksums_json(segment), time.time_ns(), segment.damaged, segment.path.name)
    with workspace.catalog.write() as db:
        db.execute("UPDATE segments SET checksums = ?, checked_ns = ?, damaged = ? WHERE name = ?", row)


def _checksums_json(segment: Segment) -> str:
    return orjson.dumps(segment.checksums, default=list).decode()


def restage(workspace: Workspace, batch: StagedBatch, rows: list[Row]) -> None:
    """Replace the rows of an uncompacted batch in the catalog, keeping its place in the order of arrival.

    If `rows` is empty, delete the batch.
    """
    text = orjson.dumps(rows)
    with workspace.catalog.write() as db:
        if rows:
            update = "UPDATE staged SET spans = ?, bytes = ?, rows = ? WHERE id = ?"
            db.execute(update, (len(rows), len(text), text, batch.id))
        else:
            db.execute("DELETE FROM staged WHERE id = ?", (batch.id,))


def replace_segments(workspace: Workspace, old: Iterable[Segment | StagedBatch], new: Iterable[Segment]) -> None:
    """Replace `old` with `new` in one transaction, which fails if any of `old` is no longer listed."""
    with workspace.catalog.write() as db:
        for piece in old:
            if isinstance(piece, StagedBatch):
                removed = db.execute("DELETE FROM staged WHERE id = ?", (piece.id,))
            else:
                removed = db.execute("DELETE FROM segments WHERE name = ?", (piece.path.name,))
                db.execute("INSERT OR REPLACE INTO retired_segments VALUES (?, ?)", (piece.path.name, time.time_ns()))
            if removed.rowcount != 1:
                raise RuntimeError("The store changed while the maintenance lock was held. Nothing was replaced.")
        for segment in new:
            register_segment(db, segment)


def sweep_segments(workspace: Workspace, grace_seconds: float) -> None:
    """Delete the segment files that are no longer needed.

    A file is deleted if it was replaced more than `grace_seconds` ago. A file that the catalog never listed, because
    its writer was killed, is deleted once it is `grace_seconds` old.
    """
    cutoff_ns = time.time_ns() - int(grace_seconds * 1e9)
    with workspace.catalog.write() as db:
        db.execute("DELETE FROM retired_segments WHERE retired_ns <= ?", (cutoff_ns,))
        needed = {name for (name,) in db.execute("SELECT name FROM segments UNION SELECT name FROM retired_segments")}
        for path in (*segment_folder(workspace).glob("*.parquet"), *segment_folder(workspace).glob("*.ids")):
            if f"{path.name.partition('.')[0]}.parquet" not in needed and path.stat().st_mtime_ns <= cutoff_ns:
                path.unlink()


COMPACTION_THRESHOLD = Backlog(spans=10_000, bytes=96 << 20, staged_bytes=32 << 20, pieces=500)


def compaction_is_due(backlog: Backlog) -> bool:
    """Return whether the uncompacted data has reached any of the size limits in `COMPACTION_THRESHOLD`."""
    return any(amount >= limit for amount, limit in zip(backlog, COMPACTION_THRESHOLD, strict=True))
