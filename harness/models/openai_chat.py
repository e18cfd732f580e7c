"""The provider for OpenAI's chat completions and Responses APIs, at OpenAI or any compatible server."""

from __future__ import annotations

import copy
import dataclasses
import functools
import inspect
import os
import re
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any, Literal

from ...core.errors import CheckreinError, warn_once
from ...core.jsontext import parse_or_keep, to_json
from ...core.messages import Message, message_text
from ...tracing.protocols import WireProtocol, WireRequest
from ...tracing.protocols.openai_chat import OpenAIChat
from ...tracing.protocols.openai_responses import CHAT_ONLY_PARAMS, OpenAIResponses, needs_storage
from . import reasoning, schemas
from .base import ModelError, ModelReply, ModelRequest
from .faults import model_error
from .hosted import HostedModel, chat_tool_choice, model_reply, request_error_of
from .network import StreamRelay

if TYPE_CHECKING:
    from openai import AsyncOpenAI, AsyncStream

_CHAT, _RESPONSES = OpenAIChat(), OpenAIResponses()
_GPT_VERSION = re.compile(r"gpt-(\d)(?:\.(\d+))?(?!\d)")
_FIRST_FOR_RESPONSES = (5, 4)  # from this version on, chat completions refuses tools to a model that reasons
_POINTS_AT_RESPONSES = re.compile(r"v1/responses|responses api", re.IGNORECASE)

# The calls that a server refused on chat completions and then answered: its URL, the model, and whether it had tools.
_redirected: set[tuple[str, str, bool]] = set()


class OpenAIModel(HostedModel):
    """A model served by OpenAI, or by any compatible server.

    Args:
        name: The model's name at the server.
        base_url: The API's address. Defaults to OPENAI_BASE_URL, then to OpenAI's own.
        api_key: The API key. Defaults to OPENAI_API_KEY. For a local server that checks none, any text will do.
        params: Request parameters for this model only. They override the prompt's.
        api: "chat" for chat completions, or "responses" for the Responses API. By default, GPT-5.4 and later use the
            Responses API at OpenAI itself. Any other call uses chat completions, unless the server refuses it with an
            error that says to use the Responses API.

    Raises:
        CheckreinError: If `api` has any other value.
    """

    provider = "openai"
    default_url = "https://api.openai.com/v1"

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        params: dict[str, Any] | None = None,
        api: Literal["chat", "responses"] | None = None,
    ) -> None:
        if api not in ("chat", "responses", None):
            raise CheckreinError(f'The model openai:{name} has api={api!r}. Give "chat", "responses" or None.')
        super().__init__(name, base_url=base_url, api_key=api_key, params=params)
        self._api = api

    @property
    def identity(self) -> list[Any]:
        return [*super().identity, *([self._api] if self._api else ())]

    def api_for(self, request: ModelRequest) -> Literal["chat", "responses"]:
        """Return which of OpenAI's two APIs to try first for `request`: chat completions or Responses."""
        if self._api:
            return self._api
        if self._kind_of(request) in _redirected:
            return "responses"
        is_openai = f".{self.server}".endswith(".api.openai.com")  # a region has a host of its own
        if not is_openai or self._version < _FIRST_FOR_RESPONSES:
            return "chat"
        return "chat" if _chat_only(self.params_of(request)) else "responses"

    async def complete(self, request: ModelRequest) -> ModelReply:
        if self._api:
            return await super().complete(request)
        api = self.api_for(request)
        try:
            return await self._using(api).complete(request)
        except ModelError as error:
            if api != "chat" or error.fault != "bad_request" or not _POINTS_AT_RESPONSES.search(str(error)):
                raise
        reply = await self._using("responses").complete(request)
        _redirected.add(self._kind_of(request))
        return reply

    def _using(self, api: Literal["chat", "responses"]) -> OpenAIModel:
        model = copy.copy(self)
        model._api = api
        return model

    def _kind_of(self, request: ModelRequest) -> tuple[str, str, bool]:
        return self.base_url, self.name, bool(request.tools)

    @property
    def _version(self) -> tuple[int, int]:
        found = _GPT_VERSION.search(self.name)
        return (int(found[1]), int(found[2] or 0)) if found else (0, 0)

    @property
    def _protocol(self) -> WireProtocol:
        return _RESPONSES if self._api == "responses" else _CHAT

    def _build_body(self, request: ModelRequest) -> dict[str, Any]:
        address, params = self._address, dict(request.params)
        messages = [reasoning.for_server(message, address) for message in request.messages]
        if request.tool_choice:
            params["tool_choice"] = chat_tool_choice(request.tool_choice)
        if (schema := request.output_schema) and schema.get("type") == "object":
            strict = schemas.strict_form(schema)
            described = {"name": "answer", "schema": strict or schema, "strict": strict is not None}
            params["response_format"] = {"type": "json_schema", "json_schema": described}
        elif schema:
            messages.insert(0, {"role": "system", "content": schemas.schema_instruction(schema)})
        if self._api == "responses":
            params = self._responses_params(params)
            if not params["store"]:
                messages = list(map(_without_stored_reasoning, messages))
        stream = bool(request.on_text or request.on_call or params.get("stream"))
        tools = [vars(tool) for tool in request.tools]
        return self._protocol.write_request(WireRequest(self.name, messages, tools, params, stream))

    def _responses_params(self, given: dict[str, Any]) -> dict[str, Any]:
        """Return the `given` parameters in the form that the Responses API takes.

        The parameter `store` defaults to false, so that OpenAI does not keep the reply.
        """
        for name in _chat_only(given):
            warn_once(f"The Responses API has no parameter {name}, so it is not sent to openai:{self.name}.")
        params = {name: value for name, value in given.items() if name not in CHAT_ONLY_PARAMS}
        params["store"] = bool(params.get("store"))
        options = params.pop("stream_options", None) or {}
        if options := {name: value for name, value in options.items() if name != "include_usage"}:
            params["stream_options"] = options
        # Some servers return reasoning only on request, and reject that request for a model that does not reason.
        if not params["store"] and (self._version >= (5, 0) or re.match(r"o\d", self.name)):
            params.setdefault("include", ["reasoning.encrypted_content"])
        return params

    async def _exchange(self, body: dict[str, Any], relay: StreamRelay) -> ModelReply:
        import openai

        client = openai_client(self.base_url, self._key(), os.getpid())
        request = WireRequest(self.name, params=body)
        text = to_json(body)  # the SDK cannot encode every value, such as a lone surrogate
        payload: dict[str, Any] = {"content": text.encode()} if _posts_bytes() else {"body": parse_or_keep(text)}
        relay.start_clock()
        try:
            # The low-level `post` builds no typed objects, and bypasses instrumentations that cannot be suppressed.
            answer = await client.post(
                "/responses" if self._api == "responses" else "/chat/completions",
                cast_to=object,
                stream=bool(body.get("stream")),
                stream_cls=openai.AsyncStream[object],
                **payload,
            )
            if isinstance(answer, openai.AsyncStream):
                async with answer:
                    return await self._read_stream(answer, relay, request)
            return self._read_reply(answer, request)
        except openai.APIStatusError as error:
            raise model_error(error.status_code, error.body, error.response.headers) from error
        except openai.APIConnectionError as error:
            raise self._connection_error(error) from error
        except openai.APIError as error:
            raise model_error(None, error.body, {}) from error

    async def _read_stream(self, stream: AsyncStream[Any], relay: StreamRelay, request: WireRequest) -> ModelReply:
        import openai

        lost = (openai.APIConnectionError, request_error_of(stream.response))
        if "json" not in stream.response.headers.get("content-type", ""):
            reader = self._protocol.stream_reader(request)
            return self._read_reply(await self._relay_events(_events(stream), reader, relay, lost), request)
        try:  # an error, or a server that cannot stream
            await stream.response.aread()
        except lost as error:
            raise self._connection_error(error) from error
        reply = self._read_reply(stream.response.json(), request)
        relay.output_received(message_text(reply.message))
        return reply

    def _read_reply(self, body: Any, request: WireRequest) -> ModelReply:
        reply = model_reply(self._protocol, body, request)
        return dataclasses.replace(reply, message=reasoning.with_origin(reply.message, self._address))


async def _events(stream: AsyncStream[Any]) -> AsyncIterator[Any]:
    """Yield a stream's events as they were sent. Older SDKs wrap a named event, such as an error, with its name."""
    async for event in stream:
        yield event["data"] if isinstance(event, dict) and event.keys() == {"data", "event"} else event


def _chat_only(params: dict[str, Any]) -> list[str]:
    return [name for name in CHAT_ONLY_PARAMS if params.get(name) is not None]


def _without_stored_reasoning(message: Message) -> Message:
    return reasoning.without_thinking(message) if needs_storage(message) else message


@functools.cache
def _posts_bytes() -> bool:
    """Return whether the installed SDK takes a body that is already encoded. Older versions do not."""
    import openai

    return "content" in inspect.signature(openai.AsyncOpenAI.post).parameters


@functools.lru_cache(maxsize=32)
def openai_client(base_url: str, api_key: str, _process: int) -> AsyncOpenAI:
    """Return a shared SDK client.

    `_process` is part of the cache key, so that a child process gets its own client after `os.fork`.
    """
    import openai

    # Turn off the SDK's own retries: the harness retries, and records a span for each attempt.
    return openai.AsyncOpenAI(
        base_url=base_url, api_key=api_key, max_retries=0, http_client=openai.DefaultAsyncHttpxClient()
    )
