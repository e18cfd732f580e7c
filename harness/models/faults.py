"""What a provider's error means. It is told by the body as well as the status, since an error can follow HTTP 200."""

import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import Any

from ...core.display import shorten
from ...core.jsontext import to_text
from .base import Fault, ModelError

_MONEY_IS_GONE = (
    "insufficient_quota",
    "billing_hard_limit_reached",
    "billing_error",
    "credit_balance_exhausted",
    "credit balance is too low",
    "spend_limit",
    "usage_limit",
)
_TOO_LONG = (
    "context_length_exceeded",
    "maximum context length",
    "prompt is too long",
    "input is too long",
    "exceed_context_size_error",
    "number of tokens allowed",
)


def model_error(status: int | None, body: Any, headers: Mapping[str, str]) -> ModelError:
    """`status` is None for an error inside a successful answer."""
    detail = body.get("error", body) if isinstance(body, dict) else body
    if status is None and isinstance(detail, dict) and isinstance(detail.get("code"), int):
        status = detail["code"]
    message = detail.get("message") or detail if isinstance(detail, dict) else detail
    retry_after = _retry_after(headers)
    error = ModelError(
        f"{f'HTTP {status}' if status else 'The reply'} from the provider: {shorten(to_text(message), 400)}",
        _fault(status, to_text(body).lower(), retry_after),
        retry_after,
    )
    if advice := headers.get("x-should-retry"):
        error.worth_retrying = advice == "true" and error.fault != "quota"
    return error


def _fault(status: int | None, body: str, retry_after: float | None) -> Fault:
    if any(sign in body for sign in _MONEY_IS_GONE):
        return "quota"
    if any(sign in body for sign in _TOO_LONG):
        return "context_overflow"
    if status == 402:
        return "quota" if retry_after is None else "rate_limit"
    if status in (401, 403):
        return "refused_key"
    if status == 429 or (status is None and "rate_limit" in body):
        return "rate_limit"
    if status is None:
        return "bad_request" if "invalid_request" in body else "unavailable"
    return "unavailable" if status in (408, 409) or status >= 500 else "bad_request"


def _retry_after(headers: Mapping[str, str]) -> float | None:
    if not (hint := headers.get("retry-after-ms") or headers.get("retry-after")):
        return None
    try:
        if hint.replace(".", "", 1).isdecimal():
            return float(hint) / (1000 if headers.get("retry-after-ms") else 1)
        return max(parsedate_to_datetime(hint).timestamp() - time.time(), 0)
    except ValueError:
        return None
