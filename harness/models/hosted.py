"""The base class of models that are called over HTTP, and the translation of parameters between providers."""

import dataclasses
import json
import os
import sys
from abc import abstractmethod
from collections.abc import AsyncIterable
from typing import Any
from urllib.parse import urlsplit

from opentelemetry import context

from ...core.concurrency import call_nonblocking
from ...core.errors import CheckreinError, describe_exception, warn_once
from ...tracing.protocols import UNREADABLE, Body, StreamReader, WireProtocol, WireRequest
from ...tracing.sdk.hooks import bypass_hooks
from .base import Model, ModelError, ModelReply, ModelRequest, why_unfinished
from .faults import model_error
from .network import StreamRelay
from .reasoning import has_reasoning, since_restart
from .tokens import fill_in_usage

_COMMON_PARAMS = "max_tokens max_completion_tokens stop stop_sequences parallel_tool_calls stream "
_ACCEPTED_PARAMS = {
    "anthropic": (_COMMON_PARAMS + "cache_control inference_geo output_config speed system thinking").split(),
    "openai": (
        _COMMON_PARAMS
        + "frequency_penalty logit_bias logprobs presence_penalty prompt_cache_key prompt_cache_retention "
        "reasoning_effort response_format safety_identifier seed store stream_options temperature top_logprobs top_p "
        "user verbosity"
    ).split(),
    **dict.fromkeys(
        ("gcp.gemini", "gcp.vertex_ai"),
        (
            _COMMON_PARAMS + "generationConfig include_thoughts safetySettings seed temperature thinking_budget "
            "top_k top_p"
        ).split(),
    ),
    "aws.bedrock": (_COMMON_PARAMS + "system").split(),
}
_INCOMPATIBLE_PARAMS = ("metadata", "service_tier", "tool_choice")  # several APIs have these, with different values


def translate_params(params: dict[str, Any], source: Model, model: "HostedModel") -> dict[str, Any]:
    """Return `params`, which were written for the model `source`, in a form that `model` accepts.

    `model` may be a fallback at another provider, for example. Only the parameters that its API is known to accept are
    kept, and they are renamed where that API needs it. One warning lists the parameters that were dropped.
    """
    accepted = [*model.accepted_params, *(_INCOMPATIBLE_PARAMS if source.provider == model.provider else ())]
    params = {"max_tokens" if name == "max_output_tokens" else name: value for name, value in params.items()}
    if left_out := [name for name in params if name not in accepted]:
        warn_once(
            f"The prompt's parameters are for {source.prefix}:{source.name}, so {model.prefix}:{model.name} is "
            f"not sent {', '.join(left_out)}. To give a model its own parameters, pass `params=`."
        )
    renamed = {"stop_sequences": "stop"}
    if model.server == "api.openai.com":  # OpenAI's reasoning models reject `max_tokens`, which other servers need
        renamed["max_tokens"] = "max_completion_tokens"
    return {renamed.get(name, name): value for name, value in params.items() if name in accepted}


def chat_tool_choice(choice: str) -> str | Body:
    """Convert `choice`, which is "required" or a tool's name, to the `tool_choice` format of chat completions."""
    return choice if choice == "required" else {"type": "function", "function": {"name": choice}}


def model_reply(protocol: WireProtocol, body: Any, request: WireRequest) -> ModelReply:
    """Parse the body of a successful response. Raise `ModelError` if it reports an error, or is not a reply."""
    if fault := protocol.read_error(200, body):
        raise model_error(fault.status, body if body.get("error") else {"error": vars(fault)}, {})
    try:
        reply = protocol.read_reply(body, request)
    except UNREADABLE as error:
        raise model_error(None, body, {}) from error
    reasoned = reply.reasoned or bool(reply.usage.reasoning_tokens) or has_reasoning(reply.message)
    reason = None if reply.finish_reason == "content_filter" else reply.stop_reason  # Gemini has many words for that
    return ModelReply(
        reply.message,
        reply.usage,
        model=reply.model,
        id=reply.id,
        finish_reason=reply.finish_reason,
        service_tier=reply.service_tier,
        billed_usd=reply.billed_usd,
        unfinished=why_unfinished(reason or reply.finish_reason, reply.message, reasoned=reasoned),
    )


def request_error_of(response: object) -> type[Exception]:
    """Return the connection error class of the HTTP library that made `response`.

    The library is httpx or httpx2, depending on the version of the provider's SDK.
    """
    error: type[Exception] = sys.modules[type(response).__module__.partition(".")[0]].RequestError
    return error


class HostedModel(Model):
    """A model that is called over HTTP.

    A subclass sets `provider` and `default_url`, and implements `_build_body` and `_exchange`. The key and the address
    default to the environment variables `<PROVIDER>_API_KEY` and `<PROVIDER>_BASE_URL`.
    """

    default_url: str

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        params: dict[str, Any] | None = None,
    ) -> None:
        self.name, self._base_url, self._api_key, self._params = name, base_url, api_key, params or {}

    @property
    def base_url(self) -> str:
        return self._base_url or os.environ.get(self._env_name("BASE_URL")) or self._default_url()

    @property
    def server(self) -> str | None:
        return urlsplit(self.base_url).hostname

    @property
    def identity(self) -> list[Any]:
        return [*super().identity, self.base_url, self._params]

    @property
    def sdk(self) -> str:
        """The name of the Python package that this model imports when it is first called."""
        return self.provider

    @property
    def accepted_params(self) -> list[str]:
        """The names of the parameters that this model's API is known to accept.

        If a prompt's parameters were written for another provider, any parameter that is not in this list is dropped.
        """
        return _ACCEPTED_PARAMS[self.provider]

    def check(self) -> None:
        self._check_credentials()
        if not self.base_url.startswith(("http://", "https://")):
            source = "base_url" if self._base_url else self._env_name("BASE_URL")
            raise CheckreinError(f"{source} is {self.base_url!r}. It must start with http:// or https://.")

    async def complete(self, request: ModelRequest) -> ModelReply:
        self.check()
        messages, params = since_restart(request.messages), self.params_of(request)
        body = self._build_body(dataclasses.replace(request, messages=messages, params=params))
        relay = StreamRelay(request.on_text, request.on_call)
        reply = await relay.run(self._guarded_exchange(body, relay))
        usage = reply.usage
        if usage.input_tokens is None or usage.output_tokens is None:
            usage = await call_nonblocking(fill_in_usage, request, reply)
        return dataclasses.replace(reply, usage=usage, first_token_seconds=relay.first_token_seconds)

    def params_of(self, request: ModelRequest) -> dict[str, Any]:
        """Return the request's parameters merged with this model's own, which take precedence.

        A `tools` parameter lists the provider's built-in tools, which are sent in addition to the agent's.
        """
        given, source = request.params, request.params_for
        if isinstance(source, HostedModel) and (source.provider, source._address) != (self.provider, self._address):
            given = translate_params(given, source, self)
        params = given | self._params
        params.pop("tools", None)
        listed = [*(given.get("tools") or ()), *(self._params.get("tools") or ())]
        if tools := [tool for index, tool in enumerate(listed) if tool not in listed[:index]]:
            return params | {"tools": tools}
        # Providers reject these in a request with no tools.
        tool_params = () if request.tools else ("tool_choice", "parallel_tool_calls")
        return {name: value for name, value in params.items() if name not in tool_params}

    @abstractmethod
    def _build_body(self, request: ModelRequest) -> dict[str, Any]:
        """Return the JSON body for a request."""

    @abstractmethod
    async def _exchange(self, body: dict[str, Any], relay: StreamRelay) -> ModelReply:
        """Post `body` to the provider, and parse the reply.

        This method runs on the shared background event loop of `network.py`.
        """

    async def _guarded_exchange(self, body: dict[str, Any], relay: StreamRelay) -> ModelReply:
        # The call already has a span, so suppress the SDK's instrumentations. This lasts only for this asyncio task.
        context.attach(context.set_value(context._SUPPRESS_INSTRUMENTATION_KEY, True))
        try:
            with bypass_hooks():
                return await self._exchange(body, relay)
        except (json.JSONDecodeError, UnicodeDecodeError, LookupError, AttributeError, TypeError) as error:
            raise ModelError(
                f"{self._address} gave a reply that cannot be read: {describe_exception(error)}"
            ) from error

    async def _relay_events(
        self,
        events: AsyncIterable[Body],
        reader: StreamReader,
        relay: StreamRelay,
        lost: tuple[type[Exception], ...] = (),
    ) -> Body:
        """Read a streamed reply's `events`, and pass its text and tool calls to `relay` as they arrive.

        Return the body of the whole reply, assembled from the events. `lost` lists the exception classes that mean the
        connection was lost.
        """
        try:
            async for event in events:
                text = reader.add(event)
                if reader.has_output:
                    relay.output_received(text)
                for call in reader.new_calls():
                    relay.call_received(call)
        except lost as error:
            if not reader.finished:  # once it has finished, only the usage can be lost
                raise self._connection_error(error) from error
        body = reader.body()
        if not reader.finished and not body.get("error"):
            raise self._truncated_stream_error()
        return body

    @property
    def _address(self) -> str:
        """The host and port, without any password in the URL."""
        return urlsplit(self.base_url).netloc.rpartition("@")[2]

    def _connection_error(self, error: Exception) -> ModelError:
        return ModelError(f"The connection to {self._address} failed: {describe_exception(error.__cause__ or error)}")

    def _truncated_stream_error(self) -> ModelError:
        return ModelError(f"The stream from {self._address} ended before the reply did.")

    def _default_url(self) -> str:
        return self.default_url

    def _check_credentials(self) -> None:
        self._key()

    def _key(self) -> str:
        if key := (self._api_key or os.environ.get(self._env_name("API_KEY"), "")).strip():
            return key
        raise CheckreinError(
            f"The model {self.prefix}:{self.name} needs a key. Set {self._env_name('API_KEY')}; "
            f"for a local server at {self._env_name('BASE_URL')}, any text will do."
        )

    def _env_name(self, suffix: str) -> str:
        return f"{self.provider.upper()}_{suffix}"
