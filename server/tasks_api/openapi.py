"""The OpenAPI document, made from the table of endpoints and the types that check their requests."""

import functools
from importlib.metadata import version
from typing import Any

from pydantic import BaseModel, Field
from pydantic.json_schema import models_json_schema

from ...core.wire import JSON
from ...harness.workers.records import EVENTS, Task
from .routes import ENDPOINTS, Endpoint, Stream, Submitted

EVENT_STREAM = "text/event-stream"
MAX_BODY_BYTES = 8 << 20
_SCHEMAS = "#/components/schemas/{model}"
_REFUSALS = {
    "400": "The request does not fit this description, or the answer does not fit the waiting call.",
    "401": "No valid key.",
    "403": "The key lacks this route's scope, or the request came from a page of another origin.",
    "404": "No such agent or task.",
    "503": "The queue is full, or the server is behind. Nothing was kept: send it again after Retry-After.",
}
_REFUSALS_OF_CHANGES = {
    "409": "It does not fit the task's status, an earlier use of its idempotency key, or its conversation's user.",
    "413": f"The body is past {MAX_BODY_BYTES >> 20} MiB.",
}


class Error(BaseModel):
    code: int = Field(description="A google.rpc.Code.")
    message: str


@functools.cache
def document() -> dict[str, Any]:
    paths: dict[str, dict[str, Any]] = {}
    for endpoint in ENDPOINTS:
        paths.setdefault(endpoint.path, {})[endpoint.method.lower()] = _operation(endpoint)
    hinted = [endpoint.hints.get(name) for endpoint in ENDPOINTS for name in ("body", "return")]
    models = [each for each in (*hinted, *EVENTS.values(), Error) if each and issubclass(each, BaseModel)]
    _, schemas = models_json_schema([(model, "validation") for model in models], ref_template=_SCHEMAS)
    key = {
        "type": "http",
        "scheme": "bearer",
        "description": "A key with a scope that the route names, if the server asks for keys.",
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "checkrein hosted agents", "version": version("checkrein")},
        "paths": paths,
        "components": {"schemas": schemas["$defs"], "securitySchemes": {"key": key}},
    }


def _operation(endpoint: Endpoint) -> dict[str, Any]:
    hints = endpoint.hints
    refusals = _REFUSALS | (_REFUSALS_OF_CHANGES if endpoint.method == "POST" else {})
    responses = _answers(hints["return"]) | {status: _response(words, Error) for status, words in refusals.items()}
    responses["503"]["headers"] = {"Retry-After": {"description": "In seconds.", "schema": {"type": "integer"}}}
    in_path = [{"name": "id", "in": "path", "required": True, "schema": {"type": "string"}}] if "id" in hints else []
    operation: dict[str, Any] = {
        "operationId": endpoint.function.__name__,
        "summary": endpoint.function.__doc__,
        "security": [{"key": [scope]} for scope in endpoint.scopes],
        "parameters": in_path + _parameters(hints.get("query"), "query") + _parameters(hints.get("headers"), "header"),
        "responses": dict(sorted(responses.items())),
    }
    if body := hints.get("body"):
        is_required = any(field.is_required() for field in body.model_fields.values())
        operation["requestBody"] = {"required": is_required, "content": {JSON: {"schema": _reference(body)}}}
    return operation


def _answers(returned: type) -> dict[str, dict[str, Any]]:
    if returned is Submitted:
        place = {"headers": {"Location": {"schema": {"type": "string"}}}}
        return {
            "200": _response("The task that this idempotency key made before.", Task) | place,
            "201": _response("The new task, which is on disk.", Task) | place,
        }
    if returned is Stream:
        kinds = ", ".join(f"`{name}` ({model.__name__})" for name, model in EVENTS.items())
        words = f"Each event has an `id`, and its `data` is JSON. Ignore any kind but {kinds}."
        return {
            "200": {"description": words, "content": {EVENT_STREAM: {"schema": {"type": "string"}}}},
            "204": {"description": "The task has ended, and has no event after that one."},
        }
    return {"200": _response("Done.", returned)}


def _parameters(model: type[BaseModel] | None, place: str) -> list[dict[str, Any]]:
    """A parameter is left out, and is never null."""
    found = []
    for name, schema in model.model_json_schema()["properties"].items() if model else ():
        words = {"description": schema.pop("description")} if "description" in schema else {}
        found.append({"name": name, "in": place, "schema": schema.get("anyOf", [schema])[0]} | words)
    return found


def _response(words: str, model: type) -> dict[str, Any]:
    return {"description": words, "content": {JSON: {"schema": _reference(model)}}}


def _reference(model: type) -> dict[str, str]:
    return {"$ref": _SCHEMAS.format(model=model.__name__)}
