"""Deciding whether a trial failed through the provider's fault, in which case it says nothing about the agent."""

from collections.abc import Iterator
from typing import Any

from ...core.errors import CheckreinError
from ...core.jsontext import to_text
from ...harness.models.base import OUTAGES, Fault, ModelError
from ...harness.models.faults import fault_of, recorded_fault
from ...tracing.traces.trace import Trace

# The packages whose exceptions come from a provider. They are matched by module name, so that none is imported here.
_SDKS = ("openai", "anthropic", "google.genai", "groq", "mistralai", "cohere", "ollama", "pydantic_ai")
_BEDROCK_OPERATIONS = ("Converse", "InvokeModel")  # botocore has the same exceptions for every service
_NO_KEY = {"OPENAI_API_KEY": "OPENAI_API_KEY", "Could not resolve authentication method": "ANTHROPIC_API_KEY"}


def is_outage(error: BaseException) -> bool:
    """Return whether `error` is an outage: a model error that is the fault of the provider or the account.

    The exceptions that caused `error` are checked too, because frameworks wrap a provider's exception in their own.
    """
    return any(_fault(cause) in OUTAGES for cause in _with_causes(error))


def outage_in(trace: Trace, *, at_any_step: bool) -> str | None:
    """Look in `trace` for a model call that failed because of an outage, and return its error message, or None.

    This finds outages that the target caught instead of raising. With `at_any_step`, the last attempt of every step is
    checked. Otherwise only the trace's last model call is checked, because a plain function may have recovered by
    calling another model.
    """
    calls = sorted(trace.model_calls, key=lambda call: call.span.end_ns)
    last_attempts = list({call.step: call for call in calls}.values()) if at_any_step else calls[-1:]
    for call in last_attempts:
        if call.error and recorded_fault(call.facts.get("error_type"), call.error, call.reply_body) in OUTAGES:
            return call.error
    return None


def configuration_error(error: BaseException) -> CheckreinError | None:
    """Return a `CheckreinError` that should stop the evaluation, if `error` was caused by a configuration mistake.

    Such a mistake, like a missing API key, would make every trial of every version fail. Return None for any other
    error.
    """
    for cause in _with_causes(error):
        if isinstance(cause, CheckreinError):
            return cause
        for marker, variable in _NO_KEY.items():
            if type(cause).__name__ in ("OpenAIError", "TypeError", "KeyError") and marker in str(cause):
                return CheckreinError(f"The target has no key for its model. Set {variable}.")
    return None


def _fault(error: Any) -> Fault | None:
    """Classify an exception from a provider's SDK. Return None for any other exception."""
    if isinstance(error, ModelError):
        return error.fault
    if str(getattr(error, "operation_name", "")).startswith(_BEDROCK_OPERATIONS):
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        return fault_of(status if status and status >= 400 else None, to_text(error.response.get("Error")))
    packages = tuple(f"{package}." for package in _SDKS)
    kinds = [kind.__name__ for kind in type(error).__mro__ if f"{kind.__module__}.".startswith(packages)]
    statuses = (getattr(error, name, None) for name in ("status_code", "code"))
    status = next((each for each in statuses if isinstance(each, int) and 400 <= each < 600), None)
    is_api_error = "APIError" in kinds and "APIResponseValidationError" not in kinds
    if not kinds or not (status or is_api_error or "ModelAPIError" in kinds):
        return None
    text = to_text(getattr(error, "body", None) or str(error))
    return fault_of(status, text, kinds) or ("unavailable" if is_api_error else None)  # an interrupted stream


def _with_causes(error: BaseException) -> Iterator[BaseException]:
    seen: list[BaseException] = [error]
    for each in seen:
        yield each
        inner = each.exceptions if isinstance(each, BaseExceptionGroup) else ()
        seen += [cause for cause in (each.__cause__, *inner) if cause and not any(cause is old for old in seen)]
