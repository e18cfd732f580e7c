"""The state that all of a server's routes share, and the checks that every HTTP request passes."""

from collections.abc import Awaitable, Callable, Collection
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from ..core.access import Caller, KeyScope, check_scopes
from .access import Access
from .destination import Destination, WorkspaceDestination
from .errors import http_error_response
from .limits import RequestExecutor

Handler = Callable[[Request], Awaitable[Response]]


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

    def authorize(self, request: Request, scopes: Collection[KeyScope]) -> Caller:
        """Return the request's caller. Raise AccessError unless its API key has one of the permissions in `scopes`."""
        caller = self.access.caller(request.headers)
        check_scopes(caller.scopes, scopes)
        return caller

    def read_body(self, request: Request) -> AbstractAsyncContextManager[bytes]:
        """Return an async context manager that yields the request's body.

        Until the block ends, the request counts toward the server's limits on pending requests and bytes.
        """
        return self.executor.read_body(request.stream(), int(request.headers.get("content-length", 0)))
