from .checksums import DamagedError, check_is_due
from .engine import MAX_SQL_SECONDS
from .file_storage import MIN_SEGMENT_SPANS, FileStorage
from .manifest import COMPACTION_THRESHOLD, Manifest, Segment, list_segments, read_manifest
from .reader import SpanReader
from .snapshot import CLOCK_SKEW_NS, Snapshot

__all__ = [
    "CLOCK_SKEW_NS",
    "COMPACTION_THRESHOLD",
    "MAX_SQL_SECONDS",
    "MIN_SEGMENT_SPANS",
    "DamagedError",
    "FileStorage",
    "Manifest",
    "Segment",
    "Snapshot",
    "SpanReader",
    "check_is_due",
    "list_segments",
    "read_manifest",
]
