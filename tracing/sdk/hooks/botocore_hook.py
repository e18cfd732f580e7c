"""The hook in botocore.

Handlers run before each attempt is signed. So a changed request gets a valid signature, and a call that a handler
answers needs no credentials.
"""

import functools
import io
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

from .calls import HttpCall, HttpReply
from .dispatch import HttpExchange, is_hooked, read_call
from .urls import with_secrets

_EXCHANGE = "_checkrein_exchange"


def hook_botocore(endpoints: Any) -> None:
    """Hook the module `botocore.endpoint`."""
    create_request, send = endpoints.Endpoint.create_request, endpoints.Endpoint._send

    @functools.wraps(create_request)
    def hooked_create_request(endpoint: Any, params: dict[str, Any], operation_model: Any = None) -> Any:
        if (call := _read_call(params)) is None:
            return create_request(endpoint, params, operation_model)
        exchange = HttpExchange(call)
        if exchange.call != call:
            url = with_secrets(exchange.call.url, params["url"])
            params = {**params, "url": url, "body": exchange.call.encode_body()}
        with exchange.sending():
            # Without the operation, botocore emits no event, and so does not sign.
            request = create_request(endpoint, params, None if exchange.reply else operation_model)
        setattr(request, _EXCHANGE, exchange)
        return request

    @functools.wraps(send)
    def hooked_send(endpoint: Any, request: Any) -> Any:
        exchange: HttpExchange | None = vars(request).pop(_EXCHANGE, None)
        if exchange is None:
            return send(endpoint, request)
        with exchange.sending():
            response = _build_answer(request, exchange.reply) if exchange.reply else send(endpoint, request)
            if exchange.needs_review:
                return _build_answer(request, exchange.review(response.status_code, response.headers, response.content))
        exchange.start(response.status_code, response.headers)
        if (content := getattr(response, "_content", None)) is not None:
            exchange.feed(content)
            exchange.end()
        elif exchange.is_watched:
            response.raw = _WatchedBody(response.raw, exchange, response.headers.get("content-length"))
        return response

    endpoints.Endpoint.create_request, endpoints.Endpoint._send = hooked_create_request, hooked_send


def _read_call(params: dict[str, Any]) -> HttpCall | None:
    if params.get("method") != "POST" or not is_hooked(params["url"]):
        return None
    body = params["body"]
    if hasattr(body, "seekable") and body.seekable():
        file, position = body, body.tell()
        body = file.read()
        file.seek(position)
    return read_call(params["url"], body)


def _build_answer(request: Any, reply: HttpReply) -> Any:
    from botocore.awsrequest import AWSResponse
    from botocore.exceptions import EndpointConnectionError, ReadTimeoutError

    if reply.failure:
        raise (ReadTimeoutError if reply.failure == "timeout" else EndpointConnectionError)(endpoint_url=request.url)
    return AWSResponse(request.url, reply.status, reply.all_headers, _AnswerBody(reply.chunks))


class _AnswerBody(io.RawIOBase):
    """The body of a reply that a handler gave. It imitates the methods of urllib3's response that botocore uses."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks, self._rest = filter(None, chunks), b""

    def readable(self) -> bool:
        return True

    def read(self, size: int | None = -1) -> bytes:
        if size is None or size < 0:
            return b"".join(self.stream())
        data = self._rest or next(self._chunks, b"")
        self._rest = data[size:]
        return data[:size]

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def peek(self, _size: int = 0) -> bytes:
        """Return the next bytes without consuming them. Without this method, `readline` reads one byte at a time."""
        self._rest = self._rest or next(self._chunks, b"")
        return self._rest

    def stream(self, *_arguments: Any, **_options: Any) -> Iterator[bytes]:
        rest, self._rest = self._rest, b""
        if rest:
            yield rest
        yield from self._chunks


class _WatchedBody:
    """A wrapper around urllib3's response that passes each chunk to `exchange` as the application reads it."""

    def __init__(self, raw: Any, exchange: HttpExchange, length: str | None) -> None:
        self._raw, self._exchange = raw, exchange
        self._remaining = int(length) if length and length.isdigit() else None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._raw, name)

    # Python does not look for special methods through `__getattr__`.
    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[bytes]:
        return self._watch(self._raw)

    def __next__(self) -> bytes:
        if line := self.readline():
            return line
        raise StopIteration

    def stream(self, *arguments: Any, **options: Any) -> Iterator[bytes]:
        return self._watch(self._raw.stream(*arguments, **options))

    def _watch(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        try:
            for chunk in chunks:
                self._exchange.feed(chunk)
                yield chunk
        except BaseException as error:
            self._exchange.end(error)
            raise
        self._exchange.end()

    def read(self, amt: int | None = None, *arguments: Any, **options: Any) -> bytes:
        chunk = self._take(lambda: self._raw.read(amt, *arguments, **options), amt)
        if amt is None or amt < 0:
            self._exchange.end()
        return chunk

    read1 = read

    def readline(self, size: int | None = -1) -> bytes:
        return self._take(lambda: self._raw.readline(size), size)

    def _take(self, read: Callable[[], bytes], size: int | None) -> bytes:
        try:
            chunk = read()
        except BaseException as error:
            self._exchange.end(error)
            raise
        self._exchange.feed(chunk)
        if self._remaining is not None:
            self._remaining -= len(chunk)
        if (size != 0 and not chunk) or self._remaining == 0:
            self._exchange.end()
        return chunk

    def readinto(self, buffer: Any) -> int:
        chunk = self.read(len(buffer))
        buffer[: len(chunk)] = chunk
        return len(chunk)

    def readlines(self, hint: int | None = -1) -> list[bytes]:
        if hint is None or hint <= 0:
            return io.BytesIO(self.read()).readlines()
        return io.BytesIO(self.read(hint) + self.readline()).readlines()

    def close(self) -> None:
        self._exchange.end()
        self._raw.close()
