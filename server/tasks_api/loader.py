"""The way in to the API, which is loaded at its first request so that the server starts quickly."""

import functools
from collections.abc import Awaitable, Callable

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Router
from starlette.types import Receive, Scope, Send

from ..access import Access
from ..limits import RequestExecutor
from ..process import lazy_import

Handler = Callable[[Request], Awaitable[Response]]

PATHS = ("/v1/openapi.json", "/v1/agents", "/v1/tasks", "/v1/tasks/{rest:path}")


class LazyTasksApi:
    def __init__(self, access: Access, intake: RequestExecutor, guarded: Callable[[Handler], Handler]) -> None:
        self.access, self.intake, self.guarded = access, intake, guarded
        self.is_closing = False
        self._router: Router | None = None

    def close(self) -> None:
        """Streams end, so that they do not hold up the server's exit. Their readers come back."""
        self.is_closing = True

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._router is None:
            make = await self.intake.run(
                "agents", functools.partial(lazy_import, "checkrein.server.tasks_api.app:router")
            )
            self._router = self._router or make(self)
        await self._router({**scope, "path_params": {}}, receive, send)
