"""The provider for Anthropic's Messages API."""

from __future__ import annotations

import functools
import inspect
import os
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Literal

from ...core.errors import CheckreinError, missing_extra, warn_once
from ...tracing.protocols import Body, WireRequest
from ...tracing.protocols.anthropic_messages import DEFAULT_MAX_TOKENS, AnthropicMessages
from . import schemas
from .base import ModelReply, ModelRequest
from .faults import model_error
from .hosted import HostedModel, chat_tool_choice, model_reply, request_error_of
from .network import StreamRelay

if TYPE_CHECKING:
    from anthropic import AsyncAnthropic, BaseModel

_PROTOCOL = AnthropicMessages()
_UNSUPPORTED_PARAMS = (
    *("temperature", "top_p", "top_k", "seed"),
    *("frequency_penalty", "presence_penalty", "logit_bias", "reasoning_effort"),
)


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

        for name in request.params.keys() & _UNSUPPORTED_PARAMS:
            warn_once(f"Anthropic's API refuses the parameter {name}, so it is not sent.")
        params = {name: value for name, value in request.params.items() if name not in _UNSUPPORTED_PARAMS}
        if request.tools and request.tool_choice:
            params["tool_choice"] = chat_tool_choice(request.tool_choice)
        schema, enforced = request.output_schema, None
        if schema and schemas.is_closed(schema) and not schemas.is_recursive(schema):
            enforced = anthropic.transform_schema(schema)
        tools = [vars(tool) for tool in request.tools]
        body = _PROTOCOL.write_request(WireRequest(self.name, request.messages, tools, params, output_schema=enforced))
        system = body.pop("system", [])
        if schema and not enforced:
            system.append({"type": "text", "text": schemas.schema_instruction(schema)})
        if self._cache:
            # Two cache breakpoints: one moves with the end of the conversation, and one after the system prompt is
            # reused by later tasks.
            cache_control = body.setdefault("cache_control", {"type": "ephemeral", "ttl": self._cache})
            system[-1:] = [block | {"cache_control": cache_control} for block in system[-1:]]
        if system:
            body["system"] = system
        if request.on_text or request.on_call or body["max_tokens"] > DEFAULT_MAX_TOKENS:
            body["stream"] = True
        return body

    async def _exchange(self, body: dict[str, Any], relay: StreamRelay) -> ModelReply:
        import anthropic

        messages = _client(self.base_url, self._key(), os.getpid()).messages
        request = WireRequest(self.name, params=body)
        # The rest goes in extra_body, which the SDK does not validate, so that parameters newer than the SDK work.
        named = {key: body.pop(key) for key in ("model", "max_tokens", "messages", "stream") if key in body}
        relay.start_clock()
        try:
            answer = await messages.create(**named, extra_body=body)
            if isinstance(answer, anthropic.AsyncStream):
                async with answer as stream:
                    events = (_as_json(event) async for event in stream)
                    lost = (anthropic.APIConnectionError, request_error_of(stream.response))
                    answer = await self._relay_events(events, _PROTOCOL.stream_reader(request), relay, lost)
        except anthropic.APIStatusError as error:
            status = None if error.response.is_success else error.status_code
            raise model_error(status, error.body, error.response.headers) from error
        except anthropic.APIConnectionError as error:
            raise self._connection_error(error) from error
        return model_reply(_PROTOCOL, _as_json(answer) if isinstance(answer, anthropic.BaseModel) else answer, request)


def _as_json(answer: BaseModel) -> Body:
    return answer.to_dict(mode="json", warnings=False)


@functools.lru_cache(maxsize=32)
def _client(base_url: str, api_key: str, _process: int) -> AsyncAnthropic:
    """Return a shared SDK client.

    `_process` is part of the cache key, so that a child process gets its own client after `os.fork`.
    """
    import anthropic

    # Turn off the SDK's own retries and spans: the harness retries, and records a span for each attempt.
    has_spans = "open_telemetry" in inspect.signature(anthropic.AsyncAnthropic).parameters
    no_spans: dict[str, Any] = {"open_telemetry": {"traces": False}} if has_spans else {}
    return anthropic.AsyncAnthropic(
        base_url=base_url, api_key=api_key, max_retries=0, http_client=anthropic.DefaultAsyncHttpxClient(), **no_spans
    )
