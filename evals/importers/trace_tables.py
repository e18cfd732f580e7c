"""Traces that were exported as CSV or Parquet: Phoenix's DataFrame, and Langfuse's blob storage."""

import re
from pathlib import Path

from ...tracing.files import TraceFile, read_trace_rows
from ..tables import parse_table

_TRACE_COLUMNS = ("context.span_id", "project_id", "projectId", "parentObservationId", "dataType", "bookmarked")
_A_KEY = re.compile("|".join(map(re.escape, _TRACE_COLUMNS)).encode())
_JSON_START = re.compile(rb"(\xef\xbb\xbf)?\s*[\[{]")
_HEADER_BYTES = 64 << 10


def read_trace_table(content: bytes, path: Path) -> TraceFile | None:
    """None if the content is no table of spans or scores."""
    end = len(content) if content.startswith(b"PAR1") else _HEADER_BYTES  # Parquet names its columns last
    if _JSON_START.match(content) or not _A_KEY.search(content, 0, end):
        return None
    return read_trace_rows(((row.place, row.cells) for row in parse_table(content, path, _TRACE_COLUMNS).rows), path)
