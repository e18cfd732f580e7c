"""The server's HTTP routes.

These are plain Starlette routes, which start and respond faster than FastAPI's. The tasks API and the read API are a
FastAPI application in `rest_app.py`, which is imported at its first request.
"""

import functools
from collections.abc import Callable
from typing import TypeVar, get_args

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Match, Route
from starlette.types import ASGIApp, Receive, Scope, Send

from ..core.access import AGENT_SCOPES, check_scopes
from ..core.errors import AccessError
from ..core.jsontext import to_json
from ..core.wire import JSON
from ..tracing.ingest import Encoding
from . import scores_api
from .context import Handler, InCallersProject, ServerContext
from .destination import Destination
from .errors import PROTOBUF, UnsupportedError, media_type, message_response, not_found, wrong_method
from .limits import SMALL_BYTES, PoolName, check_json
from .metrics import CONTENT_TYPE, metrics_text, server_metrics_text
from .otlp import Signal, receive
from .process import lazy_import
from .prompts_api import serve_prompt
from .services import find_operation

T = TypeVar("T")

TASKS_API_PATHS = ("/v1/openapi.json", "/v1/agents", "/v1/tasks", "/v1/tasks/{rest:path}")
READ_API_PATHS = (  # for GET only, since plain routes serve POST for /v1/traces and /v1/scores
    *("/v1/traces", "/v1/scores", "/v1/cost", "/v1/runs", "/v1/comparisons", "/v1/rollouts", "/v1/problems"),
    *("/v1/traces/{id}", "/v1/runs/{name:path}", "/v1/rollouts/{id:path}"),
)
_ENCODINGS: dict[str, Encoding] = {PROTOBUF: "protobuf", JSON: "json"}


def create_app(context: ServerContext, *, ingest_only: bool = False) -> Starlette:
    """Return the server's ASGI application."""
    handlers, partial = _RouteHandlers(context, ingest_only), functools.partial
    table: list[tuple[str, str, Handler]] = [
        *((f"/v1/{signal}", "POST", partial(handlers.otlp, signal)) for signal in get_args(Signal)),
        ("/v1/scores", "POST", partial(handlers.json, scores_api.store_scores)),
        ("/v1/prompts", "POST", partial(handlers.json, serve_prompt)),
        ("/api/public/otel/v1/traces", "POST", partial(handlers.otlp, "traces")),
        ("/api/public/scores", "POST", partial(handlers.json, scores_api.store_langfuse_scores)),
        ("/api/public/ingestion", "POST", partial(handlers.json, scores_api.store_langfuse_events)),
        ("/api/public/projects", "GET", partial(handlers.json, scores_api.list_langfuse_projects)),
        ("/api/{service}/{operation}", "POST", handlers.operation),
        ("/metrics", "GET", handlers.metrics),
        ("/healthz", "GET", handlers.health),
    ]
    routes = [Route(path, partial(context.handle, handler), methods=[method]) for path, method, handler in table]
    if not ingest_only:
        rest_api = _LazyRestApi(context)
        routes += [Route(path, rest_api) for path in TASKS_API_PATHS]
        routes += [Route(path, rest_api, methods=["GET"]) for path in READ_API_PATHS]
    middleware = [Middleware(InCallersProject, access=context.access)]
    return Starlette(routes=routes, middleware=middleware, exception_handlers={404: not_found, 405: _wrong_method})


class _RouteHandlers:
    def __init__(self, context: ServerContext, ingest_only: bool) -> None:
        self._context, self._executor, self._destination = context, context.executor, context.destination
        self._metrics_text = server_metrics_text if ingest_only else metrics_text

    async def otlp(self, signal: Signal, request: Request) -> Response:
        self._context.authorize(request, ["ingest"])
        if not (encoding := _ENCODINGS.get(media_type(request))):
            raise UnsupportedError(f"The Content-Type {media_type(request)!r} is not read. Use {PROTOBUF} or {JSON}.")
        process = functools.partial(receive, self._destination, signal, encoding=encoding)
        reply = await self._process_body(request, "batches", process)
        return message_response(request, reply)

    async def json(self, respond: Callable[[Destination, bytes], tuple[object, int]], request: Request) -> Response:
        """Serve a JSON route that needs an API key with the `ingest` scope.

        `respond` takes the destination and the request's body, and returns `(value to send as JSON, HTTP status)`.
        """
        self._context.authorize(request, ["ingest"])
        document, status = await self._process_body(request, "agents", functools.partial(respond, self._destination))
        return Response(to_json(document), status, media_type=JSON)

    async def operation(self, request: Request) -> Response:
        """Serve a call from a `RemoteBackend`."""
        caller, name = self._context.caller(request), request.path_params["operation"]
        service, operation = find_operation(request.path_params["service"], name)
        if service.needs_server_wide_key and not caller.server_wide:
            raise AccessError(
                "This needs a server-wide key. On the server's host, run the command without CHECKREIN_URL, or make "
                "such a key there with `checkrein keys create NAME --server-wide`."
            )
        check_scopes(caller.scopes, operation.scopes, operation.also)

        def call(body: bytes) -> tuple[bytes, str]:
            check_json(body)
            method = getattr(self._destination.open(service), name)
            return operation.encode_result(method(**operation.decode_arguments(body)))

        pool: PoolName = "agents" if AGENT_SCOPES & operation.scopes else "reports"
        content, content_type = await self._process_body(request, pool, call)
        return Response(content, media_type=content_type)

    async def metrics(self, request: Request) -> Response:
        self._context.authorize(request, ["read"])
        text = await self._executor.run("reports", functools.partial(self._metrics_text, request))
        return Response(text, media_type=CONTENT_TYPE)

    async def health(self, request: Request) -> Response:
        await self._executor.run("agents", self._destination.check_health)
        return Response(b'{"status":"ok"}', media_type=JSON)

    async def _process_body(self, request: Request, pool: PoolName, process: Callable[[bytes], T]) -> T:
        """Read and decompress the body, and call `process` with it on a worker thread."""
        compression = request.headers.get("content-encoding", "").strip().lower()
        async with self._context.read_body(request) as body:
            if pool == "agents" and (compression or len(body) > SMALL_BYTES):  # it would delay other agents' calls
                pool = "batches"
            return await self._executor.run(pool, lambda: process(self._executor.decompress(body, compression)))


class _LazyRestApi:
    """An ASGI application that imports the REST routes at their first request, so that the server starts quickly."""

    def __init__(self, context: ServerContext) -> None:
        self._context = context
        self._app: ASGIApp | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._app is None:
            load = functools.partial(lazy_import, "checkrein.server.rest_app:RestApi")
            app_class = await self._context.executor.run("agents", load)
            self._app = self._app or app_class(self._context)
        await self._app(scope, receive, send)


async def _wrong_method(request: Request, error: Exception) -> Response:
    """Respond with a 405 error that lists every HTTP method that the request's path accepts.

    Several routes can share a path, and Starlette by itself would list only the first route's methods.
    """
    matching = [route for route in request.app.routes if route.matches(request.scope)[0] is Match.PARTIAL]
    return wrong_method(request, {method for route in matching for method in route.methods})
