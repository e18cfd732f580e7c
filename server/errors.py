"""How an error becomes an answer. Senders retry a 503, and drop their batch on any other refusal."""

import logging
from typing import NamedTuple

from ..core.display import shorten
from ..core.errors import AccessError, CheckreinError, ConflictError, NotFoundError, TooLargeError, UnavailableError
from .server_metrics import REFUSALS

RETRY_SECONDS = 1  # an OpenTelemetry exporter drops a batch that it cannot retry within 10 seconds

logger = logging.getLogger("checkrein.server")


class KeyNeededError(AccessError):
    """No key, or one that is not in use."""


class UnsupportedError(CheckreinError):
    """A content type or a compression that is not read."""


class WrongMethodError(CheckreinError):
    """A route that exists, asked with another HTTP method."""


class InternalError(CheckreinError):
    """A fault of the server's own."""


class ErrorResponse(NamedTuple):
    error: CheckreinError
    http_status: int
    grpc_code: str


_ANSWERS = (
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
for _answer in _ANSWERS:
    REFUSALS.labels(_answer[1])  # Prometheus sees no increase in a series' first value


def refuse(cause: Exception, route: str) -> ErrorResponse:
    """The answer to a request that raised, which is also counted and logged."""
    if isinstance(cause, CheckreinError):
        error = cause
    else:
        logger.error("A request failed.", exc_info=cause, extra={"route": route})
        error = InternalError(f"The server failed with {type(cause).__name__}. Its log has the details.")
    status, code = next((status, code) for kind, status, code in _ANSWERS if isinstance(error, kind))
    REFUSALS.labels(status).inc()
    logger.warning(shorten(str(error), 500), extra={"route": shorten(route, 100), "status": status})
    return ErrorResponse(error, status, code)
