"""The REST API for hosted agents: /v1/agents and /v1/tasks.

`routes.py` has the routes, `request.py` connects them to the task queue, and `watcher.py` serves long polls and event
streams.
"""

from ..rest_routes import MAX_BODY_BYTES
from .routes import MAX_WAIT_SECONDS, router
from .watcher import TaskWatcher

__all__ = ["MAX_BODY_BYTES", "MAX_WAIT_SECONDS", "TaskWatcher", "router"]
