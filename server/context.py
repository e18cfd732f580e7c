"""The state that all of a server's routes share, and the checks that every HTTP request passes."""

from collections.abc import Awaitable, Callable, Collection
from contextlib import AbstractAsyncContextManager, ExitStack
from dataclasses import dataclass, field

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from ..core.access import Caller, KeyScope, check_scopes
from ..core.projects import acting_as
from .access import Access
from .destination import Destination, WorkspaceDestination
from .errors import http_error_response
from .limits import RequestExecutor

Handler = Callable[[Request], Awaitable[Response]]
_CALLER = "checkrein.caller"  # in a request's ASGI scope: the caller, or the error that says why there is none


@dataclass
class ServerContext:
    """The state that all of a server's routes share.

    Attributes:
        is_closing: Set at shutdown. Event streams and long polls then end, so that they do not delay the exit.
    """

    access: Access
    executor: RequestExecutor
    destination: Destination = field(default_factory=WorkspaceDestination)
    is_closing: bool = False

    async def handle(self, handler: Handler, request: Request) -> Response:
        """Check where the request came from, call the handler, and turn any exception into an error response."""
        try:
            self.access.check_origin(request.headers)
            return await handler(request)
        except ClientDisconnect:
            return Response(status_code=400)
        except Exception as error:
            return http_error_response(request, error)

    def caller(self, request: Request) -> Caller:
        """Return the caller that `InCallersProject` identified for `request`, or raise the error that it caught."""
        found: Caller | Exception = request.scope[_CALLER]
        if isinstance(found, Exception):
            raise found
        return found

    def authorize(self, request: Request, scopes: Collection[KeyScope]) -> Caller:
        """Return the request's caller. Raise AccessError unless its API key has one of the permissions in `scopes`."""
        caller = self.caller(request)
        check_scopes(caller.scopes, scopes)
        return caller

    def read_body(self, request: Request) -> AbstractAsyncContextManager[bytes]:
        """Return an async context manager that yields the request's body.

        Until the block ends, the request counts toward the server's limits on pending requests and bytes.
        """
        return self.executor.read_body(request.stream(), int(request.headers.get("content-length", 0)))


class InCallersProject:
    """ASGI middleware that identifies each request's caller, and runs the request in that caller's project.

    No route therefore has to choose a project. The caller and the project stay set until the response has ended. The
    middleware refuses no request itself, because a few routes need no key. The other routes refuse an unidentified
    caller by calling `ServerContext.authorize` or `ServerContext.caller`.
    """

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with ExitStack() as stack:
            try:
                scope[_CALLER] = self._access.caller(Headers(scope=scope))
                stack.enter_context(acting_as(scope[_CALLER]))
            except Exception as error:
                scope[_CALLER] = error
            await self._app(scope, receive, send)
