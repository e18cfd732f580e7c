"""The provider for Anthropic's Messages API, and the conversion between our messages and its content blocks."""

from __future__ import annotations

import functools
import itertools
import os
import re
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Literal

from ...core.errors import CheckreinError, missing_extra, warn_once
from ...core.jsontext import parse_or_keep, replace_surrogates, to_json
from ...core.messages import Message, ToolCall, assistant_message, message_text, tool_calls
from . import schemas
from .base import ModelError, ModelReply, ModelRequest, why_unfinished
from .faults import model_error
from .hosted import HostedModel
from .network import StreamRelay
from .reasoning import ANTHROPIC_BLOCKS, THINKING_TYPES
from .usage import messages_tier, read_messages_usage

if TYPE_CHECKING:
    from anthropic import AsyncAnthropic, BaseModel
    from anthropic.lib.streaming import AsyncMessageStreamManager


Block = dict[str, Any]

# The default `max_tokens`. It is also the most that the SDK allows every model without streaming.
_DEFAULT_MAX_TOKENS = 8192
_UNSUPPORTED_PARAMS = (
    *("temperature", "top_p", "top_k", "seed"),
    *("frequency_penalty", "presence_penalty", "logit_bias", "reasoning_effort"),
)
_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content_filter",
}


def write_messages(messages: list[Message]) -> tuple[list[Block], list[dict[str, Any]]]:
    """Convert messages to Anthropic's system blocks and turns.

    A system message later in the conversation is sent as a user message, which keeps the prompt cache valid.
    """
    opening = list(itertools.takewhile(lambda message: message["role"] in ("system", "developer"), messages))
    turns: list[dict[str, Any]] = []
    for message in messages[len(opening) :]:
        role, blocks = "assistant" if message["role"] == "assistant" else "user", _blocks(message)
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += blocks
        elif blocks:
            turns.append({"role": role, "content": blocks})
    return [block for message in opening for block in _blocks(message)], turns


def read_message(blocks: list[Block]) -> Message:
    """Convert a reply's content blocks to a message. The blocks are kept too, unless all are text or tool calls."""
    text, calls = _text(blocks), _calls(blocks)
    message = assistant_message(text or (None if calls else ""), calls)
    if any(block["type"] not in ("text", "tool_use") for block in blocks):
        message[ANTHROPIC_BLOCKS] = blocks
    return message


def join_paused_turn(paused: Message, rest: Message) -> Message:
    """Join the two parts of a turn that the provider paused."""
    text, calls = message_text(paused) + message_text(rest), tool_calls(paused) + tool_calls(rest)
    whole = assistant_message(text or (None if calls else ""), calls)
    return paused | rest | whole | {ANTHROPIC_BLOCKS: _blocks(paused) + _blocks(rest)}


def _text(blocks: list[Block]) -> str:
    return "".join(block["text"] for block in blocks if block["type"] == "text")


def _calls(blocks: list[Block]) -> list[ToolCall]:
    return [ToolCall(b["id"], b["name"], to_json(b["input"])) for b in blocks if b["type"] == "tool_use"]


def _blocks(message: Message) -> list[Block]:
    """Convert one message to content blocks."""
    text = replace_surrogates(message_text(message))
    calls = tool_calls(message)
    if message["role"] == "tool":
        result = {"type": "tool_result", "tool_use_id": _safe_id(message["tool_call_id"]), "content": text}
        return [result | {"is_error": True} if text.startswith("Error: ") else result]
    original = message.get(ANTHROPIC_BLOCKS) or []
    if original and (_text(original), _calls(original)) == (text, calls):  # unedited, so send the original blocks
        return list(original)
    content = message.get("content")
    parts = content if isinstance(content, list) else [{"type": "text", "text": text}]
    return [
        *(block for block in original if block["type"] in THINKING_TYPES),
        # The API rejects blank text.
        *(_part(part) for part in parts if part["type"] != "text" or part["text"].strip()),
        *map(_tool_use, calls),
    ]


def _tool_use(call: ToolCall) -> Block:
    arguments = parse_or_keep(call.arguments)
    given = arguments if isinstance(arguments, dict) else {}
    return {"type": "tool_use", "id": _safe_id(call.id), "name": call.name, "input": given}


def _safe_id(call_id: str) -> str:
    """Replace the characters that Anthropic rejects, which another provider's call ids may contain."""
    return re.sub("[^a-zA-Z0-9_-]", "_", call_id)


def _part(part: dict[str, Any]) -> Block:
    if part["type"] == "image_url":
        return {"type": "image", "source": _source(part["image_url"]["url"])}
    if part["type"] == "file" and "file_data" in part["file"]:
        return {"type": "document", "source": _source(part["file"]["file_data"])}
    return part


def _source(url: str) -> dict[str, str]:
    if inline := re.match("data:([^;,]+);base64,", url):
        return {"type": "base64", "media_type": inline[1], "data": url[inline.end() :]}
    return {"type": "url", "url": url}


class AnthropicModel(HostedModel):
    """A model served by Anthropic's Messages API. It needs the `anthropic` extra.

    Args:
        name: The model's name at Anthropic.
        base_url: The API's address. Defaults to ANTHROPIC_BASE_URL, then to Anthropic's own.
        api_key: The API key. Defaults to ANTHROPIC_API_KEY.
        params: Request parameters for this model only. They override the prompt's.
        cache: How long Anthropic caches the prompt: "5m" or "1h". None turns prompt caching off.

    Raises:
        CheckreinError: If `cache` has any other value.
    """

    provider = "anthropic"
    default_url = "https://api.anthropic.com"

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        params: dict[str, Any] | None = None,
        cache: Literal["5m", "1h"] | None = "5m",
    ) -> None:
        if cache not in ("5m", "1h", None):
            raise CheckreinError(f'The model anthropic:{name} has cache={cache!r}. Give "5m", "1h" or None.')
        super().__init__(name, base_url=base_url, api_key=api_key, params=params)
        self._cache = cache

    def check(self) -> None:
        if find_spec("anthropic") is None:
            raise CheckreinError(missing_extra(f"The model anthropic:{self.name}", "anthropic"))
        super().check()

    def _build_body(self, request: ModelRequest) -> dict[str, Any]:
        import anthropic

        system, turns = write_messages(request.messages)
        body: dict[str, Any] = _from_openai_params(request.params) | {"model": self.name, "messages": turns}
        no_parallel_calls = body.pop("parallel_tool_calls", None) is False
        if request.tools:
            own = [
                {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
                for tool in request.tools
            ]
            body["tools"] = [*own, *body.get("tools", ())]
            if request.tool_choice:
                body["tool_choice"] = _tool_choice(request.tool_choice)
        if no_parallel_calls:
            body["tool_choice"] = body.get("tool_choice", {"type": "auto"}) | {"disable_parallel_tool_use": True}
        if given := body.get("system"):
            system[:0] = [{"type": "text", "text": given}] if isinstance(given, str) else given
        if (schema := request.output_schema) and schemas.is_closed(schema) and not schemas.is_recursive(schema):
            answer_format = {"type": "json_schema", "schema": anthropic.transform_schema(schema)}
            body["output_config"] = body.get("output_config", {}) | {"format": answer_format}
        elif schema:
            system.append({"type": "text", "text": schemas.schema_instruction(schema)})
        if self._cache:
            # Two cache breakpoints: one moves with the end of the conversation, and one after the system prompt is
            # reused by later tasks.
            cache_control = body.setdefault("cache_control", {"type": "ephemeral", "ttl": self._cache})
            system[-1:] = [block | {"cache_control": cache_control} for block in system[-1:]]
        if system:
            body["system"] = system
        if request.on_text or request.on_call or body["max_tokens"] > _DEFAULT_MAX_TOKENS:
            body["stream"] = True
        return body

    async def _exchange(self, body: dict[str, Any], relay: StreamRelay) -> ModelReply:
        import anthropic

        messages = _client(self.base_url, self._key(), os.getpid()).messages
        streamed = body.pop("stream", False)
        # The rest goes in extra_body, which the SDK does not validate, so that parameters newer than the SDK work.
        required = {key: body.pop(key) for key in ("model", "max_tokens", "messages")}
        relay.start_clock()
        try:
            if streamed:
                answer = await self._read_stream(messages.stream(**required, extra_body=body), relay)
            else:
                answer = await messages.create(**required, extra_body=body)
        except anthropic.APIStatusError as error:
            status = None if error.response.is_success else error.status_code
            raise model_error(status, error.body, error.response.headers) from error
        except anthropic.APIConnectionError as error:
            raise self._connection_error(error) from error
        return _read_reply(_as_json(answer) if isinstance(answer, anthropic.BaseModel) else answer, body)

    async def _read_stream(self, opening: AsyncMessageStreamManager[Any], relay: StreamRelay) -> Any:
        finished, written = False, ""
        usage: dict[str, Any] = {}  # collected here, since the SDK drops counts that it does not know
        async with opening as stream:
            try:
                async for event in stream:
                    if event.type == "input_json":
                        written += event.partial_json
                    if event.type == "content_block_stop" and (block := event.content_block).type == "tool_use":
                        # Even if truncated.
                        relay.call_received(ToolCall(block.id, block.name, written or to_json(block.input)))
                        written = ""
                    if event.type == "content_block_delta":
                        relay.output_received(event.delta.text if event.delta.type == "text_delta" else None)
                    if event.type == "message_delta":
                        usage |= {name: value for name, value in _as_json(event.usage).items() if value is not None}
                    finished = finished or event.type == "message_stop"
            except (ValueError, RuntimeError) as error:  # how the SDK reports broken JSON and out-of-order events
                raise ModelError(f"The stream from {self._address} cannot be read: {error}") from error
            if not finished:
                raise self._truncated_stream_error()
            message = _as_json(stream.current_message_snapshot)
            return message | {"usage": message["usage"] | usage}


def _as_json(answer: BaseModel) -> dict[str, Any]:
    return answer.to_dict(mode="json", warnings=False)


def _from_openai_params(params: dict[str, Any]) -> dict[str, Any]:
    """Convert OpenAI-style parameters to Anthropic's, since this model may be the fallback for an OpenAI prompt."""
    for name in params.keys() & _UNSUPPORTED_PARAMS:
        warn_once(f"Anthropic's API refuses the parameter {name}, so it is not sent.")
    body = {name: value for name, value in params.items() if name not in _UNSUPPORTED_PARAMS and value is not None}
    if stop := body.pop("stop", None):
        body["stop_sequences"] = [stop] if isinstance(stop, str) else stop
    if isinstance(choice := body.get("tool_choice"), str):
        body["tool_choice"] = {"type": "any" if choice == "required" else choice}
    default_limit = _DEFAULT_MAX_TOKENS + body.get("thinking", {}).get("budget_tokens", 0)
    body.setdefault("max_tokens", body.pop("max_completion_tokens", default_limit))
    return body


def _tool_choice(choice: str) -> dict[str, Any]:
    return {"type": "any"} if choice == "required" else {"type": "tool", "name": choice}


def _read_reply(body: Any, request: dict[str, Any]) -> ModelReply:
    blocks = body.get("content") if isinstance(body, dict) else None
    if not isinstance(blocks, list) or not all(isinstance(block, dict) for block in blocks):
        raise model_error(None, body, {})
    usage, reason = body.get("usage") or {}, body.get("stop_reason")
    message = read_message(blocks)
    return ModelReply(
        message,
        read_messages_usage(body),
        model=body.get("model"),
        id=body.get("id"),
        finish_reason=reason and _FINISH_REASONS.get(reason, reason),
        service_tier=messages_tier(usage, request),
        unfinished=why_unfinished(reason, message, reasoned=ANTHROPIC_BLOCKS in message),
    )


@functools.lru_cache(maxsize=32)
def _client(base_url: str, api_key: str, _process: int) -> AsyncAnthropic:
    """Return a shared SDK client. `_process` is part of the cache key, so that a forked child gets its own."""
    import anthropic

    # Turn off the SDK's own retries and spans: the harness retries, and records a span for each attempt.
    return anthropic.AsyncAnthropic(
        base_url=base_url,
        api_key=api_key,
        max_retries=0,
        open_telemetry={"traces": False},
        http_client=anthropic.DefaultAsyncHttpxClient(),
    )
