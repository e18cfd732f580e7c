"""Where rows rest: in the workspace's files, or in ClickHouse. All else in the store is the same for both."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Protocol

from ...core.errors import CheckreinError, missing_extra
from ...core.workspace import Workspace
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
    def load(self, digest: str) -> str | None:
        """Return the base64 text that has this digest, or None if no trace uses it."""


class Storage(Protocol):
    """Whoever calls `compact`, `compact_while_due`, `remap_step` or `erase` holds the upkeep lock."""

    @property
    def scores(self) -> ScoreTable: ...

    @property
    def reader(self) -> SpanReader: ...

    @property
    def media(self) -> MediaStore: ...

    def exists(self) -> bool: ...

    def append(self, rows: list[Row]) -> Backlog:
        """Gives the backlog, or an empty one where it was too soon to look again."""

    def backlog(self) -> Backlog: ...

    def compact(self, one_step: bool = False) -> int:
        """Settle the spans that are here now, or as many as fit in memory at once, and return their number."""

    def compact_while_due(self) -> None: ...

    def outdated(self) -> Outdated:
        """Measure the spans whose figures may change, since an earlier version of the dialects read them."""

    def can_remap(self) -> bool:
        """Whether it is this workspace that reads them again."""

    def remap_step(self) -> int:
        """Read, count and sum some outdated spans again. Return their number, which is 0 when none can be."""

    def erase(self, trace_ids: list[str], content_only: bool) -> None:
        """Remove traces or their content, with their media and every older copy."""

    def check_health(self) -> None:
        """Raise UnavailableError if spans cannot be stored or read. The message is for anyone to see."""

    def free_memory(self) -> None:
        """Let go of what was kept for the next question."""


def storage_of(workspace: Workspace) -> Storage:
    return _open(workspace, store_url())


def open_clickhouse(workspace: Workspace, url: str) -> ClickHouseStorage:
    try:
        from ..clickhouse.storage import ClickHouseStorage
    except ModuleNotFoundError as error:
        raise CheckreinError(missing_extra(f"The store in {STORE_VARIABLE}", "clickhouse")) from error
    return ClickHouseStorage(workspace, url)


@functools.lru_cache(maxsize=8)
def _open(workspace: Workspace, url: str) -> Storage:
    if url:
        return open_clickhouse(workspace, url)
    return FileStorage(workspace, before_read=BackgroundMaintenance(workspace).start_if_unchecked)
