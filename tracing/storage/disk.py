"""Writing files so that they outlast a power cut, and saying why a write failed."""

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


def write_file(path: Path, content: pa.Buffer | bytes) -> Checksum:
    """Write a new file, force it to disk, and return its checksum. If that fails, none of it stays."""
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
    try:
        yield
    except OSError as error:
        fix = "Free some space, for example with `checkrein prune`." if is_disk_full(error) else "Check its disk."
        raise UnavailableError(f"Spans cannot be written to {workspace.home}: {error}. {fix}") from error


def is_disk_full(error: BaseException | None) -> bool:
    """Whether an error, or one that caused it, is for lack of space."""
    return error is not None and (
        getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
        or getattr(error, "sqlite_errorcode", None) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE)
        or is_disk_full(error.__cause__)
    )


def sync_folder(folder: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


# JOINED: Disk space that is held back, so that `prune` has room to work on a full disk.
# JOINED:
# JOINED: Deleting takes space first: SQLite logs each change, and a segment is written anew before the old one goes.


_MIB = 1 << 20
_MAX_FOR_CATALOG = 32 * _MIB
MIN_FREE_BYTES = 256 << 10  # with less, the catalog cannot count on a commit


def grow_reserve(workspace: Workspace) -> None:
    """Make the reserve as large as the catalog needs. Refuse to go on while `prune` is using the last of the disk."""
    if (wanted := _wanted(workspace, ())) > _size(_path(workspace)) and not _resize(workspace, wanted):
        raise UnavailableError(f"The disk of {workspace.home} is full, and `prune` is freeing space. Try again.")


def fit_reserve(workspace: Workspace, segments: Sequence[Segment]) -> None:
    """Make the reserve large enough to rewrite the catalog or any of these segments, and no larger."""
    _resize(workspace, _wanted(workspace, segments))


@contextmanager
def using_reserve(workspace: Workspace) -> Iterator[None]:
    """Free the reserve for the length of the block, if the disk is nearly full."""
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
    """Return False if the reserve is in use and the disk has no other room. It never takes the last free space."""
    try:
        with FileLock(workspace.home / "reserve.lock", timeout=0):
            if free_bytes(workspace) > 2 * (wanted - _size(_path(workspace))):
                _allocate(_path(workspace), wanted)
    except Timeout:
        return free_bytes(workspace) > 4 * wanted
    except OSError:  # the write that follows names the cause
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
