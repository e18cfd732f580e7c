"""The interface of a wire protocol, and the requests, replies and errors that are the same in all of them."""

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
        service_tier: The tier that decides the rates.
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
        """Return the events that these bytes complete. Empty bytes mark the end."""
        return self._decoder.decode(data)

    @abstractmethod
    def add(self, event: Body) -> str:
        """Add an event, and return the text that it adds to the answer."""

    @abstractmethod
    def body(self) -> Body:
        """Return the reply so far. If the stream reported an error, `WireProtocol.read_error` finds it there."""

    def new_calls(self) -> list[ToolCall]:
        """Return the tool calls that have finished streaming since this method was last called, in order."""
        calls, self._complete_calls = self._complete_calls, []
        return calls


class WireProtocol(ABC):
    """One provider's HTTP API for calling a model.

    No method changes its arguments, but a result may share parts with them. A reader that is given JSON of another
    shape raises one of `UNREADABLE`.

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
        """Return whether a POST to this path is a model call. The path has no query and no final slash."""

    def accepts(self, url: str, body: Body) -> bool:
        """Return whether a body sent to a matching path is this protocol's, since other services use such paths too."""
        return True

    @abstractmethod
    def read_request(self, url: str, body: Body) -> WireRequest:
        """Parse a request."""

    @abstractmethod
    def write_request(self, request: WireRequest) -> Body:
        """Build the body of a request. `request.url` and `request.body` are not used."""

    @abstractmethod
    def read_reply(self, body: Body, request: WireRequest) -> WireReply:
        """Parse the reply to `request`. Check `read_error` first."""

    @abstractmethod
    def write_reply(self, reply: WireReply, request: WireRequest) -> Body:
        """Build the unstreamed body of a reply, which may come from another protocol. Unknown counts become zero."""

    def stream_reader(self, request: WireRequest) -> StreamReader:
        """Return a new reader for the streamed reply to `request`."""
        raise CheckreinError(f"The protocol {self.name} has no streams.")

    def write_stream(self, body: Body, request: WireRequest) -> Iterator[bytes]:
        """Split the complete reply `body` into encoded stream events. Joining them again loses nothing."""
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
        """Return the headers, other than the content type, and the JSON body that report an error."""
        kind = "server_error" if (fault.status or 500) >= 500 else "invalid_request_error"
        return {}, {"error": {"message": fault.message, "type": kind, "param": None, "code": fault.code}}

    def with_headers(self, body: Body, headers: Mapping[str, str]) -> Body:
        """Return the response `body`, adding any token counts or error code that is only in `headers`."""
        return body

    def split_headers(self, body: Body) -> tuple[dict[str, str], Body]:
        """Return the headers, other than the content type, and the body to send for an unstreamed reply.

        This undoes `with_headers`.
        """
        return {}, body

    def with_model(self, url: str, body: Body, model: str) -> tuple[str, Body]:
        """Return the URL and the body of the same request to another model."""
        return url, body | {"model": model}

    def with_param(self, url: str, body: Body, name: str, value: Any) -> Body:
        """Return the body with a parameter set, or removed if `value` is None.

        `name` is as in `WireRequest.params`, or a dotted path in the body.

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
    """Return an entry of `WireRequest.tools`."""
    return {"name": name, "description": description or "", "parameters": parameters or {"type": "object"}}


def finish_reason_of(reply: WireReply) -> str:
    """Return why `reply` ended: "stop", "tool_calls", "length" or "content_filter".  All protocols have these."""
    if reply.finish_reason in ("length", "content_filter"):
        return reply.finish_reason
    return "tool_calls" if reply.message.get("tool_calls") else "stop"


def new_id(prefix: str) -> str:
    """Return a random id, for a reply or a tool call that has none."""
    return prefix + os.urandom(12).hex()
