"""Which large segments may hold a trace, so that a look-up opens only those.

Each has a file with the first eight characters of its traces' ids, as sorted little-endian 64-bit numbers.
"""

import zlib
from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from .manifest import Segment

Marks = npt.NDArray[np.uint64]


def encode_ids(trace_ids: pa.Array) -> bytes:
    return _marks(trace_ids.to_pylist()).tobytes()


def may_hold(segments: Iterable[Segment], trace_ids: pa.Array) -> list[Segment]:
    marks = _marks(trace_ids.to_pylist())
    return _between(segments, marks, marks)


def may_hold_prefix(segments: Iterable[Segment], prefix: str) -> list[Segment]:
    return _between(segments, _marks([prefix]), _marks([prefix.ljust(8, "f")]))


def _between(segments: Iterable[Segment], lows: Marks, highs: Marks) -> list[Segment]:
    def has_any(segment: Segment) -> bool:
        marks = read_marks(segment)
        return marks is None or bool((marks.searchsorted(lows) < marks.searchsorted(highs, "right")).any())

    return list(filter(has_any, segments))


def read_marks(segment: Segment) -> Marks | None:
    """Return a segment's index, or None if it has none that passes its checksum."""
    if recorded := segment.checksums.get(segment.ids_path.name):
        with suppress(FileNotFoundError):
            if zlib.crc32(content := segment.ids_path.read_bytes()) == recorded.crc32:
                return np.frombuffer(content, "<u8")
    return None


def _marks(trace_ids: Iterable[str]) -> Marks:
    return np.unique(np.array([each.encode() for each in trace_ids], "S8").view(">u8")).astype("<u8")
