"""The types that a handler receives and returns. They are the same for every HTTP client library.

A handler is a function that sees each model call before it is sent, and may change it or answer it.
"""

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
    """One attempt at a model call. If an SDK retries the call, each retry is a new `HttpCall`.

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
        """The parsed request. Reading this raises one of the exceptions in `UNREADABLE` if the body is malformed."""
        return self.protocol.read_request(self.url, self.body)

    def encode_body(self) -> bytes:
        """Return the body as JSON. A call that no handler has changed is sent with its original bytes instead."""
        return to_json(self.body).encode()


@dataclass(frozen=True)
class HttpReply:
    """A reply that a handler gives instead of the provider, so that no connection is opened.

    Attributes:
        body: The whole body, or the chunks of a stream. It is not compressed.
        status: The HTTP status.
        content_type: The value of the `Content-Type` header.
        headers: Other headers.
        attributes: Attributes to set on the call's span.
        parent: The OpenTelemetry context in which to start the span, if this thread does not have the task's context.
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
        """The body as an iterable of chunks. An unstreamed body is a single chunk."""
        return (self.body,) if isinstance(self.body, bytes) else self.body

    @property
    def all_headers(self) -> dict[str, str]:
        """The headers that the client receives."""
        length = {"content-length": str(len(self.body))} if isinstance(self.body, bytes) else {}
        return {"content-type": self.content_type, **length, **self.headers}


class ReplyWatcher(Protocol):
    """Receives a reply as the application reads it, possibly on another thread.

    An exception from one of its methods is logged, and never reaches the application.
    """

    def on_start(self, status: int, headers: Mapping[str, str]) -> None:
        """Receive the reply's status, and its headers with lower-case names. This is not called if no reply arrives."""

    def on_chunk(self, chunk: bytes) -> None:
        """Receive the next part of the body, decompressed."""

    def on_end(self, error: BaseException | None) -> None:
        """Handle the end of the call. This is called exactly once.

        Even if `error` is None, the body may be incomplete: the application may have closed or discarded the reply
        early.
        """


@dataclass(frozen=True)
class Forward:
    """A handler's decision to pass a call on, to the next handler and then to the provider.

    Attributes:
        call: The call, which may be changed with `dataclasses.replace`.
        watcher: An object that receives the reply, whether it comes from the provider or from a later handler.
        attributes: Attributes to set on the call's span.
        parent: The OpenTelemetry context in which to start the span, if this thread does not have the task's context.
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
