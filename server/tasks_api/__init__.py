"""The REST API for hosted agents: /v1/agents, /v1/tasks and /v1/openapi.json.

To add a route, write a function in `routes.py`. FastAPI validates its parameters and adds it to the OpenAPI document.
A new top-level path also needs an entry in `TASKS_API_PATHS` in `server/routes.py`.

`request.py` checks each request's key and body, `watcher.py` serves long polls and event streams, and `app.py` builds
the application. The server imports this package at its first request, because FastAPI and the harness load slowly.
"""

from .app import TasksApi
from .request import MAX_BODY_BYTES
from .routes import MAX_WAIT_SECONDS

__all__ = ["MAX_BODY_BYTES", "MAX_WAIT_SECONDS", "TasksApi"]
