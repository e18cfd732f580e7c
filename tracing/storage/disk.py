"""Durable file writes, errors for failed writes, and the disk reserve.

The reserve is a file that holds back disk space, so that `prune` can work on a full disk. Deleting needs space first:
SQLite logs each change, and a segment's replacement is written before the old file is removed.
"""

from __future__ import annotations

import errno
import os
import shutil
import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout

from ...core.errors import UnavailableError
from ...core.workspace import Workspace
from .manifest import Checksum, Segment

if TYPE_CHECKING:
    import pyarrow as pa

_MIB = 1 << 20
_MAX_FOR_CATALOG = 32 * _MIB
MIN_FREE_BYTES = 256 << 10  # with less, a commit to the catalog may fail


def write_file(path: Path, content: pa.Buffer | bytes) -> Checksum:
    """Write and fsync a new file, and return its checksum. If the write fails, the file is removed."""
    file = path.open("xb")
    try:
        with file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
            return Checksum(len(content), zlib.crc32(content), os.fstat(file.fileno()).st_mtime_ns)
    except OSError:
        path.unlink(missing_ok=True)
        raise


@contextmanager
def explaining_os_errors(workspace: Workspace) -> Iterator[None]:
    """Convert an OSError in the block to an UnavailableError that says what to do."""
    try:
        yield
    except OSError as error:
        fix = "Free some space, for example with `checkrein prune`." if is_disk_full(error) else "Check its disk."
        raise UnavailableError(f"Spans cannot be written to {workspace.home}: {error}. {fix}") from error


def is_disk_full(error: BaseException | None) -> bool:
    """Return whether an error, or any error that caused it, is due to a lack of disk space."""
    return error is not None and (
        getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
        or getattr(error, "sqlite_errorcode", None) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE)
        or is_disk_full(error.__cause__)
    )


def sync_folder(folder: Path) -> None:
    """Fsync a folder, so that its new entries survive a power cut."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def grow_reserve(workspace: Workspace) -> None:
    """Grow the reserve file, which holds back disk space for `prune`, to the size needed to rewrite the catalog.

    Raises:
        UnavailableError: `prune` is using the reserve, and the disk has no other space.
    """
    if (wanted := _wanted(workspace, ())) > _size(_path(workspace)) and not _resize(workspace, wanted):
        raise UnavailableError(f"The disk of {workspace.home} is full, and `prune` is freeing space. Try again.")


def fit_reserve(workspace: Workspace, segments: Sequence[Segment]) -> None:
    """Resize the file that reserves disk space for `prune`.

    The new size is just enough to rewrite the catalog or the largest of `segments`.
    """
    _resize(workspace, _wanted(workspace, segments))


@contextmanager
def using_reserve(workspace: Workspace) -> Iterator[None]:
    """Make the reserved disk space available inside the `with` block, if the disk is nearly full.

    The file that holds back the space is deleted before the block, and created again after it.
    """
    size = _size(_path(workspace))
    if not size or free_bytes(workspace) > 2 * size:
        yield
        return
    with FileLock(workspace.home / "reserve.lock"):
        _path(workspace).unlink(missing_ok=True)
        try:
            yield
        finally:
            _allocate(_path(workspace), min(size, free_bytes(workspace) - MIN_FREE_BYTES))


def free_bytes(workspace: Workspace) -> int:
    return shutil.disk_usage(workspace.home).free


def _wanted(workspace: Workspace, segments: Sequence[Segment]) -> int:
    sizes = (sum(checksum.bytes for checksum in segment.checksums.values()) for segment in segments)
    catalog = sum(_size(workspace.catalog.path.with_suffix(suffix)) for suffix in (".sqlite", ".sqlite-wal"))
    largest = max([min(catalog, _MAX_FOR_CATALOG), *sizes])
    return (round(largest / _MIB) + 1) * _MIB


def _resize(workspace: Workspace, wanted: int) -> bool:
    """Resize the reserve file to `wanted` bytes, unless that would use up the disk's free space.

    Return False only if `prune` is using the reserved space and the disk is otherwise nearly full.
    """
    try:
        with FileLock(workspace.home / "reserve.lock", timeout=0):
            if free_bytes(workspace) > 2 * (wanted - _size(_path(workspace))):
                _allocate(_path(workspace), wanted)
    except Timeout:
        return free_bytes(workspace) > 4 * wanted
    except OSError:  # the write that follows reports the cause
        pass
    return True


def _allocate(path: Path, size: int) -> None:
    with suppress(OSError), path.open("ab") as file:
        if size <= file.tell():
            file.truncate(size)
        elif hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), 0, size)
        else:
            file.write(bytes(size - file.tell()))


def _path(workspace: Workspace) -> Path:
    return workspace.home / "reserve"


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:
        return 0
