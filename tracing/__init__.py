"""Spans in, and answers out: tasks and scores for any agent, the store, and the cost model."""

from .outbox import flush_all as _flush_all
from .sdk import init
from .tasks import Task as task
from .tasks import score
from .trace import Trace

__all__ = ["Trace", "flush", "init", "score", "task"]


def flush() -> bool:
    """Wait until every finished span and score is stored. False if some could not be. An exit does this by itself."""
    return _flush_all()
