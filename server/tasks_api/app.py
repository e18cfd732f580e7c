"""From a request to its endpoint's function, and from what that returns to the answer."""

import functools
from typing import Any

from pydantic import BaseModel, ValidationError
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route, Router

from ...core.access import Caller, called_by, check_scopes
from ...core.backend import use
from ...core.errors import CheckreinError, TooLargeError, format_validation_error
from ...core.jsontext import to_json
from ...core.wire import JSON
from ...harness.workers.queue import TaskQueue
from ...harness.workers.records import Task
from .loader import LazyTasksApi
from .openapi import EVENT_STREAM, MAX_BODY_BYTES, document
from .routes import ENDPOINTS, Endpoint, Stream, Submitted, WaitQuery
from .watcher import TaskWatcher

_UNBUFFERED = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}


def router(door: LazyTasksApi) -> Router:
    api, paths = _Api(door), dict.fromkeys(each.path for each in ENDPOINTS)
    routes = [Route("/v1/openapi.json", door.guarded(_describe))]
    for path in paths:
        by_method = {each.method: each for each in ENDPOINTS if each.path == path}
        routes.append(Route(path, door.guarded(functools.partial(api.answer, by_method)), methods=list(by_method)))
    return Router(routes, redirect_slashes=False)


async def _describe(request: Request) -> Response:
    return Response(to_json(document()), media_type=JSON)


class _Api:
    def __init__(self, door: LazyTasksApi) -> None:
        self._door, self._intake, self._follower = door, door.intake, TaskWatcher(door)

    async def answer(self, by_method: dict[str, Endpoint], request: Request) -> Response:
        endpoint = by_method.get(request.method) or by_method["GET"]
        caller = self._caller(request, endpoint)

        def call(body: bytes) -> tuple[Any, Any]:
            arguments = _arguments(endpoint, request, body)
            if "id" in arguments:  # neither a prefix nor a task that is not hosted
                use(TaskQueue).task(arguments["id"])
            with called_by(caller):
                return endpoint.function(**arguments), arguments.get("query")

        async with self._intake.holding(request.stream(), int(request.headers.get("content-length", 0))) as body:
            result, query = await self._intake.run("agents", lambda: call(body))
        status, headers = 200, {}
        if isinstance(result, Stream):
            if not (events := await self._follower.stream(result, lambda: self._caller(request, endpoint))):
                return Response(status_code=204)  # which tells an EventSource not to come back
            return StreamingResponse(events, headers=_UNBUFFERED, media_type=EVENT_STREAM)
        if isinstance(result, Submitted):
            status, result = 201 if result.is_new else 200, result.task
            headers["Location"] = f"/v1/tasks/{result.id}"
        if isinstance(query, WaitQuery) and query.wait and isinstance(result, Task):
            result = await self._follower.at_rest(result.id, query.wait)
            self._caller(request, endpoint)  # the key may have been revoked meanwhile
        return Response(to_json(result.model_dump()) + "\n", status, headers, JSON)

    def _caller(self, request: Request, endpoint: Endpoint) -> Caller:
        caller = self._door.access.caller(request.headers)
        check_scopes(caller.scopes, endpoint.scopes)
        return caller


def _arguments(endpoint: Endpoint, request: Request, body: bytes) -> dict[str, Any]:
    if len(body) > MAX_BODY_BYTES:
        raise TooLargeError(f"The body is past the limit of {MAX_BODY_BYTES >> 20} MiB. Send a smaller input.")
    hints = endpoint.hints
    given: dict[str, Any] = {"id": request.path_params.get("id")}
    try:
        if "body" in hints:
            given["body"] = hints["body"].model_validate_json(body or b"{}")
        if "query" in hints:
            given["query"] = hints["query"].model_validate(dict(request.query_params))
        if "headers" in hints:
            given["headers"] = _from_headers(hints["headers"], request)
    except ValidationError as error:
        raise CheckreinError(
            f"{format_validation_error(error)[:1000]}. /v1/openapi.json describes this route."
        ) from error
    return {name: value for name, value in given.items() if name in hints}


def _from_headers(model: type[BaseModel], request: Request) -> BaseModel:
    names = (field.alias or name for name, field in model.model_fields.items())
    return model.model_validate({name: request.headers[name] for name in names if name in request.headers})
