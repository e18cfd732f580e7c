"""What the FastAPI routes share: the checks of a request's origin, key, size and body, and the form of a response."""

import functools
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack
from typing import Any, TypeVar, cast

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import BaseModel, Field, ValidationError

from ..core.access import KeyScope
from ..core.errors import CheckreinError, TooLargeError, format_error_details
from ..core.jsontext import to_json
from ..core.wire import JSON
from .context import ServerContext
from .limits import PoolName

T = TypeVar("T")
Responses = dict[int | str, dict[str, Any]]

MAX_BODY_BYTES = 8 << 20
SECURITY_SCHEME = "key"


class Error(BaseModel):
    code: int = Field(description="A google.rpc.Code.")
    message: str


KEY_ERRORS: Responses = {
    401: {"model": Error, "description": "The request has no valid key."},
    403: {"model": Error, "description": "The key lacks this route's scope, or a page of another origin sent this."},
}


def json_response(model: BaseModel, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    """Return a JSON response. `to_json` accepts any value that an agent returns, which FastAPI's encoder does not."""
    return Response(to_json(model.model_dump()) + "\n", status, headers, JSON)


def needs_scope(*scopes: KeyScope) -> dict[str, Any]:
    """Return the `openapi_extra` argument that declares which API keys may call an HTTP route.

    The key must have one of the permissions in `scopes`. `CheckedRoute` enforces this.
    """
    return {"security": [{SECURITY_SCHEME: [scope]} for scope in scopes]}


class CheckedRequest(Request):
    """A request whose API key and body have been checked. A route uses its `call` method to reach stored data."""

    def __init__(self, request: Request, scopes: list[KeyScope]) -> None:
        """Raise AccessError unless the request's key has one of `scopes`."""
        # The body is read as JSON whatever its declared type, so that a plain `curl -d` works.
        headers = [(b"content-type", JSON.encode()), *request.scope["headers"]]
        super().__init__({**request.scope, "headers": headers})
        self.context: ServerContext = request.app.state.context
        self.pending = AsyncExitStack()  # until it closes, the request counts toward the server's limits
        self.parsed_body: BaseModel | None = None
        self.context.authorize(self, scopes)

    async def body(self) -> bytes:
        """Return the placeholder `{}` instead of the real body, which has already been read and parsed.

        The placeholder must not be empty. Otherwise FastAPI would not call `json()`, which returns the parsed body.
        """
        return b"{}"

    async def json(self) -> BaseModel | None:
        return self.parsed_body

    async def call(self, work: Callable[[], T], pool: PoolName) -> T:
        """Call `work` on a thread of `pool`, on behalf of whoever sent this request, and return the result."""
        async with self.pending:  # a long poll or a stream that follows must not count as a pending request
            return await self.context.executor.run(pool, work)


class CheckedRoute(APIRoute):
    """A route that applies the server's access checks, limits and error format.

    FastAPI by itself would read a whole body before it looks at the key, and parse it on the event loop with a parser
    that accepts lone surrogates.
    """

    request_class = CheckedRequest

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        call_function = super().get_route_handler()
        scopes = [choice[SECURITY_SCHEME][0] for choice in (self.openapi_extra or {}).get("security", ())]

        async def check_and_call(request: Request) -> Response:
            checked = self.request_class(request, scopes)  # a route that names no scope admits only an admin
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
