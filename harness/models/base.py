"""What the harness asks of a model."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from ...core.messages import Message, ToolCall, message_text
from ...core.usage import Usage

Fault = Literal[
    "unavailable",
    "rate_limit",
    "quota",
    "refused_key",
    "context_overflow",
    "stale_thinking",
    "bad_request",
    "refusal",
    "bad_reply",
]
OUTAGES = ("unavailable", "rate_limit", "quota", "refused_key")  # the faults of the provider or the account
Unfinished = Literal["cut", "overflow", "refused", "paused", "invalid", "reasoning_only", "unknown"]


@dataclass(frozen=True)
class ToolSpec:
    """A tool as the model sees it."""

    name: str
    description: str
    parameters: dict[str, Any]  # a JSON schema


@dataclass(frozen=True)
class ModelRequest:
    model: Model
    messages: list[Message]
    tools: list[ToolSpec] = field(default_factory=list)
    params: dict[str, Any] = field(default_factory=dict)
    tool_choice: str | None = None  # "required", or a tool's name
    output_schema: dict[str, Any] | None = None  # a JSON schema that the final answer must fit
    on_text: Callable[[str], None] | None = None  # streams the reply; called in the caller's loop and context
    on_call: Callable[[ToolCall], None] | None = None  # likewise, with each tool call as soon as it is whole
    extra_attributes: dict[str, Any] = field(default_factory=dict)  # for the span, once the call is answered
    params_for: Model | None = None  # the model that `params` were written for, if that may be another


@dataclass(frozen=True)
class ModelReply:
    message: Message
    usage: Usage = field(default_factory=Usage)
    model: str | None = None  # as the provider names it
    id: str | None = None
    finish_reason: str | None = None
    service_tier: str | None = None
    billed_usd: float | None = None
    first_token_seconds: float | None = None  # known only for a streamed reply
    unfinished: Unfinished | None = None  # why it cannot be acted on as it is


class ModelError(Exception):
    """A call that gave no reply, or none that can be used."""

    def __init__(self, message: str, fault: Fault = "unavailable", retry_after: float | None = None) -> None:
        super().__init__(message)
        self.fault, self.retry_after = fault, retry_after
        self.error_type = fault  # for the span
        self.worth_retrying = fault in ("unavailable", "rate_limit")

    @property
    def is_outage(self) -> bool:
        """Whether the fault lies with the provider or the account, and so says nothing about the agent."""
        return self.fault in OUTAGES


class Model(ABC):
    provider: str
    name: str

    @property
    def server(self) -> str | None:
        """The host that serves it, which decides whose prices apply."""
        return None

    @property
    def identity(self) -> list[Any]:
        """All of the model's own that shapes a reply."""
        return [self.provider, self.name, self.server]

    def check(self) -> None:  # noqa: B027 (most models need nothing)
        """Raise CheckreinError if a call could not even be made, as with no key."""

    @abstractmethod
    async def complete(self, request: ModelRequest) -> ModelReply: ...


# JOINED: What a provider's reason for ending a reply means. Only a reason that is known to be normal counts as finish
# JOINED: ed.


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
