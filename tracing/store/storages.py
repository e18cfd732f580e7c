"""The `Storage` protocol, and the choice between its two implementations: files and ClickHouse.

Everything else in the store is the same for both.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

from ...core.distribution import IS_SDK_ONLY, FullPackageError
from ...core.errors import CheckreinError, missing_extra
from ...core.workspace import Workspace, per_workspace
from ..clickhouse.address import STORE_VARIABLE, store_url
from ..rows import Row
from ..storage.file_storage import FileStorage
from ..storage.manifest import Backlog, Outdated
from ..storage.score_table import ScoreTable
from .maintenance import BackgroundMaintenance

if TYPE_CHECKING:
    from ..clickhouse.storage import ClickHouseStorage
    from ..storage.reader import SpanReader


class MediaStore(Protocol):
    """The part of a storage that holds extracted media."""

    def load(self, digest: str) -> str | None:
        """Return the base64 text that has this digest, or None if no trace uses it."""


class Storage(Protocol):
    """A place that holds spans, scores and media.

    The caller of `compact`, `compact_while_due`, `remap_step` or `erase` must hold the maintenance lock.
    """

    @property
    def scores(self) -> ScoreTable: ...

    @property
    def reader(self) -> SpanReader: ...

    @property
    def media(self) -> MediaStore: ...

    def exists(self) -> bool:
        """Return whether the storage has been created."""

    def append(self, rows: list[Row]) -> Backlog:
        """Store rows durably, and return the size of the data that awaits compaction.

        A storage may skip that measurement if it made one recently. It then returns an empty `Backlog`.
        """

    def backlog(self) -> Backlog:
        """Measure the uncompacted spans."""

    def compact(self, one_step: bool = False) -> int:
        """Compact the spans that are stored now, and return their number.

        If `one_step` is true, compact only one batch, which is small enough to fit in memory.
        """

    def compact_while_due(self) -> None:
        """Compact until the backlog is below the threshold."""

    def outdated(self) -> Outdated:
        """Measure the spans that an earlier version of the dialects read.

        Their token counts and costs may change when their rows are rebuilt.
        """

    def can_remap(self) -> bool:
        """Return whether this workspace may rebuild the storage's outdated rows.

        Several workspaces can use one ClickHouse database, but only the workspace that owns the database may do that.
        """

    def remap_step(self) -> int:
        """Remap and finalize one batch of outdated spans. Return their number, or 0 if none can be remapped."""

    def erase(self, trace_ids: list[str], content_only: bool) -> None:
        """Delete these traces or, if `content_only` is true, only their message content.

        Their media are deleted too, and so are any old copies of their rows that compaction left behind.
        """

    def check_health(self) -> None:
        """Raise UnavailableError if spans cannot be stored or read.

        The error's message must reveal nothing private, because the server shows it to callers that have no API key.
        """

    def free_memory(self) -> None:
        """Release the data that is cached between queries."""


def storage_of(workspace: Workspace) -> Storage:
    """Return the ClickHouse database that CHECKREIN_STORE names, or else the workspace's files."""
    return _open(workspace, store_url())


def open_clickhouse(workspace: Workspace, url: str) -> ClickHouseStorage:
    """Return the storage at a ClickHouse URL. Raise CheckreinError if the `clickhouse` extra is not installed."""
    if IS_SDK_ONLY:
        raise FullPackageError(f"The store in {STORE_VARIABLE}")
    try:
        from ..clickhouse.storage import ClickHouseStorage
    except ModuleNotFoundError as error:
        raise CheckreinError(missing_extra(f"The store in {STORE_VARIABLE}", "clickhouse")) from error
    return ClickHouseStorage(workspace, url)


def _new_storage(workspace: Workspace, url: str) -> Storage:
    if url:
        return open_clickhouse(workspace, url)
    return FileStorage(workspace, before_read=BackgroundMaintenance(workspace).start_if_unchecked)


_open = per_workspace(_new_storage, until_idle=True)
