"""The HTTP routes."""

import functools
from collections.abc import Awaitable, Callable, Collection
from typing import TypeVar, get_args

from google.protobuf import json_format
from google.protobuf.message import Message
from google.rpc import code_pb2, status_pb2
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from ..core.access import AGENT_SCOPES, KeyScope, called_by, check_scopes
from ..core.backend import use
from ..core.errors import NotFoundError
from ..core.keys import Keys
from ..core.wire import ERROR_HEADER, JSON, error_names
from ..tracing.ingest.pipeline import Encoding
from ..tracing.store import Store
from . import scores_api
from .access import Access
from .errors import RETRY_SECONDS, UnsupportedError, WrongMethodError, refuse
from .limits import SMALL_BYTES, Lane, RequestExecutor, check_json
from .metrics import CONTENT_TYPE, Metrics, own_metrics
from .otlp import Signal, receive
from .prompts_api import serve_prompt
from .scores_api import store_scores
from .services import find_operation
from .tasks_api.loader import PATHS, LazyTasksApi

T = TypeVar("T")
Handler = Callable[[Request], Awaitable[Response]]

PROTOBUF = "application/x-protobuf"
_ENCODINGS: dict[str, Encoding] = {PROTOBUF: "protobuf", JSON: "json"}
_EXTRA_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": str(RETRY_SECONDS)}}


class Routes:
    def __init__(self, access: Access, intake: RequestExecutor, *, ingest_only: bool = False) -> None:
        self._access, self._intake = access, intake
        self.hosting = None if ingest_only else LazyTasksApi(access, intake, self._guarded)
        self._metrics_text = own_metrics if ingest_only else Metrics().text

    def application(self) -> Starlette:
        exports = [(f"/v1/{signal}", "POST", functools.partial(self._export, signal)) for signal in get_args(Signal)]
        table: list[tuple[str, str, Handler]] = [
            *exports,
            ("/v1/scores", "POST", functools.partial(self._plain, store_scores)),
            ("/v1/prompts", "POST", functools.partial(self._plain, serve_prompt)),
            ("/api/public/otel/v1/traces", "POST", functools.partial(self._export, "traces")),
            ("/api/public/scores", "POST", functools.partial(self._langfuse, scores_api.store_langfuse_scores)),
            ("/api/public/ingestion", "POST", functools.partial(self._langfuse, scores_api.store_langfuse_events)),
            ("/api/public/projects", "GET", functools.partial(self._langfuse, scores_api.list_projects)),
            ("/api/{service}/{operation}", "POST", self._operation),
            ("/metrics", "GET", self._scrape),
            ("/healthz", "GET", self._health),
        ]
        routes = [Route(path, self._guarded(handler), methods=[method]) for path, method, handler in table]
        routes += [Route(path, self.hosting) for path in PATHS if self.hosting]
        return Starlette(routes=routes, exception_handlers={404: _no_route, 405: _wrong_method})

    def _guarded(self, handler: Handler) -> Handler:
        async def guarded(request: Request) -> Response:
            try:
                self._access.check_site(request.headers)
                return await handler(request)
            except ClientDisconnect:
                return Response(status_code=400)
            except Exception as error:
                return _refusal(request, error)

        return guarded

    async def _export(self, signal: Signal, request: Request) -> Response:
        check_scopes(self._scopes(request), ["ingest"])
        if not (encoding := _ENCODINGS.get(_media_type(request))):
            raise UnsupportedError(f"The Content-Type {_media_type(request)!r} is not read. Use {PROTOBUF} or {JSON}.")
        return _message(request, await self._work(request, "batches", lambda body: receive(signal, body, encoding)))

    async def _plain(self, answer: Callable[[bytes], bytes], request: Request) -> Response:
        check_scopes(self._scopes(request), ["ingest"])
        return Response(await self._work(request, "agents", answer), media_type=JSON)

    async def _langfuse(self, answer: Callable[[bytes], scores_api.Answer], request: Request) -> Response:
        check_scopes(self._scopes(request), ["ingest"])
        return JSONResponse(*await self._work(request, "agents", answer))

    async def _operation(self, request: Request) -> Response:
        caller, name = self._access.caller(request.headers), request.path_params["operation"]
        service, operation = find_operation(request.path_params["service"], name)
        check_scopes(caller.scopes, operation.scopes, operation.also)

        def call(body: bytes) -> tuple[bytes, str]:
            check_json(body)
            with called_by(caller):
                return operation.encode_result(getattr(use(service), name)(**operation.decode_arguments(body)))

        content, media_type = await self._work(
            request, "agents" if AGENT_SCOPES & operation.scopes else "reports", call
        )
        return Response(content, media_type=media_type)

    async def _scrape(self, request: Request) -> Response:
        check_scopes(self._scopes(request), ["read"])
        text = await self._intake.run("reports", functools.partial(self._metrics_text, request))
        return Response(text, media_type=CONTENT_TYPE)

    async def _health(self, request: Request) -> Response:
        await self._intake.run("agents", use(Keys).issued)  # any read shows that the catalog can be used
        await self._intake.run("agents", use(Store).check_health)
        return Response(b'{"status":"ok"}', media_type=JSON)

    def _scopes(self, request: Request) -> Collection[KeyScope]:
        return self._access.caller(request.headers).scopes

    async def _work(self, request: Request, lane: Lane, work: Callable[[bytes], T]) -> T:
        compression = request.headers.get("content-encoding", "").strip().lower()
        async with self._intake.holding(request.stream(), int(request.headers.get("content-length", 0))) as body:
            if lane == "agents" and (compression or len(body) > SMALL_BYTES):
                lane = "batches"
            return await self._intake.run(lane, lambda: work(self._intake.unpack(body, compression)))


async def _no_route(request: Request, _: Exception) -> Response:
    mend = (
        "Spans go to /v1/traces, /v1/openapi.json describes the hosted agents, and the dashboard has a port of its own."
    )
    return _refusal(request, NotFoundError(f"There is nothing at {request.url.path}. {mend}"))


async def _wrong_method(request: Request, error: Exception) -> Response:
    allowed = getattr(error, "headers", {})
    response = _refusal(request, WrongMethodError(f"{request.url.path} takes {allowed['Allow']}."))
    response.headers.update(allowed)
    return response


def _refusal(request: Request, cause: Exception) -> Response:
    error, status, code = refuse(cause, request.url.path)
    text = str(error).encode(errors="replace").decode()
    response = _message(request, status_pb2.Status(code=code_pb2.Code.Value(code), message=text), status)
    response.headers.update({ERROR_HEADER: error_names(error), **_EXTRA_HEADERS.get(status, {})})
    return response


def _message(request: Request, message: Message, status: int = 200) -> Response:
    """OTLP answers in the encoding of the request, errors too."""
    if _media_type(request) == PROTOBUF:
        return Response(message.SerializeToString(), status, media_type=PROTOBUF)
    return Response(json_format.MessageToJson(message, indent=None), status, media_type=JSON)


def _media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()
