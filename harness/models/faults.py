"""Classify provider errors, from the harness's own calls and from other frameworks' spans.

Both the body and the status are used: an error can follow HTTP 200, and a 400 can mean that the credit has run out.
"""

import re
import time
from collections.abc import Iterable, Mapping
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple, cast, get_args

from ...core.display import shorten
from ...core.jsontext import to_text
from .base import Fault, ModelError


class _Rule(NamedTuple):
    fault: Fault
    codes: str  # space-separated values of a field such as `code` or `type`, or exception class names
    patterns: tuple[str, ...] = ()  # regular expressions, for errors that only the message identifies


# All in lower case. The first matching rule wins, whatever the status.
_RULES = (
    # These errors quote the request, which could contain any of the phrases below.
    _Rule("bad_request", "", ("invalid schema for", r"\btools[.\[]\d", r"flagged_input\W+:")),
    _Rule(
        "stale_thinking",
        "invalid_encrypted_content",
        (
            r"invalid `\w+` in `\w*thinking` block",  # Claude
            "thinking` blocks in .* cannot be modified",  # Claude
            "(corrupted|invalid) thought signature|thought signature is not valid",  # Gemini
        ),
    ),
    _Rule(
        "quota",
        "insufficient_quota billing_error billing_hard_limit_reached credit_balance_exhausted usage_limit_reached "
        "enforced_spend_limit_reached organization_spend_limit_exceeded project_spend_limit_exceeded "
        "organization_usage_limit_exceeded exceeded_current_quota_error servicequotaexceededexception",
        (
            "credit balance is too low",  # Anthropic
            "reached your specified [a-z ]*usage limits",  # Anthropic
            r"quotaid\W+\w*perday",  # Gemini
            "enable billing on your project",  # Gemini
            "too many tokens per day",  # Bedrock
        ),
    ),
    _Rule(
        "refused_key",
        "invalid_api_key api_key_invalid organization_on_hold authentication_error permission_error",
        (
            "organization has been disabled",  # Anthropic
            "pass a valid api key|api key expired",  # Gemini
            "incorrect api key provided",  # xAI
        ),
    ),
    _Rule(
        "context_overflow",
        "context_length_exceeded exceed_context_size_error invalid_request_prompt_too_long",
        (
            "maximum (context|prompt) length",  # OpenRouter, vLLM, Mistral, xAI
            "exceeds the context window",  # OpenAI
            "(prompt|input) is too long|input tokens exceeded",  # Anthropic, Bedrock
            "exceed context limit",  # Claude before 4.5, which adds `max_tokens` to the input
            "number of tokens allowed",  # Gemini
            "reduce the length of the messages",  # Groq
            "exceeded max context length",  # Ollama
            "too many tokens:",  # Cohere
        ),
    ),
)
# For errors with no HTTP status: an error inside a stream, a lost connection, or an exception recorded on a span.
_RULES_WITHOUT_STATUS = (
    _Rule(
        "refused_key",
        "authenticationerror permissiondeniederror accessdeniedexception "
        "unrecognizedclientexception expiredtokenexception unauthenticated permission_denied",
    ),
    _Rule(
        "rate_limit",
        "rate_limit_error rate_limit_exceeded too_many_requests ratelimiterror throttlingexception "
        "modelnotreadyexception resource_exhausted",
    ),
    _Rule(
        "bad_request",
        "invalid_request_error not_found_error model_not_found request_too_large invalid_prompt "
        "validationexception resourcenotfoundexception invalid_argument",
    ),
    _Rule(
        "unavailable",
        "api_error server_error overloaded_error timeout_error internalservererror overloadederror "
        "apiconnectionerror apitimeouterror modelconnectionerror modeltimeouterror modelemptyresponseerror "
        "connecterror connecttimeout readerror readtimeout remoteprotocolerror endpointconnectionerror "
        "serviceunavailableexception internalserverexception modeltimeoutexception modelstreamerrorexception "
        "unavailable internal deadline_exceeded noresponseerror notconnectederror",
    ),
)
_BY_STATUS: dict[int, Fault] = {401: "refused_key", 402: "quota", 403: "refused_key", 429: "rate_limit"}
# A body may be JSON, a printed Python dict, or either of those inside a gateway's own message.
_CODE = re.compile(r"""["'](?:code|type|__type|error_code|reason)\\*["']: ?\\*["'](\w+)\\*["']""")
_QUOTED_REQUEST = re.compile(r"""["'](?:input|failed_generation)\\*["']: ?(?:"(?:[^"\\]|\\.)*"|.*)""", re.DOTALL)
_STATUS = re.compile(r"(?:^|error: |error code: |status_code: |http )([45]\d\d)\b")
_RETRY_DELAY = re.compile(r'"retryDelay": ?"(\d+(?:\.\d+)?)s"')


def model_error(status: int | None, body: Any, headers: Mapping[str, str]) -> ModelError:
    """Build the `ModelError` that describes a provider's error response.

    Pass None as `status` if the HTTP status reported success, and the error was inside the body.
    """
    detail = body.get("error", body) if isinstance(body, dict) else body
    if status is None and isinstance(detail, dict) and isinstance(detail.get("code"), int):
        status = detail["code"]
    message = detail.get("message") or detail if isinstance(detail, dict) else detail
    text, retry_after = to_text(body), _retry_after(headers)
    if retry_after is None and (delay := _RETRY_DELAY.search(text)):  # Gemini sends no header
        retry_after = float(delay[1])
    error = ModelError(
        f"{f'HTTP {status}' if status else 'The reply'} from the provider: {shorten(to_text(message), 400)}",
        fault_of(429 if status == 402 and retry_after is not None else status, text) or "unavailable",
        retry_after,
    )
    if advice := headers.get("x-should-retry"):
        error.worth_retrying = advice == "true" and error.fault != "quota"
    return error


def fault_of(status: int | None, text: str, class_names: Iterable[str] = ()) -> Fault | None:
    """Return the kind of failure that an error represents, such as "rate_limit", or None if it is not recognized.

    The error's body or message (`text`) is checked first, and the HTTP `status` only if that does not identify it.
    """
    text = _QUOTED_REQUEST.sub("", text.lower())
    codes = {*_CODE.findall(text), *map(str.lower, class_names)}
    for rule in _RULES if status else _RULES + _RULES_WITHOUT_STATUS:
        if codes.intersection(rule.codes.split()) or any(re.search(each, text) for each in rule.patterns):
            return rule.fault
    if status is None:
        return None
    if status in (408, 409) or status >= 500:
        return "unavailable"
    return _BY_STATUS.get(status, "bad_request")


def recorded_fault(error_type: str | None, message: str | None, body: Mapping[str, Any] | None = None) -> Fault | None:
    """Classify the error on a model call's span, whichever instrumentation recorded it.

    `body` is the provider's reply, if it was recorded. Some errors are identified only by one of its fields.
    """
    if error_type in get_args(Fault):
        return cast(Fault, error_type)
    text = f"{error_type or ''}: {message or ''}"
    status = _STATUS.search(text.lower())
    class_names = [name.strip().rpartition(".")[2] for name in text.split(":")[:2]]
    if body and body.get("error"):
        text += f" {to_text(body['error'])}"
    return fault_of(int(status[1]) if status else None, text, class_names)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    """Return the seconds to wait according to the response headers, or None."""
    if not (hint := headers.get("retry-after-ms") or headers.get("retry-after")):
        return None
    try:
        if hint.replace(".", "", 1).isdecimal():
            return float(hint) / (1000 if headers.get("retry-after-ms") else 1)
        return max(parsedate_to_datetime(hint).timestamp() - time.time(), 0)
    except ValueError:
        return None
