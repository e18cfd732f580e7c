"""What happens to a request before its route's function runs: the checks of its origin, key, size and body."""

import functools
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack
from typing import Any, TypeVar, cast

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import BaseModel, ValidationError

from ...core.access import Caller, KeyScope, called_by
from ...core.backend import use
from ...core.errors import CheckreinError, TooLargeError, format_error_details
from ...core.wire import JSON
from ...harness.workers.queue import TaskQueue
from ...harness.workers.records import Task
from ..context import ServerContext
from .watcher import TaskWatcher

T = TypeVar("T")

MAX_BODY_BYTES = 8 << 20
SECURITY_SCHEME = "key"


def needs_scope(*scopes: KeyScope) -> dict[str, Any]:
    """Return the `openapi_extra` argument that declares which API keys may call an HTTP route.

    The key must have one of the permissions in `scopes`. `CheckedRoute` enforces this.
    """
    return {"security": [{SECURITY_SCHEME: [scope]} for scope in scopes]}


class CheckedRequest(Request):
    """A request whose API key and body have been checked. A route uses its `run` method to reach the task queue."""

    def __init__(self, request: Request, scopes: list[KeyScope]) -> None:
        """Raise AccessError unless the request's key has one of `scopes`."""
        # The body is read as JSON whatever its declared type, so that a plain `curl -d` works.
        headers = [(b"content-type", JSON.encode()), *request.scope["headers"]]
        super().__init__({**request.scope, "headers": headers})
        self.context: ServerContext = request.app.state.context
        self.watcher: TaskWatcher = request.app.state.watcher
        self.pending = AsyncExitStack()  # until it closes, the request counts toward the server's limits
        self.parsed_body: BaseModel | None = None
        self._scopes = scopes
        self._caller = self.check_key()

    async def body(self) -> bytes:
        """Return the placeholder `{}` instead of the real body, which has already been read and parsed.

        The placeholder must not be empty. Otherwise FastAPI would not call `json()`, which returns the parsed body.
        """
        return b"{}"

    async def json(self) -> BaseModel | None:
        return self.parsed_body

    def check_key(self) -> Caller:
        return self.context.authorize(self, self._scopes)

    async def run(self, work: Callable[[TaskQueue], T]) -> T:
        """Call `work` with the task queue on a worker thread, and return the result.

        During the call, `current_caller` returns whoever sent this request.

        Raises:
            NotFoundError: If the URL's path has an id that is not the whole id of a hosted task.
        """

        def call() -> T:
            queue = use(TaskQueue)
            if "id" in self.path_params:  # other operations would accept a prefix, or a task that is not hosted
                queue.task(self.path_params["id"])
            with called_by(self._caller):
                return work(queue)

        async with self.pending:  # a long poll or a stream that follows must not count as a pending request
            return await self.context.executor.run("agents", call)

    async def wait(self, task: Task, seconds: float) -> Task:
        """Wait at most `seconds` for the task to end or be suspended. Return the task in its latest state."""
        if seconds:
            task = await self.watcher.wait_until_inactive(task.id, seconds)
            self.check_key()  # the key may have been revoked meanwhile
        return task


class CheckedRoute(APIRoute):
    """A route that applies the server's access checks, limits and error format.

    FastAPI by itself would read a whole body before it looks at the key, and parse it on the event loop with a parser
    that accepts lone surrogates.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        call_function = super().get_route_handler()
        scopes = [choice[SECURITY_SCHEME][0] for choice in (self.openapi_extra or {}).get("security", ())]

        async def check_and_call(request: Request) -> Response:
            checked = CheckedRequest(request, scopes)  # a route that names no scope admits only an admin
            async with checked.pending:
                body = await checked.pending.enter_async_context(checked.context.read_body(request))
                if len(body) > MAX_BODY_BYTES:
                    raise TooLargeError(
                        f"The body is past the limit of {MAX_BODY_BYTES >> 20} MiB. Send a smaller input."
                    )
                if self.body_field:
                    parse = functools.partial(_parse_body, self.body_field.field_info.annotation, body)
                    checked.parsed_body = await checked.context.executor.run("agents", parse)
                try:
                    return await call_function(checked)
                except RequestValidationError as error:
                    source = error.errors()[0]["loc"][0]  # "query" or "header"
                    details = [each | {"loc": each["loc"][1:]} for each in error.errors() if each["loc"][0] == source]
                    raise _invalid_request(details) from error

        async def handle(request: Request) -> Response:
            context: ServerContext = request.app.state.context
            return await context.handle(check_and_call, request)

        return handle


def _parse_body(model: Any, body: bytes) -> BaseModel:
    try:
        return cast(BaseModel, model.model_validate_json(body or b"{}"))
    except ValidationError as error:
        raise _invalid_request(error.errors(include_url=False)) from error


def _invalid_request(details: list[Any]) -> CheckreinError:
    return CheckreinError(f"{format_error_details(details)[:1000]}. /v1/openapi.json describes this route.")
