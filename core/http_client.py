"""The HTTP client for checkrein's own requests: to its server, webhooks, the dashboard and program targets.

Nothing here retries a request or follows a redirect. The harness's models, MCP servers and ClickHouse are reached
through their own libraries.
"""

import contextlib
import functools
import http.client
import ipaddress
import logging
import os
import ssl
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self
from urllib.parse import unquote, urlsplit

import urllib3
from urllib3.connection import HTTPConnection, HTTPSConnection

from .concurrency import RESPONSE_THREAD_NAME
from .tls import client_context

POOL_SIZE = 32
CONNECT_SECONDS = 30
CHUNK_BYTES = 64 << 10
STANDBY_CONNECTIONS = 8
STANDBY_MAX_IDLE_SECONDS = 20  # well below the idle timeout of the server and of common proxies
STANDBY_TIMEOUT_SECONDS = 3

_NETWORK_ERRORS = (OSError, http.client.HTTPException, urllib3.exceptions.HTTPError)


class NoResponseError(Exception):
    """A request that got no HTTP response. The message is a short cause, and never contains the URL."""


class NotConnectedError(NoResponseError):
    """A request that was never sent, because no connection could be made."""


def request_once(
    method: str,
    url: str,
    body: bytes | None = None,
    headers: Mapping[str, str] | None = None,
    *,
    timeout: float,
    use_proxy: bool = True,
) -> tuple[int, Mapping[str, str]]:
    """Send one request on a new connection, and return the response's status and headers without reading its body.

    The URL appears in no error and no log, because a webhook's URL is a secret.

    Args:
        method: The HTTP method.
        url: The full URL.
        body: The request's body.
        headers: The request's headers.
        timeout: Seconds to wait for the connection, and for each read.
        use_proxy: Whether to obey HTTP_PROXY, HTTPS_PROXY, NO_PROXY and the system's proxy settings.

    Raises:
        NoResponseError: If the connection failed or timed out.
    """
    try:
        with _urllib3_logs_hidden(), _manager(_proxy_for(url) if use_proxy else None) as manager:
            response = manager.request(
                method, url, body, headers=headers, timeout=timeout, retries=False, preload_content=False
            )
            response.close()
            return response.status, response.headers
    except _NETWORK_ERRORS as error:
        raise _no_response(error) from None


def health_status(url: str, *, timeout: float) -> int | None:
    """Send a GET request to `url`, a health check on this machine. Return the HTTP status, or None if no response came.

    An HTTPS server's certificate is not verified, because the certificate may not list the local address in `url`. That
    is safe, since the request carries no secret.
    """
    address = urlsplit(url)
    connection = http.client.HTTPConnection(address.netloc, timeout=timeout)
    if address.scheme == "https":
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        connection = http.client.HTTPSConnection(address.netloc, timeout=timeout, context=context)
    with contextlib.closing(connection), contextlib.suppress(*_NETWORK_ERRORS):
        connection.request("GET", address.path)
        return connection.getresponse().status
    return None


class StreamedResponse:
    """A response whose body is read as it arrives. Use it as a context manager.

    Attributes:
        status: The HTTP status.
        headers: The headers by lower-case name, without the content encoding.
    """

    def __init__(self, response: urllib3.BaseHTTPResponse) -> None:
        self._response, self.status = response, response.status
        self.headers = {name.lower(): value for name, value in response.headers.items()}
        self.headers.pop("content-encoding", None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._response.close()  # a connection whose body was read to the end is already back in its pool
        self._response.release_conn()

    @property
    def chunks(self) -> Iterator[bytes]:
        """The decompressed body. Reading it raises `NoResponseError` if the connection breaks."""
        response = self._response
        try:
            if response.chunked or not hasattr(response, "read1"):  # urllib3 before 2.2 lacks `read1`
                yield from response.stream(CHUNK_BYTES, decode_content=True)
            else:
                yield from iter(lambda: response.read1(CHUNK_BYTES, decode_content=True), b"")
        except _NETWORK_ERRORS as error:
            raise _no_response(error) from None


def open_stream(
    method: str, url: str, body: bytes | None, headers: Mapping[str, str], *, read_seconds: float
) -> StreamedResponse:
    """Send one request, and return once the response's headers have arrived.

    Connections are reused. Proxy settings are obeyed, unless the URL is a loopback address. The URL appears in no error
    and no log.

    Raises:
        NoResponseError: If the connection failed or timed out.
    """
    timeout = urllib3.Timeout(connect=CONNECT_SECONDS, read=read_seconds)
    try:
        manager = _shared_manager(None if is_loopback(url) else _proxy_for(url), os.getpid())
        with _urllib3_logs_hidden():
            response = manager.urlopen(
                method, url, False, body=body, headers=headers, timeout=timeout, retries=False, preload_content=False
            )
    except _NETWORK_ERRORS as error:
        raise _no_response(error) from None
    return StreamedResponse(response)


def is_loopback(url: str) -> bool:
    """Return whether a URL names this machine's loopback interface."""
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _no_response(error: BaseException) -> NoResponseError:
    unsent = (urllib3.exceptions.ConnectTimeoutError, urllib3.exceptions.ProxyError, urllib3.exceptions.SSLError)
    cause = error
    while not isinstance(cause, OSError) and (inner := cause.__cause__ or cause.__context__):
        cause = inner
    kind = NotConnectedError if isinstance(error, unsent) else NoResponseError
    return kind(getattr(cause, "strerror", None) or type(cause).__name__)


def _proxy_for(url: str) -> str | None:
    """Return the URL of the proxy that is configured for `url`, or None if there is none."""
    from urllib.request import getproxies, proxy_bypass

    address = urllib3.util.parse_url(url)
    proxy = getproxies().get(address.scheme or "")
    if not proxy or proxy_bypass(address.netloc or ""):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _manager(proxy: str | None) -> urllib3.PoolManager:
    if proxy is None:
        return urllib3.PoolManager(maxsize=POOL_SIZE)
    login = urllib3.util.parse_url(proxy).auth
    headers = urllib3.make_headers(proxy_basic_auth=login and unquote(login))
    return urllib3.ProxyManager(proxy, proxy_headers=headers, maxsize=POOL_SIZE)


@functools.lru_cache(maxsize=8)
def _shared_manager(proxy: str | None, _process: int) -> urllib3.PoolManager:
    """Return the cached connection pool for `proxy`.

    `_process` is the process id. It is part of the cache key, since a forked child needs its own connections.
    """
    return _manager(proxy)


@contextlib.contextmanager
def _urllib3_logs_hidden() -> Iterator[None]:
    """Drop the records that urllib3 logs on this thread, since they contain the URL."""
    thread = threading.get_ident()
    loggers = [logging.getLogger(name) for name in ("urllib3.connection", "urllib3.connectionpool")]

    def is_from_other_thread(record: logging.LogRecord) -> bool:
        return threading.get_ident() != thread

    for logger in loggers:
        logger.addFilter(is_from_other_thread)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeFilter(is_from_other_thread)


class HttpClient:
    """A client for many requests to one server. It ignores proxy settings.

    Connections are kept by process id, because a forked child must not share its parent's.
    """

    def __init__(self, address: urllib3.util.Url, headers: Mapping[str, str]) -> None:
        self.url = address._replace(auth=None).url.rstrip("/")
        self._address, self._headers = address, headers
        self._tls: dict[str, Any] = {"ssl_context": client_context()} if address.scheme == "https" else {}
        self._base_path = (address.path or "").rstrip("/")
        self._pools: dict[int, urllib3.HTTPConnectionPool] = {}
        self._standby_by_process: dict[int, deque[tuple[HTTPConnection, float]]] = {}

    def post(self, path: str, body: bytes, *, connect_seconds: float, read_seconds: float) -> urllib3.BaseHTTPResponse:
        """Send a POST request and return the response.

        Raises:
            urllib3.exceptions.HTTPError: If no response came.
        """
        if os.getpid() not in self._pools:
            self._pools = {os.getpid(): urllib3.connection_from_url(self.url, maxsize=POOL_SIZE, **self._tls)}
        timeout = urllib3.Timeout(connect=connect_seconds, read=read_seconds)
        pool = self._pools[os.getpid()]
        return pool.urlopen("POST", self._base_path + path, body, self._headers, retries=False, timeout=timeout)

    def post_without_waiting(self, path: str, body: bytes, fallback: Callable[[], None]) -> None:
        """Send a small POST request on a connection that `open_standby_connections` opened, and return at once.

        Once the request is written, the operating system delivers it even if this process is killed. Another thread
        reads the response. Unless the server responds with 200, `fallback` is called, either at once or from that
        thread.
        """
        try:
            connection, _ = self._standby.pop()
        except IndexError:
            return fallback()
        try:
            connection.request("POST", self._base_path + path, body, self._headers)
            threading.Thread(target=self._read_response, args=(connection, fallback), name=RESPONSE_THREAD_NAME).start()
        except (RuntimeError, *_NETWORK_ERRORS):  # RuntimeError: no thread can start while Python exits
            self._fail(connection, fallback)

    def open_standby_connections(self) -> None:
        """Open the connections for `post_without_waiting`, and replace those that have been idle for too long."""
        with contextlib.suppress(IndexError, *_NETWORK_ERRORS):
            for _ in range(len(self._standby)):
                connection, idle_since = self._standby.popleft()
                is_recent = time.monotonic() - idle_since < STANDBY_MAX_IDLE_SECONDS
                if is_recent and len(self._standby) < STANDBY_CONNECTIONS:
                    self._standby.append((connection, idle_since))
                else:
                    connection.close()
            for _ in range(STANDBY_CONNECTIONS - len(self._standby)):
                self._standby.append((self._connect(), time.monotonic()))

    def close_standby_connections(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                self._standby.pop()[0].close()

    @property
    def _standby(self) -> deque[tuple[HTTPConnection, float]]:
        """This process's open connections for `post_without_waiting`, each with the time at which it became idle."""
        return self._standby_by_process.setdefault(os.getpid(), deque())

    def _connect(self) -> HTTPConnection:
        kind = HTTPSConnection if self._address.scheme == "https" else HTTPConnection
        host = str(self._address.host).strip("[]")
        connection = kind(host, self._address.port, timeout=STANDBY_TIMEOUT_SECONDS, **self._tls)
        connection.connect()
        return connection

    def _read_response(self, connection: HTTPConnection, fallback: Callable[[], None]) -> None:
        with contextlib.suppress(*_NETWORK_ERRORS):
            if connection.getresponse().status == 200:
                if not connection.is_closed:
                    self._standby.append((connection, time.monotonic()))
                return
        self._fail(connection, fallback)

    def _fail(self, connection: HTTPConnection, fallback: Callable[[], None]) -> None:
        connection.close()
        self.close_standby_connections()  # the others are probably dead too
        fallback()
