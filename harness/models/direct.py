"""The base class of hosted models that are called without their provider's SDK."""

import dataclasses
import functools
import os
from abc import abstractmethod
from collections.abc import AsyncIterator
from typing import Any

from ...core.errors import warn_once
from ...core.jsontext import to_json
from ...core.messages import message_text
from ...tracing.protocols import Body, StreamReader, WireProtocol, WireRequest, parse_body
from . import reasoning, schemas
from .base import ModelError, ModelReply, ModelRequest
from .faults import model_error
from .hosted import HostedModel, chat_tool_choice, model_reply, request_error_of
from .network import StreamRelay


class DirectModel(HostedModel):
    """A hosted model that is called with a plain HTTP client instead of its provider's SDK.

    A `WireProtocol` builds each request's body. The request is posted once, with no retries.
    """

    @property
    def sdk(self) -> str:
        return "openai"  # for its HTTP client

    @property
    def _origin(self) -> str:
        """Identify the server that this model's replies come from. By default, this is its host and port.

        A reply's signed reasoning is sent back only to a model with the same origin.
        """
        return self._address

    @abstractmethod
    def _protocol(self) -> WireProtocol:
        """Return the `WireProtocol` that builds the request and parses the reply of one call."""

    @abstractmethod
    def _url(self, *, stream: bool) -> str:
        """Return the URL of a call."""

    @abstractmethod
    async def _credentials(self, url: str, content: bytes) -> dict[str, str]:
        """Return the headers that authorize a request."""

    @abstractmethod
    def _enforced_schema(self, schema: schemas.Schema, request: ModelRequest) -> schemas.Schema | None:
        """Return the output `schema` in a form that the provider can enforce.

        Return None if the provider cannot enforce it. The schema is then described in the prompt instead.
        """

    def _build_body(self, request: ModelRequest) -> Body:
        protocol, params = self._protocol(), dict(request.params)
        stream = bool(params.pop("stream", None) or request.on_text or request.on_call)
        for name in [name for name in params if protocol.param_paths.get(name, name) is None]:
            if params.pop(name) is not None:
                warn_once(f"The API of {self.prefix}:{self.name} has no parameter {name}, so it is not sent.")
        if request.tools and request.tool_choice:
            params["tool_choice"] = chat_tool_choice(request.tool_choice)
        messages = [reasoning.for_server(message, self._origin) for message in request.messages]
        schema = request.output_schema
        enforced = self._enforced_schema(schema, request) if schema else None
        if schema and not enforced:
            messages.insert(0, {"role": "system", "content": schemas.schema_instruction(schema)})
        tools = [vars(tool) for tool in request.tools]
        body = protocol.write_request(WireRequest(self.name, messages, tools, params, output_schema=enforced))
        return body | {"stream": stream}  # `_exchange` moves this to the URL

    async def _exchange(self, body: Body, relay: StreamRelay) -> ModelReply:
        protocol, url = self._protocol(), self._url(stream=body.pop("stream"))
        request, content, client = protocol.read_request(url, body), to_json(body).encode(), _client(os.getpid())
        headers = {"content-type": "application/json"} | await self._credentials(url, content)
        sent = client.build_request("POST", url, content=content, headers=headers)
        lost = request_error_of(sent)
        relay.start_clock()
        try:
            response = await client.send(sent, stream=True)
            try:
                is_json = "json" in response.headers.get("content-type", "")
                if is_stream := request.stream and response.is_success and not is_json:
                    reader = protocol.stream_reader(request)
                    answer = await self._relay_events(self._events(response, reader), reader, relay, (lost,))
                else:
                    answer = parse_body(await response.aread())
            finally:
                await response.aclose()
        except lost as error:
            raise self._connection_error(error) from error
        if not response.is_success:
            answer = answer[-1] if answer and isinstance(answer, list) else answer
            described = protocol.with_headers(answer, response.headers) if isinstance(answer, dict) else answer
            raise model_error(response.status_code, described, response.headers)
        reply = model_reply(protocol, answer, request)
        if request.stream and not is_stream:  # a server that cannot stream
            relay.output_received(message_text(reply.message))
        return dataclasses.replace(reply, message=reasoning.with_origin(reply.message, self._origin))

    async def _events(self, response: Any, reader: StreamReader) -> AsyncIterator[Body]:
        try:
            async for data in response.aiter_bytes():
                for event in reader.decode(data) if data else ():
                    yield event
            for event in reader.decode(b""):
                yield event
        except ValueError as error:
            raise ModelError(f"{self._address} gave a stream that cannot be read: {error}") from error


@functools.cache
def _client(_process: int) -> Any:
    """Return a shared HTTP client, with the `openai` package's timeouts and limits.

    `_process` is part of the cache key, so that a child process gets its own client after `os.fork`.
    """
    import openai

    return openai.DefaultAsyncHttpxClient(follow_redirects=False)  # a redirect would take the key to another host
