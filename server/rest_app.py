"""The FastAPI application that serves the tasks API and the read API, and its OpenAPI document.

To add a route, write a function in `tasks_api/routes.py` or `read_api/routes.py`. FastAPI validates its parameters and
adds it to the document. A new top-level path also needs an entry in `routes.py`. The server imports this module at the
first request for it, because FastAPI and the harness load slowly.
"""

import functools
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.openapi.constants import REF_TEMPLATE
from starlette.routing import Match, Route
from starlette.types import Receive, Scope, Send

from ..core.jsontext import to_json
from ..core.wire import JSON
from ..harness.workers.records import EVENTS
from . import read_api, tasks_api
from .context import ServerContext
from .errors import not_found, wrong_method
from .rest_routes import SECURITY_SCHEME

_OPENAPI_PATH = "/v1/openapi.json"
_API_KEY = {
    "type": "http",
    "scheme": "bearer",
    "description": "An API key with one of the route's scopes, if the server requires keys.",
}


class RestApi(FastAPI):
    """The ASGI application of the REST routes."""

    def __init__(self, context: ServerContext) -> None:
        super().__init__(
            title="checkrein",
            version=version("checkrein"),
            openapi_url=None,  # also turns off the documentation pages, which load scripts from other hosts
            redirect_slashes=False,
            exception_handlers={404: not_found, 405: self._wrong_method},
            generate_unique_id_function=lambda route: route.name,
            separate_input_output_schemas=False,
            telemetry={"tracing": False, "metrics": False, "logs": False},  # or its spans would reach our own store
        )
        self.state.context, self.state.watcher = context, tasks_api.TaskWatcher(context)
        self.include_router(read_api.router)
        self.include_router(tasks_api.router)
        self.add_route(_OPENAPI_PATH, functools.partial(context.handle, self._serve_openapi), include_in_schema=False)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Serve a request. FastAPI's routes do not accept HEAD, so a HEAD request is served as a GET request.

        uvicorn then drops the response's body.
        """
        method = "GET" if scope["method"] == "HEAD" else scope["method"]
        await super().__call__({**scope, "method": method, "path_params": {}}, receive, send)

    def openapi(self) -> dict[str, Any]:
        """Return the OpenAPI document that FastAPI generates, corrected where this API differs from its defaults."""
        if self.openapi_schema:
            return self.openapi_schema
        document = super().openapi()
        for operation in (operation for methods in document["paths"].values() for operation in methods.values()):
            operation["responses"].pop("422", None)  # an invalid request gets 400
            for parameter in operation.get("parameters", ()):  # an optional parameter is omitted, and is never null
                parameter["schema"] |= parameter["schema"].pop("anyOf", [{}])[0]
        schemas = document["components"]["schemas"]
        del schemas["HTTPValidationError"], schemas["ValidationError"]
        for model in EVENTS.values():
            schemas |= (schema := model.model_json_schema(ref_template=REF_TEMPLATE)).pop("$defs", {})
            schemas[model.__name__] = schema
        document["components"] = {
            "schemas": dict(sorted(schemas.items())),
            "securitySchemes": {SECURITY_SCHEME: _API_KEY},
        }
        return document

    async def _serve_openapi(self, request: Request) -> Response:
        return Response(to_json(self.openapi()), media_type=JSON)

    async def _wrong_method(self, request: Request, _: Exception) -> Response:
        """Respond with a 405 error that lists every HTTP method that the path accepts.

        FastAPI's own error lists only the methods of the first route that matches the path.
        """
        routes = [route for route in (*tasks_api.router.routes, *self.routes) if isinstance(route, Route)]
        matching = [route for route in routes if route.matches(request.scope)[0] is not Match.NONE]
        methods = {method for route in matching for method in route.methods or ()}
        return wrong_method(request, methods | {"HEAD"} if "GET" in methods else methods)
