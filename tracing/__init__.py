"""Spans in, and answers out: tasks and scores for any agent, the store, and the cost model."""

from .sdk.outbox import flush_all as _flush_all
from .sdk.provider import init
from .sdk.tasks import Task as task
from .sdk.tasks import score
from .traces.trace import Trace

__all__ = ["Trace", "flush", "init", "score", "task"]


def flush() -> bool:
    """Wait until every finished span and score is stored. False if some could not be. An exit does this by itself."""
    return _flush_all()
