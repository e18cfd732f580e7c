"""Tracing for any agent: record tasks and scores, store their spans, and report what they cost.

A span is recorded by `sdk`, or arrives over OTLP or in a file. `ingest` redacts it (`privacy`) and maps it to a row
(`dialects`, `rows.py`). `store` writes the row to `storage` or `clickhouse`. `traces` assembles rows into a `Trace`,
`cost` prices its calls, and `queries` and `export` report on many traces.
"""

from .sdk.outbox import flush_all as _flush_all
from .sdk.provider import init
from .sdk.retrieval import TracedRetrieval as retrieval
from .sdk.tasks import TracedTask as task
from .sdk.tasks import score
from .traces.trace import Trace

__all__ = ["Trace", "flush", "init", "retrieval", "score", "task"]


def flush() -> bool:
    """Wait until every finished span and score is stored. This also happens automatically when the process exits.

    Returns:
        False if something was dropped since the last flush, or is still queued because the store is unreachable.
    """
    return _flush_all()
