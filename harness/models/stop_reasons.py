"""What a provider's reason for ending a reply means. Only a reason that is known to be normal counts as finished."""

from ...core.messages import Message, message_text
from .base import ModelError, Unfinished

# Those of Anthropic, of OpenAI, and of the servers that are compatible with OpenAI.
_ANSWERED = ("", "stop", "end_turn", "stop_sequence", "eos", "eos_token", "end", "complete")
_CALLED = ("tool_calls", "tool_call", "tool_use", "function_call")
_BROKEN_OFF = ("error", "network_error", "server_timeout", "insufficient_system_resource", "abort")
_UNFINISHED: dict[str, Unfinished] = {
    "length": "cut",
    "max_tokens": "cut",
    "model_length": "cut",
    "model_context_window_exceeded": "overflow",
    "refusal": "refused",
    "content_filter": "refused",
    "sensitive": "refused",
    "pause_turn": "paused",
    "compaction": "paused",
    "schema_enforcement_failed": "invalid",
    "function_call_filter": "invalid",
}


def why_unfinished(stop_reason: str | None, message: Message, *, reasoned: bool = False) -> Unfinished | None:
    """Say why a reply cannot be acted on as it is, or None if it can. Raises if the provider failed in mid-reply."""
    reason = _plain(stop_reason)
    if reason in _BROKEN_OFF:
        raise ModelError(f"The provider broke off its reply ({stop_reason}).")
    if not is_normal_stop(reason):
        return _UNFINISHED.get(reason, "unknown")
    if message.get("tool_calls") or message_text(message).strip():
        return None
    return "invalid" if reason in _CALLED else "reasoning_only" if reasoned else None


def is_normal_stop(stop_reason: str | None) -> bool:
    """Whether the model itself chose to end the reply there."""
    return _plain(stop_reason) in (*_ANSWERED, *_CALLED)


def _plain(stop_reason: str | None) -> str:
    return str(stop_reason or "").partition(":")[0].lower()  # Gemini adds a cause after a colon
