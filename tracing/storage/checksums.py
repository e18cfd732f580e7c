"""Verifying a segment's files against the sizes and checksums in the catalog."""

import functools
import time
import zlib
from pathlib import Path

from ...core.errors import UnavailableError
from .manifest import Checksum, Segment

_BLOCK_BYTES = 1 << 20

CHECK_PAUSE_SECONDS = 7 * 86_400


class DamagedError(UnavailableError):
    """A stored file is missing, or has changed since it was written."""

    def __init__(self, path: Path, fault: str) -> None:
        super().__init__(f"{path} is damaged: {fault}. `checkrein doctor` says what it held, and what you can do.")


def checksum_of(path: Path) -> Checksum:
    status, crc = path.stat(), 0
    with path.open("rb") as file:
        while block := file.read(_BLOCK_BYTES):
            crc = zlib.crc32(block, crc)
    return Checksum(status.st_size, crc, status.st_mtime_ns)


def require_intact(segment: Segment, *, thorough: bool = False) -> None:
    """Raise DamagedError if the segment's Parquet file fails verification."""
    if fault := find_fault(segment, segment.path, thorough=thorough):
        raise DamagedError(segment.path, fault)


def is_usable(segment: Segment, derived: Path) -> bool:
    """Return whether `derived`, a segment's file of precomputed sums or its trace id index, is intact.

    If it is not, readers use the segment's own Parquet file instead.
    """
    return derived.name in segment.checksums and not find_fault(segment, derived)


def is_untouched(segment: Segment, path: Path) -> bool:
    """Return whether a file has the same size and modification time as when it was last verified."""
    try:
        status, recorded = path.stat(), segment.checksums[path.name]
    except (FileNotFoundError, KeyError):
        return False
    return (status.st_size, status.st_mtime_ns) == (recorded.bytes, recorded.modified_ns)


def find_fault(segment: Segment, path: Path, *, thorough: bool = False) -> str | None:
    """Return a description of what is wrong with one of a segment's files, or None if it is intact.

    With `thorough`, the whole file is always read. Otherwise the result is cached until the file changes.

    Without `thorough`, a large segment's Parquet file is also trusted unread if its size and modification time are
    unchanged. Reports need few of its columns, so reading all of it would slow them.
    """
    is_quick = not thorough and path == segment.path and segment.has_sums and not segment.damaged
    if is_quick and is_untouched(segment, path):
        return None
    try:
        status, recorded = path.stat(), segment.checksums.get(path.name)
        if recorded and status.st_size != recorded.bytes:
            return f"it has {status.st_size:,} bytes, and {recorded.bytes:,} were written"
        check = _fault_in_content.__wrapped__ if thorough else _fault_in_content
        state = (status.st_ino, status.st_size, status.st_ctime_ns, segment.damaged)
        return check(path, recorded and recorded.crc32, segment.spans, is_quick, state)
    except FileNotFoundError:
        return "it is missing"


@functools.lru_cache(maxsize=16_384)
def _fault_in_content(path: Path, crc32: int | None, spans: int, only_footer: bool, _state: object) -> str | None:
    """Return a description of what is wrong with the content of the file at `path`, or None if it is intact.

    The content is normally compared with the checksum `crc32`. A segment written in format 1 has no checksum until
    maintenance records one. Until then, the file must only be readable as Parquet, and have `spans` rows.

    `_state` is unused, except as part of the cache key.
    """
    if crc32 is not None:
        return None if checksum_of(path).crc32 == crc32 else "its checksum is wrong"
    import pyarrow as pa
    import pyarrow.parquet as pq

    with path.open("rb") as source:
        try:
            file = pq.ParquetFile(source)
            for group in range(0 if only_footer else file.num_row_groups):
                file.read_row_group(group, use_threads=False).validate(full=True)
        except (pa.ArrowException, OSError, ValueError):
            return "it cannot be read as Parquet"
    found = file.metadata.num_rows
    return None if found == spans else f"it has {found:,} spans, and {spans:,} were written"


def check_is_due(segment: Segment) -> bool:
    """Return whether maintenance should verify a segment's files now.

    A segment is verified weekly. It is due at once if one of its files has changed or has no checksum, unless the
    segment is already marked as damaged.
    """
    is_overdue = time.time_ns() - segment.checked_ns > CHECK_PAUSE_SECONDS * 10**9
    return is_overdue or not (segment.damaged or all(is_untouched(segment, path) for path in segment.files))
