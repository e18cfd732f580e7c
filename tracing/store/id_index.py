"""Which large segments may hold a trace, so that a look-up opens only those.

Each has a file with the first eight characters of its traces' ids, as sorted little-endian 64-bit numbers.
"""

from collections.abc import Iterable

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from .inventory import Segment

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
        marks = np.frombuffer(segment.ids_path.read_bytes(), "<u8")
        return bool((marks.searchsorted(lows) < marks.searchsorted(highs, "right")).any())

    return [segment for segment in segments if not segment.has_sums or has_any(segment)]


def _marks(trace_ids: Iterable[str]) -> Marks:
    return np.unique(np.array([each.encode() for each in trace_ids], "S8").view(">u8")).astype("<u8")
