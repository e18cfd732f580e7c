"""Whether a trial went wrong through the provider's fault, and so says nothing about the agent."""

from collections.abc import Iterator
from typing import Any, get_args

from ...core.errors import CheckreinError
from ...harness.models.base import Fault, ModelError
from ...harness.models.faults import model_error
from ...tracing.trace import Trace

_SDKS = ("openai", "anthropic")  # known by name, so that neither is imported here
_SDK_OUTAGES = (
    "APIConnectionError",
    "APITimeoutError",
    "AuthenticationError",
    "InternalServerError",
    "OverloadedError",
    "PermissionDeniedError",
    "RateLimitError",
)
_OUTAGE_TYPES = {*_SDK_OUTAGES, *(fault for fault in get_args(Fault) if ModelError("", fault).is_outage)}
_NO_KEY = {"OPENAI_API_KEY": "OPENAI_API_KEY", "Could not resolve authentication method": "ANTHROPIC_API_KEY"}


def is_outage(error: BaseException) -> bool:
    """Frameworks wrap a provider's error in their own, so its causes count too."""
    return any(map(_is_outage, _with_causes(error)))


def outage_in(trace: Trace, *, at_any_step: bool) -> str | None:
    """An outage that the target did not raise. A function may have turned to another model, so only its last counts."""
    calls = sorted(trace.model_calls, key=lambda call: call.span.end_ns)
    last_attempts = list({call.step: call for call in calls}.values()) if at_any_step else calls[-1:]
    failed = (c for c in last_attempts if str(c.facts.get("error_type")).rpartition(".")[2] in _OUTAGE_TYPES)
    return next((call.error for call in failed), None)


def set_up_mistake(error: BaseException) -> CheckreinError | None:
    """What would go wrong in every trial, whatever the version."""
    for cause in _with_causes(error):
        if isinstance(cause, CheckreinError):
            return cause
        for sign, variable in _NO_KEY.items():
            if type(cause).__name__ in ("OpenAIError", "TypeError", "KeyError") and sign in str(cause):
                return CheckreinError(f"The target has no key for its model. Set {variable}.")
    return None


def _is_outage(error: Any) -> bool:
    if isinstance(error, ModelError):
        return error.is_outage
    kinds = {kind.__name__ for kind in type(error).__mro__ if kind.__module__.partition(".")[0] in _SDKS}
    if "APIError" not in kinds or "APIResponseValidationError" in kinds:
        return False
    status = getattr(error, "status_code", None) or 200  # an error in mid-stream follows a 200
    return "APIConnectionError" in kinds or model_error(status if status >= 400 else None, error.body, {}).is_outage


def _with_causes(error: BaseException) -> Iterator[BaseException]:
    seen: list[BaseException] = [error]
    for each in seen:
        yield each
        inner = each.exceptions if isinstance(each, BaseExceptionGroup) else ()
        seen += [cause for cause in (each.__cause__, *inner) if cause and not any(cause is old for old in seen)]
