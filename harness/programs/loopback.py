"""The loopback server to which programs send their model calls and spans. Each checkrein process has at most one.

Each request handler is mounted at a random, secret path. A request without such a path is refused before its body is
read, so other users of the machine cannot use the server.
"""

import contextlib
import contextvars
import logging
import os
import secrets
import socketserver
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from http.server import BaseHTTPRequestHandler
from typing import Any

from ...core.jsontext import to_json

MAX_BODY_BYTES = 64 << 20
IDLE_SECONDS = 300
# These describe one connection, and so a proxy does not pass them on.
CONNECTION_HEADERS = frozenset(
    {"connection", "content-length", "expect", "host", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"}
)

logger = logging.getLogger("checkrein")


class BadBodyError(ValueError):
    """A request's body is too large, or is not framed or compressed as its headers say."""


class LoopbackRequest(BaseHTTPRequestHandler):
    """An HTTP request, with the methods that answer it. The secret prefix is removed from `path` for the handler."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = IDLE_SECONDS
    server: "_LoopbackServer"

    def read_body(self) -> bytes:
        """Return the body, decompressed."""
        try:
            if "chunked" in self.headers.get("transfer-encoding", "").lower():
                body = bytearray()
                while size := int(self.rfile.readline(100).partition(b";")[0], 16):
                    body += self._read(size, MAX_BODY_BYTES - len(body))
                    self.rfile.readline(2)
                self.rfile.readline(2)
            else:
                body = bytearray(self._read(int(self.headers.get("content-length", 0)), MAX_BODY_BYTES))
            if self.headers.get("content-encoding") not in ("gzip", "deflate"):
                return bytes(body)
            del self.headers["content-encoding"]
            stream = zlib.decompressobj(zlib.MAX_WBITS | 32)  # which reads both formats
            plain = stream.decompress(body, MAX_BODY_BYTES)
            if not stream.eof:
                raise ValueError(f"it is cut short, or is larger than {MAX_BODY_BYTES >> 20} MiB")
            return plain
        except (ValueError, zlib.error) as error:
            raise BadBodyError(f"checkrein cannot read the request's body: {error}.") from error

    def reply(self, status: int, headers: Mapping[str, str], chunks: Iterable[bytes]) -> None:
        """Send a reply whose body is `chunks`. Each chunk is sent as soon as it is yielded."""
        self.send_response_only(status)
        for name, value in headers.items():
            if name.lower() not in CONNECTION_HEADERS:
                self.send_header(name, value)
        if self.command == "HEAD" or status in (204, 304):
            self.end_headers()
            return
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for chunk in filter(None, chunks):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")

    def refuse(self, status: int, message: str) -> None:
        """Send an error, and close the connection, since the request's body may be unread."""
        self.close_connection = True
        body = to_json({"error": {"message": message}}).encode()
        self.reply(status, {"content-type": "application/json", "x-should-retry": "false"}, [body])

    def log_message(self, format: str, *args: Any) -> None:
        """Log nothing, because a path holds a secret, and its query may hold a key."""

    def _read(self, size: int, limit: int) -> bytes:
        if not 0 <= size <= limit:
            raise ValueError(f"it is larger than {MAX_BODY_BYTES >> 20} MiB")
        return self.rfile.read(size)

    def _route(self) -> None:
        secret, slash, rest = self.path[1:].partition("/")
        if not (route := self.server.routes.get(secret)):
            self.refuse(404, "This address belongs to no running trial.")
            return
        self.path = slash + rest
        try:
            route(self)
        except BadBodyError as error:
            self.refuse(400, str(error))

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = _route


Route = Callable[[LoopbackRequest], None]


class _LoopbackServer(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 256

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), LoopbackRequest)
        self.routes: dict[str, Route] = {}  # by secret
        thread = threading.Thread(target=self.serve_forever, args=(60,), name="checkrein-loopback", daemon=True)
        contextvars.Context().run(thread.start)  # so that the thread inherits no trial's context

    def finish_request(self, request: Any, client_address: Any) -> None:
        with contextlib.suppress(OSError):  # the program has hung up, or was killed
            super().finish_request(request, client_address)

    def handle_error(self, request: Any, client_address: Any) -> None:
        logger.exception("checkrein could not answer a request from the target")


_servers: dict[int, _LoopbackServer] = {}  # by process id, since a forked child has no other threads
_starting = threading.Lock()


def mount(route: Route) -> tuple[str, Callable[[], object]]:
    """Serve `route` at a new secret path. Return the path's URL, and a function that stops serving it."""
    with _starting:
        if os.getpid() not in _servers:
            _servers[os.getpid()] = _LoopbackServer()
    server, secret = _servers[os.getpid()], secrets.token_hex(16)
    server.routes[secret] = route
    return f"http://127.0.0.1:{server.server_address[1]}/{secret}", lambda: server.routes.pop(secret, None)


@contextlib.contextmanager
def mounted(route: Route) -> Iterator[str]:
    """Serve `route` at a new secret path during the block, and yield that path's URL."""
    url, unmount = mount(route)
    try:
        yield url
    finally:
        unmount()
