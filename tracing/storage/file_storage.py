"""The default storage: Parquet segments in the workspace, listed in its SQLite catalog.

An agent's process imports this module to append, so it imports DuckDB and pyarrow only inside the methods that need
them.
"""

from __future__ import annotations

import functools
import importlib.util
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from ...core.errors import UnavailableError
from ...core.workspace import Workspace
from ..rows import Row
from . import manifest
from .checksums import find_fault
from .disk import explaining_os_errors, grow_reserve
from .media import MediaFiles, extract_media
from .score_table import ScoreTable

if TYPE_CHECKING:
    from .reader import SpanReader

MIN_SEGMENT_SPANS = 500  # a smaller batch is staged in the catalog, which is faster and avoids tiny files


class FileStorage:
    """Spans and scores in a workspace. The `Storage` protocol in `store/storages.py` documents the methods.

    Args:
        workspace: The workspace that holds the files.
        before_read: Called with the manifest's segments before each read, for example to schedule their verification.
    """

    def __init__(
        self, workspace: Workspace, before_read: Callable[[Sequence[manifest.Segment]], None] | None = None
    ) -> None:
        self._workspace, self._catalog, self._before_read = workspace, workspace.catalog, before_read
        self.scores = ScoreTable(workspace.catalog)
        self.media = MediaFiles(workspace)

    @functools.cached_property
    def reader(self) -> SpanReader:
        from .reader import SpanReader

        return SpanReader(self._workspace, self._before_read)

    def exists(self) -> bool:
        return self._catalog.path.exists()

    def append(self, rows: list[Row]) -> manifest.Backlog:
        """Store rows durably, and return the size of the data that awaits compaction.

        A large batch is written as a Parquet file. A small batch is stored as JSON in the catalog, and so is any batch
        if pyarrow is not installed.
        """
        rows, media = extract_media(rows)
        with explaining_os_errors(self._workspace):
            self._catalog.create()
            grow_reserve(self._workspace)
            self.media.write(media)
            segment = self._write_segment(rows) if len(rows) >= MIN_SEGMENT_SPANS and _has_pyarrow() else None
        with self._catalog.write() as db:
            self.media.register(db, media)
            # A sweep may have deleted the file while it was unlisted. No sweep can run during this transaction.
            if segment and segment.path.exists():
                manifest.register_segment(db, segment)
            else:
                manifest.stage(db, rows)
            return manifest.measure_backlog(db)

    def backlog(self) -> manifest.Backlog:
        with self._catalog.read() as db:
            return manifest.measure_backlog(db)

    def compact(self, one_step: bool = False) -> int:
        from .compaction import compact

        now = first = manifest.read_manifest(self._workspace)
        done = 0
        while not {*first.raw, *first.staged}.isdisjoint((*now.raw, *now.staged)) and not (done and one_step):
            done += compact(self._workspace, 1)
            now = manifest.read_manifest(self._workspace)
        manifest.sweep_segments(self._workspace, grace_seconds=0)
        return done

    def compact_while_due(self) -> None:
        from .compaction import compact_while_due

        compact_while_due(self._workspace)

    def outdated(self) -> manifest.Outdated:
        with self._catalog.read() as db:
            return manifest.measure_outdated(db)

    def can_remap(self) -> bool:
        return True

    def remap_step(self) -> int:
        from .compaction import remap_step

        return remap_step(self._workspace) if self.outdated().spans else 0

    def erase(self, trace_ids: list[str], content_only: bool) -> None:
        from .erasure import erase_from_files

        erase_from_files(self._workspace, trace_ids, content_only)

    def check_health(self) -> None:
        faulty = {each for each in manifest.list_segments(self._workspace) if find_fault(each, each.path)}
        if faulty and not faulty.isdisjoint(manifest.list_segments(self._workspace)):  # else just replaced
            raise UnavailableError("A file of stored spans is damaged. Run `checkrein doctor` on the server's host.")

    def free_memory(self) -> None:
        if "reader" in vars(self):
            self.reader.free_memory()

    def _write_segment(self, rows: list[Row]) -> manifest.Segment:
        from .columns import to_table
        from .segments import write_segment

        return write_segment(manifest.segment_folder(self._workspace), to_table(rows), finalized=False)


@functools.cache
def _has_pyarrow() -> bool:
    return importlib.util.find_spec("pyarrow") is not None
