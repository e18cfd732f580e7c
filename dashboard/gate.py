"""The HTTP middleware in front of Streamlit.

`StripPublicPath` lets a reverse proxy serve the dashboard under a path such as /checkrein/. `RequireSignIn` checks
access for plain HTTP requests, such as downloads.
"""

from contextlib import suppress

from starlette.concurrency import run_in_threadpool
from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send
from streamlit.web.server.starlette.starlette_websocket import is_host_allowed

from ..core.errors import AccessError, CheckreinError
from .access import as_visitor, requires_sign_in
from .downloads import projects_of
from .sessions import cookie_name
from .sign_in_routes import ROUTES

# The paths that a browser needs to sign in. None of them serves users' data.
_PUBLIC = {"/", "/favicon.png", "/_stcore/health", "/_stcore/host-config", *(route.path for route in ROUTES)}
_PUBLIC_FOLDER = "/static/"
_DOWNLOAD_FOLDER = "/media/"
_RECODING_HEADERS = (b"range", b"accept-encoding")  # these ask for a partial or compressed file


class StripPublicPath:
    """Middleware that lets a reverse proxy serve the dashboard under a path, such as /checkrein/.

    `path` is the path part of `--dashboard-url`. If a request's path still starts with `path`, that prefix is removed.
    Every URL in the pages is relative, so nothing has to add the prefix again.
    """

    def __init__(self, app: ASGIApp, path: str) -> None:
        self._app, self._path = app, path.rstrip("/")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path, app = scope.get("path", ""), self._app
        if self._path and path.startswith(f"{self._path}/"):
            scope = {**scope, "path": path.removeprefix(self._path)}
        elif self._path and path == self._path and scope["type"] == "http":
            query = scope["query_string"].decode("latin-1")
            app = RedirectResponse(f"{path}/?{query}" if query else f"{path}/")
        await app(scope, receive, send)


class RequireSignIn(BaseHTTPMiddleware):
    """Middleware that refuses HTTP requests from visitors who have no read access.

    The paths that a browser needs in order to sign in stay open to everyone. The content of pages travels over a
    WebSocket, so it is checked by `access.admit` and not here.
    """

    async def dispatch(self, request: Request, call_next: RequestResponseEndpoint) -> Response:
        path, token = request.scope["path"], request.cookies.get(cookie_name(), "")
        if path in _PUBLIC or path.startswith(_PUBLIC_FOLDER):
            return await call_next(request)
        if not is_host_allowed(request.headers.get("Host")):
            return PlainTextResponse("This dashboard answers only to localhost and its own address.", 403)
        try:
            await run_in_threadpool(_check_reader, token)
            if path.startswith(_DOWNLOAD_FOLDER) and requires_sign_in():
                response = await _download(request, call_next, token)
            else:
                response = await call_next(request)
        except CheckreinError as error:
            return PlainTextResponse(str(error), 403 if isinstance(error, AccessError) else 503)
        response.headers["Cache-Control"] = "no-store"  # so that no proxy serves a cached copy to others
        return response


async def _download(request: Request, call_next: RequestResponseEndpoint, token: str) -> Response:
    """Serve a file that a download button offered, if the visitor may read a project whose page offered it.

    Otherwise, raise AccessError. `token` identifies the visitor's session. The file is recognized by the digest of its
    content, so it is always sent whole and uncompressed.
    """
    request.scope["headers"] = [header for header in request.scope["headers"] if header[0] not in _RECODING_HEADERS]
    response = await call_next(request)
    if response.status_code != 200:
        return response
    content = b"".join([chunk async for chunk in response.body_iterator])  # type: ignore[attr-defined]
    for project in projects_of(content):
        with suppress(AccessError):
            await run_in_threadpool(_check_reader, token, project)
            return Response(content, headers=response.headers)
    raise AccessError("This file does not belong to your project.")


def _check_reader(token: str, project: str = "") -> None:
    with as_visitor(f"{token}:{project}"):
        pass
