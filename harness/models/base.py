"""The interface of a model: requests, replies, errors, and the meaning of each provider's stop reasons."""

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
OUTAGES = ("unavailable", "rate_limit", "quota", "refused_key")  # faults of the provider or account, not the agent
Unfinished = Literal["cut", "overflow", "refused", "paused", "invalid", "reasoning_only", "unknown"]

# The stop reasons of Anthropic, Gemini, Bedrock, OpenAI and OpenAI-compatible servers.
_ANSWERED = ("", "stop", "end_turn", "stop_sequence", "eos", "eos_token", "end", "complete")
_CALLED = ("tool_calls", "tool_call", "tool_use", "function_call")
_FAILED_MIDWAY = ("error", "network_error", "server_timeout", "insufficient_system_resource", "abort")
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
    "malformed_function_call": "invalid",
    "malformed_response": "invalid",
    "unexpected_tool_call": "invalid",
    "malformed_model_output": "invalid",
    "malformed_tool_use": "invalid",
}


@dataclass(frozen=True)
class ToolSpec:
    """A tool's name, description and parameters, as they are sent to the model."""

    name: str
    description: str
    parameters: dict[str, Any]  # a JSON schema


@dataclass(frozen=True)
class ModelRequest:
    """One call to a model, in a form that is the same for every provider."""

    model: Model
    messages: list[Message]
    tools: list[ToolSpec] = field(default_factory=list)
    params: dict[str, Any] = field(default_factory=dict)
    tool_choice: str | None = None  # "required", or a tool's name
    output_schema: dict[str, Any] | None = None  # a JSON schema that the final answer must fit
    on_text: Callable[[str], None] | None = None  # receives streamed text, in the caller's loop and context
    on_call: Callable[[ToolCall], None] | None = None  # receives each streamed tool call once it is complete
    extra_attributes: dict[str, Any] = field(default_factory=dict)  # added to the span once the call is answered
    params_for: Model | None = None  # the model that `params` were written for, if it may differ


@dataclass(frozen=True)
class ModelReply:
    """A model's answer to one request, with its token usage."""

    message: Message
    usage: Usage = field(default_factory=Usage)
    model: str | None = None  # the model's name as the provider reports it
    id: str | None = None
    finish_reason: str | None = None
    service_tier: str | None = None
    billed_usd: float | None = None
    first_token_seconds: float | None = None  # known only for a streamed reply
    unfinished: Unfinished | None = None  # why the reply cannot be used as it is


class ModelError(Exception):
    """A model call that returned no usable reply.

    Raise one from a `ScriptedModel` to test how an agent handles a provider's failure.

    Args:
        message: What went wrong.
        fault: The kind of failure: "unavailable", "rate_limit", "quota", "refused_key", "context_overflow",
            "stale_thinking", "bad_request", "refusal" or "bad_reply". "unavailable" and "rate_limit" are retried.
        retry_after: The seconds that the provider asked the caller to wait, if it said so.

    Attributes:
        fault: The kind of failure, as above.
    """

    def __init__(self, message: str, fault: Fault = "unavailable", retry_after: float | None = None) -> None:
        super().__init__(message)
        self.fault, self.retry_after = fault, retry_after
        self.error_type = fault  # recorded on the span as error.type
        self.worth_retrying = fault in ("unavailable", "rate_limit")

    @property
    def is_outage(self) -> bool:
        """Whether the fault lies with the provider or the account, and so says nothing about the agent."""
        return self.fault in OUTAGES


class Model(ABC):
    """The base class of every model provider."""

    provider: str
    name: str

    @property
    def prefix(self) -> str:
        """The provider's prefix in a model name, such as `gemini` in `gemini:NAME`.

        It may differ from `provider`, which is OpenTelemetry's name for the provider.
        """
        return self.provider

    @property
    def server(self) -> str | None:
        """The host that serves the model, which determines whose prices apply."""
        return None

    @property
    def identity(self) -> list[Any]:
        """The model's own settings that affect its replies. They are part of the key under which a reply is cached."""
        return [self.provider, self.name, self.server]

    def check(self) -> None:  # noqa: B027 (most models need nothing)
        """Raise `CheckreinError` if the model cannot be called at all, for example because its API key is missing."""

    @abstractmethod
    async def complete(self, request: ModelRequest) -> ModelReply:
        """Return the model's reply to `request`, or raise `ModelError`."""


def why_unfinished(stop_reason: str | None, message: Message, *, reasoned: bool = False) -> Unfinished | None:
    """Return why the reply `message` is not a usable answer, or None if it is usable.

    For example, a reply that was cut off gives "cut", and a `stop_reason` that checkrein does not know gives "unknown".
    Raise `ModelError` if the provider failed in the middle of the reply.
    """
    reason = _normalize_reason(stop_reason)
    if reason in _FAILED_MIDWAY:
        raise ModelError(f"The provider broke off its reply ({stop_reason}).")
    if not is_normal_stop(reason):
        return _UNFINISHED.get(reason, "unknown")
    if message.get("tool_calls") or message_text(message).strip():
        return None
    return "invalid" if reason in _CALLED else "reasoning_only" if reasoned else None


def is_normal_stop(stop_reason: str | None) -> bool:
    """Return whether `stop_reason` means that the model itself chose to end its reply."""
    return _normalize_reason(stop_reason) in (*_ANSWERED, *_CALLED)


def _normalize_reason(stop_reason: str | None) -> str:
    return str(stop_reason or "").partition(":")[0].lower()  # Gemini adds a cause after a colon
