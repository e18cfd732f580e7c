"""The index of a large segment's trace ids, which lets a look-up skip the segments that cannot hold a trace.

The index file has the first eight characters of each id, as sorted little-endian 64-bit numbers.
"""

import zlib
from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from .manifest import Segment

Prefixes = npt.NDArray[np.uint64]


def encode_ids(trace_ids: pa.Array) -> bytes:
    """Return the content of the index file for these ids."""
    return _prefixes(trace_ids.to_pylist()).tobytes()


def may_hold(segments: Iterable[Segment], trace_ids: pa.Array) -> list[Segment]:
    """Return the segments that may hold one of these traces, including all that have no index."""
    prefixes = _prefixes(trace_ids.to_pylist())
    return _between(segments, prefixes, prefixes)


def may_hold_prefix(segments: Iterable[Segment], prefix: str) -> list[Segment]:
    """Return the segments that may hold a trace whose id starts with `prefix`."""
    return _between(segments, _prefixes([prefix]), _prefixes([prefix.ljust(8, "f")]))


def _between(segments: Iterable[Segment], lows: Prefixes, highs: Prefixes) -> list[Segment]:
    def has_any(segment: Segment) -> bool:
        prefixes = read_index(segment)
        return prefixes is None or bool((prefixes.searchsorted(lows) < prefixes.searchsorted(highs, "right")).any())

    return list(filter(has_any, segments))


def read_index(segment: Segment) -> Prefixes | None:
    """Return the sorted trace id prefixes from a segment's index file.

    Return None if the segment has no index, or if the file is missing or fails its checksum.
    """
    if recorded := segment.checksums.get(segment.ids_path.name):
        with suppress(FileNotFoundError):
            if zlib.crc32(content := segment.ids_path.read_bytes()) == recorded.crc32:
                return np.frombuffer(content, "<u8")
    return None


def _prefixes(trace_ids: Iterable[str]) -> Prefixes:
    return np.unique(np.array([each.encode() for each in trace_ids], "S8").view(">u8")).astype("<u8")
