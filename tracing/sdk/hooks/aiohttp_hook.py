"""The hook in aiohttp's client."""

import asyncio
import functools
import http.client
import inspect
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from .aws_signing import signature_headers
from .calls import HttpCall, HttpReply
from .dispatch import HttpExchange, is_hooked, read_call
from .urls import with_secrets

_NO_LIMIT = 2**40  # bytes; an answer is already in memory, so its reader never has to pause


def hook_aiohttp(aiohttp: Any) -> None:
    """Hook the module `aiohttp`."""
    request = aiohttp.ClientSession._request

    @functools.wraps(request)
    async def hooked_request(session: Any, method: str, str_or_url: Any, **options: Any) -> Any:
        if (call := _read_call(session, method, str_or_url, options)) is None:
            return await request(session, method, str_or_url, **options)
        exchange, url = HttpExchange(call), session._build_url(str_or_url)
        with exchange.sending():
            if exchange.reply:
                response = _build_answer(aiohttp, session, url, exchange.reply)
            elif exchange.call == call:
                response = await request(session, method, str_or_url, **options)
            else:
                url = type(url)(with_secrets(exchange.call.url, str(url)), encoded=True)
                response = await request(session, method, url, **_with_body(session, str(url), options, exchange.call))
            if exchange.needs_review:
                reply = exchange.review(response.status, response.headers, await response.read())
                return _build_answer(aiohttp, session, url, reply)
            exchange.start(response.status, response.headers)
            if (body := getattr(response, "_body", None)) is not None:  # A middleware has read it.
                exchange.feed(body)
                exchange.end()
            elif exchange.is_watched:
                response.content = _WatchedReader(aiohttp, response.content, exchange)
            if exchange.reply:
                await _check_status(session, options, response)
        return response

    aiohttp.ClientSession._request = hooked_request


def _read_call(session: Any, method: str, str_or_url: Any, options: dict[str, Any]) -> HttpCall | None:
    try:
        if method.upper() != "POST" or not is_hooked(url := str(session._build_url(str_or_url))):
            return None
        body: Any = options.get("data")
        if options.get("json") is not None:
            body = (getattr(session, "_json_serialize_bytes", None) or session.json_serialize)(options["json"])
    except Exception:  # aiohttp raises its own error for a bad URL or body.
        return None
    body = getattr(body, "_value", body)  # a `Payload`
    if hasattr(body, "getvalue"):
        body = body.getvalue()
    return read_call(url, body)


def _with_body(session: Any, url: str, options: dict[str, Any], call: HttpCall) -> dict[str, Any]:
    headers = session._prepare_headers(options.get("headers"))
    headers.popall("content-length", None)
    headers.setdefault("content-type", "application/json")
    content = call.encode_body()
    headers.update(signature_headers(url, headers, content))
    return {**options, "json": None, "data": content, "headers": headers}


async def _check_status(session: Any, options: dict[str, Any], response: Any) -> None:
    """Apply aiohttp's `raise_for_status` option to a `response` that a handler gave in place of the provider."""
    if (check := options.get("raise_for_status")) is None:
        check = session._raise_for_status
    if callable(check):
        await check(response)
    elif check:
        response.raise_for_status()


def _build_answer(aiohttp: Any, session: Any, url: Any, reply: HttpReply) -> Any:
    """Build an aiohttp response from `reply`, without opening a connection.

    If `reply` stands for a timeout or a failed connection, raise aiohttp's error for that instead.
    """
    from multidict import CIMultiDict, CIMultiDictProxy

    if reply.failure == "timeout":
        raise aiohttp.ServerTimeoutError("The request timed out.")
    if reply.failure:
        raise aiohttp.ServerDisconnectedError()
    loop = asyncio.get_running_loop()
    known = {
        "request_info": aiohttp.RequestInfo(url, "POST", CIMultiDictProxy(CIMultiDict()), url),
        "traces": [],
        "loop": loop,
        "session": session,
        "stream_writer": SimpleNamespace(output_size=0),
    }
    parameters = inspect.signature(aiohttp.ClientResponse).parameters.values()  # They differ between versions.
    keywords = {each.name: known.get(each.name) for each in parameters if each.kind is each.KEYWORD_ONLY}
    response = session._response_class("POST", url, **keywords)
    response.version, response.status = aiohttp.HttpVersion11, reply.status
    response.reason = http.client.responses.get(reply.status, "")
    response._headers = CIMultiDictProxy(CIMultiDict(reply.all_headers))
    response._raw_headers = tuple((name.encode(), value.encode()) for name, value in reply.all_headers.items())
    connection = SimpleNamespace(_reading_paused=False, resume_reading=lambda **_: None)
    response.content = aiohttp.StreamReader(connection, _NO_LIMIT, loop=loop)
    for chunk in reply.chunks:
        response.content.feed_data(chunk)
    response.content.feed_eof()
    return response


class _WatchedReader:
    """A wrapper around aiohttp's `StreamReader` that passes each chunk to `exchange` as the application reads it."""

    def __init__(self, aiohttp: Any, reader: Any, exchange: HttpExchange) -> None:
        self._streams, self._reader, self._exchange = aiohttp.streams, reader, exchange

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self._reader, name)
        if name in ("read", "readany", "readline", "readuntil", "readexactly", "readchunk"):
            return functools.partial(self._read, attribute)
        return attribute

    def __aiter__(self) -> Any:
        return self._streams.AsyncStreamIterator(self.readline)

    def iter_any(self) -> Any:
        return self._streams.AsyncStreamIterator(self.readany)

    def iter_chunked(self, n: int) -> Any:
        return self._streams.AsyncStreamIterator(lambda: self.read(n))

    def iter_chunks(self) -> Any:
        return self._streams.ChunkTupleAsyncStreamIterator(self)

    def read_nowait(self, n: int = -1) -> bytes:
        chunk: bytes = self._reader.read_nowait(n)
        self._report(chunk)
        return chunk

    def set_exception(self, *arguments: Any) -> None:
        """Report that the call has ended. aiohttp calls this method when a response is closed or released."""
        self._exchange.end()
        self._reader.set_exception(*arguments)

    async def _read(self, method: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        try:
            result = await method(*arguments, **options)
        except BaseException as error:
            self._exchange.end(error)
            raise
        self._report(result[0] if isinstance(result, tuple) else result)
        return result

    def _report(self, chunk: bytes) -> None:
        self._exchange.feed(chunk)
        if self._reader.at_eof():
            self._exchange.end()
