"""A model call as a handler sees it, whichever HTTP client makes it, and what the handler may do with it."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, Protocol

from opentelemetry.context import Context

from ....core.jsontext import to_json
from ...protocols import Body, WireProtocol, WireRequest
from ...span import Attributes


@dataclass(frozen=True)
class HttpCall:
    """One attempt at a model call. Each retry by an SDK is another.

    Attributes:
        protocol: The wire protocol that recognized the URL.
        url: The URL, without credentials or a query string. The hook puts both back if the URL is changed.
        body: The request's parsed JSON. Do not change it in place.
    """

    protocol: WireProtocol
    url: str
    body: Body = field(repr=False)

    @cached_property
    def request(self) -> WireRequest:
        """The request as its protocol reads it. This raises one of `UNREADABLE` if the body has another shape."""
        return self.protocol.read_request(self.url, self.body)

    def encode_body(self) -> bytes:
        """Return the body as JSON. A call that no handler has changed is sent with its original bytes instead."""
        return to_json(self.body).encode()


@dataclass(frozen=True)
class HttpReply:
    """A handler's answer in the provider's place. No connection is opened.

    Attributes:
        body: The whole body, or the chunks of a stream. It is not compressed.
        status: The HTTP status.
        content_type: The value of the `Content-Type` header.
        headers: Other headers.
        attributes: Attributes to set on the call's span.
        parent: The context in which the span starts, for a thread that lacks the task's own.
        failure: If set, there is no reply, and the client raises its own error for a timeout or a failed connection.
    """

    body: bytes | Iterable[bytes] = field(repr=False)
    status: int = 200
    content_type: str = "application/json"
    headers: Mapping[str, str] = field(default_factory=dict)
    attributes: Attributes = field(default_factory=dict)
    parent: Context | None = None
    failure: Literal["timeout", "connection"] | None = None

    @property
    def chunks(self) -> Iterable[bytes]:
        """The body as a stream."""
        return (self.body,) if isinstance(self.body, bytes) else self.body

    @property
    def all_headers(self) -> dict[str, str]:
        """The headers that the client receives."""
        length = {"content-length": str(len(self.body))} if isinstance(self.body, bytes) else {}
        return {"content-type": self.content_type, **length, **self.headers}


class ReplyWatcher(Protocol):
    """Sees a reply as the application reads it, possibly on another thread. An exception here is only logged."""

    def on_start(self, status: int, headers: Mapping[str, str]) -> None:
        """Receive the status, and the headers by lower-case name. A request that gets no reply skips this."""

    def on_chunk(self, chunk: bytes) -> None:
        """Receive the next part of the body, decompressed."""

    def on_end(self, error: BaseException | None) -> None:
        """Receive the end of the call, exactly once.

        No error does not mean that the body is whole: the application may have closed or dropped the reply early.
        """


@dataclass(frozen=True)
class Forward:
    """A handler's decision to pass a call on, to the next handler and then to the provider.

    Attributes:
        call: The call, which may be changed with `dataclasses.replace`.
        watcher: What sees the reply, whether the provider or a later handler gives it.
        attributes: Attributes to set on the call's span.
        parent: The context in which the span starts, for a thread that lacks the task's own.
        within: Returns a context manager that is entered while the request is sent.
        review: Sees the provider's whole reply, as bytes, before the application does. A stream is buffered. The
            function returns another reply, or None to keep this one. The span has the provider's reply in both cases.
    """

    call: HttpCall
    watcher: ReplyWatcher | None = None
    attributes: Attributes = field(default_factory=dict)
    parent: Context | None = None
    within: Callable[[], AbstractContextManager[object]] | None = None
    review: Callable[[HttpReply], HttpReply | None] | None = None


CallHandler = Callable[[HttpCall], HttpReply | Forward | None]
"""Answers a call, forwards it, or returns None to pass it on as it is.

It runs in the caller's thread and context, also for an async client. What it raises is raised from the HTTP client,
and no span is recorded. Most SDKs treat an `Exception` there as a connection error, and retry.
"""
