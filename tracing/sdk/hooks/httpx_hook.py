"""The hook in httpx and httpx2.

It wraps the transport that a client picks for each request. So it works with any transport, sees each retry and
redirect, and leaves the client's authentication, event hooks and logging as they are.
"""

import functools
import logging
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import aclosing, closing
from typing import Any

from .aws_signing import signature_headers
from .calls import HttpCall, HttpReply
from .dispatch import HttpExchange, is_hooked, read_call
from .urls import with_secrets

logger = logging.getLogger("checkrein")

# These call the application itself. Its route is not a provider even if it has a provider's path, and the model calls
# that the route makes must be seen.
_IN_PROCESS_TRANSPORTS = frozenset({"ASGITransport", "WSGITransport", "_TestClientTransport"})


def hook_httpx(httpx: Any) -> None:
    """Hook the module `httpx` or `httpx2`."""
    for client in (httpx.Client, httpx.AsyncClient):
        client._transport_for_url = _wrap(httpx, client._transport_for_url)


def _wrap(httpx: Any, original: Any) -> Any:
    @functools.wraps(original)
    def transport_for_url(client: Any, url: Any) -> Any:
        transport = original(client, url)
        if not is_hooked(str(url)) or type(transport).__name__ in _IN_PROCESS_TRANSPORTS:
            return transport
        return _HookedTransport(httpx, transport)

    return transport_for_url


def _may_be_json(request: Any) -> bool:
    """Return whether `request` is a POST whose body is already in memory or is declared to be JSON.

    No other body is read, since it could be a streamed upload that is too large to hold in memory.
    """
    is_in_memory = hasattr(request, "_content")
    return request.method == "POST" and (is_in_memory or "json" in request.headers.get("content-type", ""))


class _HookedTransport:
    """A wrapper around an httpx transport that passes one possible model call through the handlers."""

    def __init__(self, httpx: Any, transport: Any) -> None:
        self._httpx, self._transport = httpx, transport

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def handle_request(self, request: Any) -> Any:
        if not _may_be_json(request) or not (call := read_call(str(request.url), request.read())):
            return self._transport.handle_request(request)
        exchange = HttpExchange(call)
        with exchange.sending():
            if exchange.reply:
                response = self._answer(exchange.reply)
            else:
                response = self._transport.handle_request(self._changed(request, call, exchange))
            if exchange.needs_review:
                with closing(response):
                    return self._answer(exchange.review(response.status_code, response.headers, response.read()))
        return self._watch(response, exchange)

    async def handle_async_request(self, request: Any) -> Any:
        if not _may_be_json(request) or not (call := read_call(str(request.url), await request.aread())):
            return await self._transport.handle_async_request(request)
        exchange = HttpExchange(call)
        with exchange.sending():
            if exchange.reply:
                response = self._answer(exchange.reply)
            else:
                response = await self._transport.handle_async_request(self._changed(request, call, exchange))
            if exchange.needs_review:
                async with aclosing(response):
                    return self._answer(exchange.review(response.status_code, response.headers, await response.aread()))
        return self._watch(response, exchange)

    def _answer(self, reply: HttpReply) -> Any:
        if reply.failure == "timeout":
            raise self._httpx.ReadTimeout("The request timed out.")
        if reply.failure:
            raise self._httpx.ConnectError("The connection failed.")
        stream = _as_byte_stream(self._httpx, _AnswerStream)(reply.chunks)
        return self._httpx.Response(reply.status, headers=reply.all_headers, stream=stream)

    def _changed(self, request: Any, original: HttpCall, exchange: HttpExchange) -> Any:
        """Return the request to send: the application's own, or a copy with the handlers' changes."""
        if (call := exchange.call) == original:
            return request
        url, headers = with_secrets(call.url, str(request.url)), request.headers.copy()
        for name in ("content-length", "transfer-encoding"):
            headers.pop(name, None)
        content = call.encode_body()
        headers.update(signature_headers(url, headers, content))
        return self._httpx.Request("POST", url, headers=headers, content=content, extensions=request.extensions)

    def _watch(self, response: Any, exchange: HttpExchange) -> Any:
        if not exchange.is_watched:
            return response
        try:
            exchange.start(response.status_code, response.headers)
            if hasattr(response, "_content"):  # The transport has read the body, as a mock or a cache does.
                exchange.feed(response.content)
                exchange.end()
            else:
                decoder = None
                if encoding := response.headers.get("content-encoding"):
                    decoder = self._httpx.Response(200, headers={"content-encoding": encoding})._get_content_decoder()
                response.stream = _as_byte_stream(self._httpx, _WatchedStream)(response.stream, exchange, decoder)
        except Exception:
            logger.exception("checkrein could not read the reply to a model call")
            exchange.end()
        return response


@functools.cache
def _as_byte_stream(httpx: Any, stream: type) -> Any:
    """Return a subclass of the class `stream` that httpx accepts as both a sync and an async byte stream."""
    return type(stream.__name__, (stream, httpx.SyncByteStream, httpx.AsyncByteStream), {})


class _AnswerStream:
    """The body of a handler's answer."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = chunks

    def __iter__(self) -> Iterator[bytes]:
        yield from self._chunks

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for chunk in self._chunks:
            yield chunk


class _WatchedStream:
    """A wrapper around a reply's byte stream that passes each chunk to `exchange` as the application reads it."""

    def __init__(self, stream: Any, exchange: HttpExchange, decoder: Any) -> None:
        self._stream, self._exchange, self._decoder = stream, exchange, decoder

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def __iter__(self) -> Iterator[bytes]:
        try:
            for chunk in self._stream:
                self._report(chunk)
                yield chunk
        except BaseException as error:
            self._exchange.end(error)
            raise
        self._report(None)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            async for chunk in self._stream:
                self._report(chunk)
                yield chunk
        except BaseException as error:
            self._exchange.end(error)
            raise
        self._report(None)

    def close(self) -> None:
        self._exchange.end()
        self._stream.close()

    async def aclose(self) -> None:
        self._exchange.end()
        await self._stream.aclose()

    def _report(self, chunk: bytes | None) -> None:
        """Decompress `chunk` and pass it to the exchange. If `chunk` is None, report the end of the body."""
        try:
            if self._decoder:
                decoded = self._decoder.flush() if chunk is None else self._decoder.decode(chunk)
                for part in (decoded,) if isinstance(decoded, bytes) else decoded:  # httpx2 returns an iterator.
                    self._exchange.feed(part)
            elif chunk:
                self._exchange.feed(chunk)
        except Exception as error:  # The client's own decoder raises the same error to the application.
            self._exchange.end(error)
        if chunk is None:
            self._exchange.end()
