"""How an exception becomes an HTTP or gRPC error response.

The status matters to OTLP exporters: they retry after a 503, and drop their batch after any other error.
"""

import logging
from collections.abc import Iterable
from typing import NamedTuple

from google.protobuf import json_format
from google.protobuf.message import Message
from google.rpc import code_pb2, status_pb2
from starlette.requests import Request
from starlette.responses import Response

from ..core.display import shorten
from ..core.errors import AccessError, CheckreinError, ConflictError, NotFoundError, TooLargeError, UnavailableError
from ..core.wire import ERROR_HEADER, JSON, error_names
from .server_metrics import REFUSED_REQUESTS

PROTOBUF = "application/x-protobuf"
RETRY_SECONDS = 1  # an OpenTelemetry exporter drops a batch that it cannot retry within 10 seconds

logger = logging.getLogger("checkrein.server")


class KeyNeededError(AccessError):
    """The request has no API key, or an unknown or revoked one."""


class UnsupportedError(CheckreinError):
    """The request's content type or compression is not supported."""


class WrongMethodError(CheckreinError):
    """The path exists, but not for this HTTP method."""


class InternalError(CheckreinError):
    """The server failed with an unexpected exception."""


class ErrorResponse(NamedTuple):
    error: CheckreinError
    http_status: int
    grpc_code: str


_STATUSES = (  # the first class that matches applies
    (KeyNeededError, 401, "UNAUTHENTICATED"),
    (AccessError, 403, "PERMISSION_DENIED"),
    (NotFoundError, 404, "NOT_FOUND"),
    (WrongMethodError, 405, "UNIMPLEMENTED"),
    (ConflictError, 409, "FAILED_PRECONDITION"),
    (TooLargeError, 413, "RESOURCE_EXHAUSTED"),
    (UnsupportedError, 415, "INVALID_ARGUMENT"),
    (InternalError, 500, "INTERNAL"),
    (UnavailableError, 503, "UNAVAILABLE"),
    (CheckreinError, 400, "INVALID_ARGUMENT"),
)
_EXTRA_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": str(RETRY_SECONDS)}}

for _row in _STATUSES:
    REFUSED_REQUESTS.labels(_row[1])  # start at 0, since Prometheus sees no increase in a series' first sample


def report_error(cause: Exception, route: str) -> ErrorResponse:
    """Count and log a failed request, and return the error and status to respond with."""
    if isinstance(cause, CheckreinError):
        error = cause
    else:
        logger.error("A request failed.", exc_info=cause, extra={"route": route})
        error = InternalError(f"The server failed with {type(cause).__name__}. Its log has the details.")
    status, code = next((status, code) for kind, status, code in _STATUSES if isinstance(error, kind))
    REFUSED_REQUESTS.labels(status).inc()
    logger.warning(shorten(str(error), 500), extra={"route": shorten(route, 100), "status": status})
    return ErrorResponse(error, status, code)


def http_error_response(request: Request, cause: Exception) -> Response:
    """Report a failed HTTP request, and return a response whose body is a `google.rpc.Status`."""
    error, status, code = report_error(cause, request.url.path)
    text = str(error).encode(errors="replace").decode()
    response = message_response(request, status_pb2.Status(code=code_pb2.Code.Value(code), message=text), status)
    response.headers.update({ERROR_HEADER: error_names(error), **_EXTRA_HEADERS.get(status, {})})
    return response


async def not_found(request: Request, _: Exception) -> Response:
    """Respond to a request whose path has no route."""
    hint = "Spans go to /v1/traces, /v1/openapi.json describes the API, and the dashboard has a port of its own."
    return http_error_response(request, NotFoundError(f"There is nothing at {request.url.path}. {hint}"))


def wrong_method(request: Request, allowed: Iterable[str]) -> Response:
    """Return the response to a request whose path takes only the `allowed` methods."""
    methods = ", ".join(sorted(allowed))
    response = http_error_response(request, WrongMethodError(f"{request.url.path} takes {methods}."))
    response.headers["Allow"] = methods
    return response


def message_response(request: Request, message: Message, status: int = 200) -> Response:
    """Return a response that holds `message`: binary protobuf for a protobuf request, and JSON for any other.

    OTLP requires a response to use the request's encoding, even for an error.
    """
    if media_type(request) == PROTOBUF:
        return Response(message.SerializeToString(), status, media_type=PROTOBUF)
    return Response(json_format.MessageToJson(message, indent=None), status, media_type=JSON)


def media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()
