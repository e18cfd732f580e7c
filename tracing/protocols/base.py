"""The interface of a wire protocol, and provider-neutral types for requests, replies and errors.

A wire protocol is the format of one provider's HTTP API for calling a model.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from ...core.errors import CheckreinError
from ...core.jsontext import to_text
from ...core.messages import Message, ToolCall
from ...core.usage import Usage
from .sse import EventDecoder

Body = dict[str, Any]  # a request, a reply or an event, as parsed JSON


@dataclass(frozen=True)
class WireRequest:
    """A request to a model.

    Attributes:
        model: The model's name, from the body or the URL.
        messages: The conversation, system prompt included. An embeddings request has one user message for each input.
        tools: The application's tools, each with a `name`, a `description` and `parameters` (a JSON schema).
        params: Every other setting. A setting that chat completions also has uses that API's name, such as
            `max_tokens`, `stop` or `reasoning_effort`, and the rest keep the protocol's names. `tools` lists the
            provider's built-in tools.
        stream: Whether the reply is to be streamed.
        output_schema: The JSON schema that the provider is to enforce on the answer.
        state: References to what the provider stores, such as `previous_response_id`. `messages` lacks that content.
        url: The URL that the request was read from.
        body: The body that the request was read from.
    """

    model: str
    messages: list[Message] = field(default_factory=list)
    tools: list[dict[str, Any]] = field(default_factory=list)
    params: dict[str, Any] = field(default_factory=dict)
    stream: bool = False
    output_schema: dict[str, Any] | None = None
    state: dict[str, str] = field(default_factory=dict)
    url: str = field(default="", compare=False, repr=False)
    body: Body = field(default_factory=dict, compare=False, repr=False)


@dataclass(frozen=True)
class WireReply:
    """A model's reply.

    Attributes:
        message: The assistant's message. Content that only its own protocol can express, such as signed thinking, is
            kept under one of the keys in `reasoning.py`.
        usage: The provider's own counts.
        model: The model's name as the provider reports it.
        id: The provider's id for the reply.
        finish_reason: "stop", "tool_calls", "length" or "content_filter". Any other reason keeps the provider's own
            word.
        service_tier: The provider's service tier, such as "flex", which affects the price.
        billed_usd: The cost, if the provider reports it.
        stop_reason: The provider's own word for why the reply ended, if it may differ from `finish_reason`.
        embeddings: The vectors of an embeddings reply, each as it came: a list of numbers, or base64 text.
        reasoned: Whether the reply had reasoning that `message` does not keep.
    """

    message: Message
    usage: Usage = field(default_factory=Usage)
    model: str | None = None
    id: str | None = None
    finish_reason: str | None = None
    service_tier: str | None = None
    billed_usd: float | None = None
    stop_reason: str | None = None
    embeddings: list[Any] = field(default_factory=list)
    reasoned: bool = False


@dataclass(frozen=True)
class WireFault:
    """An error that a provider reports.

    Attributes:
        message: The provider's description.
        code: The provider's name for the error, such as `rate_limit_error`.
        status: The HTTP status. It is None for an error inside a successful response that names no status.
    """

    message: str
    code: str | None = None
    status: int | None = None


class StreamReader(ABC):
    """Joins the events of a streamed reply into the body that an unstreamed call returns.

    Give it either bytes with `feed`, or parsed events with `add`. A protocol that does not use server-sent events
    overrides `decode`.

    Attributes:
        finished: Whether the provider has ended the reply. Usage may still follow.
        has_output: Whether any text, reasoning or tool call has arrived.
    """

    def __init__(self) -> None:
        self.finished = self.has_output = False
        self._decoder = EventDecoder()
        self._complete_calls: list[ToolCall] = []

    def feed(self, data: bytes) -> None:
        """Add the next bytes of the response, which may be cut anywhere. Empty bytes mark the end."""
        for event in self.decode(data):
            self.add(event)

    def decode(self, data: bytes) -> list[Body]:
        """Parse the next bytes of the stream, and return the events that are now complete. Empty bytes mark the end."""
        return self._decoder.decode(data)

    @abstractmethod
    def add(self, event: Body) -> str:
        """Add one parsed event to the reply. Return the new answer text in that event, or "" if it has none."""

    @abstractmethod
    def body(self) -> Body:
        """Return the reply so far, in the form of an unstreamed body.

        If the stream reported an error, the body includes it, and `WireProtocol.read_error` will find it.
        """

    def new_calls(self) -> list[ToolCall]:
        """Return the tool calls that have finished streaming since this method was last called, in order."""
        calls, self._complete_calls = self._complete_calls, []
        return calls


class WireProtocol(ABC):
    """One provider's HTTP API for calling a model.

    No method changes its arguments, but a result may share objects with them. A method that parses a request or a reply
    raises one of the exceptions in `UNREADABLE` if the JSON does not have the expected shape.

    Attributes:
        name: The protocol's name in stored spans and in messages, such as `openai-chat`.
        provider: The `gen_ai.provider.name` of the company that defined it.
        operation: The `gen_ai.operation.name` of its calls.
        param_paths: The dotted path in the body of each parameter that is nested or renamed there. None
            means that the protocol has no such parameter.
    """

    name: ClassVar[str]
    provider: ClassVar[str]
    operation: ClassVar[Literal["chat", "embeddings"]] = "chat"
    param_paths: ClassVar[Mapping[str, str | None]] = {}

    @abstractmethod
    def matches(self, path: str) -> bool:
        """Return whether a POST to `path` may be a call in this protocol. `path` has no query and no final slash."""

    def accepts(self, url: str, body: Body) -> bool:
        """Return whether `body` is a request in this protocol, given that `matches` has accepted the path of `url`.

        The path alone is not enough, because other services use the same paths.
        """
        return True

    @abstractmethod
    def read_request(self, url: str, body: Body) -> WireRequest:
        """Parse a request."""

    @abstractmethod
    def write_request(self, request: WireRequest) -> Body:
        """Build the body of a request. `request.url` and `request.body` are not used."""

    @abstractmethod
    def read_reply(self, body: Body, request: WireRequest) -> WireReply:
        """Parse `body`, the provider's reply to `request`. Call `read_error` first, to rule out an error response."""

    @abstractmethod
    def write_reply(self, reply: WireReply, request: WireRequest) -> Body:
        """Build the body that this provider would send for `reply`, unstreamed.

        `reply` may have been read from another protocol. Unknown token counts are written as zero.
        """

    def stream_reader(self, request: WireRequest) -> StreamReader:
        """Return a new reader for the streamed reply to `request`."""
        raise CheckreinError(f"The protocol {self.name} has no streams.")

    def write_stream(self, body: Body, request: WireRequest) -> Iterator[bytes]:
        """Split the complete reply `body` into encoded stream events, from which a `StreamReader` can rebuild it."""
        raise CheckreinError(f"The protocol {self.name} has no streams.")

    def content_type(self, request: WireRequest) -> str:
        """Return the content type of a successful reply to `request`."""
        return "text/event-stream" if request.stream else "application/json"

    def read_error(self, status: int, body: Any, headers: Mapping[str, str] | None = None) -> WireFault | None:
        """Return the error that a response reports, or None. `body` is parsed JSON, or text if it is not JSON.

        An error can follow HTTP 200, so call this for every reply. Header names are in lower case.
        """
        detail = body.get("error") if isinstance(body, dict) else None
        if status < 400 and not detail:
            return None
        detail = detail or body
        fields = detail if isinstance(detail, dict) else {}
        names = (fields.get(key) for key in ("code", "type", "status"))
        inner_status = fields["code"] if isinstance(fields.get("code"), int) else None
        return WireFault(
            to_text(fields.get("message") or detail),
            next((name for name in names if name and isinstance(name, str)), None),
            status if status >= 400 else inner_status,
        )

    def write_error(self, fault: WireFault) -> tuple[dict[str, str], Body]:
        """Return `(headers, body)` for a response that reports `fault` in this provider's format.

        The headers do not include the content type.
        """
        kind = "server_error" if (fault.status or 500) >= 500 else "invalid_request_error"
        return {}, {"error": {"message": fault.message, "type": kind, "param": None, "code": fault.code}}

    def with_headers(self, body: Body, headers: Mapping[str, str]) -> Body:
        """Return the response `body`, adding any token counts or error code that is only in `headers`."""
        return body

    def split_headers(self, body: Body) -> tuple[dict[str, str], Body]:
        """Return `(headers, body)` for sending the unstreamed reply `body` to a client.

        Values that `with_headers` copied into the body are moved back to the headers. The headers do not include the
        content type.
        """
        return {}, body

    def with_model(self, url: str, body: Body, model: str) -> tuple[str, Body]:
        """Return the request's `(url, body)`, changed so that the request goes to `model`."""
        return url, body | {"model": model}

    def with_param(self, url: str, body: Body, name: str, value: Any) -> Body:
        """Return the request `body` with the parameter `name` set to `value`, or removed if `value` is None.

        `name` is either a name that `WireRequest.params` uses, such as `max_tokens`, or a dotted path in the body.

        Raises:
            CheckreinError: If the protocol has no such parameter.
        """
        path = self.param_paths.get(name, name)
        if path is None and value is not None:
            raise CheckreinError(f"The protocol {self.name} has no parameter {name}.")
        return body if path is None else with_value(body, path, value)


UNREADABLE = (LookupError, TypeError, AttributeError, ValueError)


def with_value(body: Body, path: str, value: Any) -> Body:
    """Return a copy of `body` with the value at a dotted path set, or removed if `value` is None."""
    key, _, rest = path.partition(".")
    if rest:
        inner = body.get(key)
        value = with_value(inner if isinstance(inner, dict) else {}, rest, value) or None
    return {name: kept for name, kept in body.items() if name != key} if value is None else body | {key: value}


def without(fields: Body, *names: str) -> Body:
    """Return a copy of `fields` without the keys in `names`, and without None values."""
    return {name: value for name, value in fields.items() if name not in names and value is not None}


def tool_spec(name: str, description: str | None, parameters: Body | None) -> Body:
    """Return a tool's definition in the form that `WireRequest.tools` uses."""
    return {"name": name, "description": description or "", "parameters": parameters or {"type": "object"}}


def finish_reason_of(reply: WireReply) -> str:
    """Return why `reply` ended, as one of the four reasons that every protocol can express.

    They are "stop", "tool_calls", "length" and "content_filter".
    """
    if reply.finish_reason in ("length", "content_filter"):
        return reply.finish_reason
    return "tool_calls" if reply.message.get("tool_calls") else "stop"


def new_id(prefix: str) -> str:
    """Return a random id, for a reply or a tool call that has none."""
    return prefix + os.urandom(12).hex()
