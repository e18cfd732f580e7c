"""The recorder: a proxy between a command and the model providers.

It does for a command what `tracing.sdk.hooks` does for an HTTP client in this process. Each model call passes through
the handlers of the task that started the command, which record it, apply `--model` and `--param`, or replay it. The
handlers never see a request's headers or query, so no key is stored.
"""

import contextvars
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from urllib.parse import unquote, urlsplit

from ...core.errors import CheckreinError
from ...core.http_client import NoResponseError, StreamedResponse, open_stream
from ...tracing.sdk.hooks import HttpExchange, HttpReply, is_hooked, read_call, with_secrets
from ..requests import Halt
from .loopback import CONNECTION_HEADERS, LoopbackRequest

READ_SECONDS = 3_600  # the command's own client and the trial's time limit give up first

_AZURE = "AZURE_OPENAI_ENDPOINT"
# Each provider's default address, and the variables from which clients read another. The official SDK's comes first.
_PROVIDERS: tuple[tuple[str | None, tuple[str, ...]], ...] = (
    ("https://api.openai.com/v1", ("OPENAI_BASE_URL", "OPENAI_API_BASE")),
    ("https://api.anthropic.com", ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL", "ANTHROPIC_API_BASE")),
    ("https://generativelanguage.googleapis.com", ("GOOGLE_GEMINI_BASE_URL",)),
    (None, ("GOOGLE_VERTEX_BASE_URL",)),
    (None, (_AZURE,)),
)


def provider_urls(folder: Path) -> dict[str, str]:
    """Return the providers' real base URLs, by environment variable, such as OPENAI_BASE_URL.

    The recorder forwards a command's model calls to these URLs.

    Raises:
        CheckreinError: If a variable is not a URL. Also if a variable is set only in a `.env` file in `folder`: the
            recorder does not use a URL from that file, so it would send the API key meant for that URL to the
            provider's default host.
    """
    urls: dict[str, str] = {}
    in_files = _dotenv_variables(folder)
    for default, variables in _PROVIDERS:
        given = {name: value for name in variables if (value := os.environ.get(name, "").strip())}
        if default and (hidden := next((name for name in variables if name in in_files and not given), None)):
            raise CheckreinError(
                f"{in_files[hidden]} sets {hidden}, which checkrein must replace to record the command's model calls. "
                f"Export {hidden} in your shell too, so that checkrein knows where to send those calls."
            )
        has_azure = os.environ.get(_AZURE) or _AZURE in in_files
        if variables[0] == "OPENAI_BASE_URL" and has_azure and variables[0] not in given:
            urls |= given  # OpenAI's client for Azure prefers OPENAI_BASE_URL to its own endpoint
        elif url := next(iter(given.values()), default):
            urls |= {variables[0]: url} | given
    if bad := next((name for name, url in urls.items() if not url.startswith(("http://", "https://"))), None):
        raise CheckreinError(f"{bad} must start with http:// or https://.")
    return urls


def _dotenv_variables(folder: Path) -> dict[str, str]:
    """Map each variable that `.env` or `.env.local` in `folder` sets to the name of that file."""
    found = {}
    for path in (folder / ".env", folder / ".env.local"):
        for line in path.read_text("utf-8-sig", "replace").splitlines() if path.is_file() else ():
            name, _, value = line.strip().removeprefix("export ").partition("=")
            if value.strip("\"' "):
                found[name.strip()] = path.name
    return found


class ProviderProxy:
    """The HTTP proxy that records the model calls of one execution of a command. Create it in the task's context.

    Args:
        urls: The providers' base URLs, by environment variable. A request's path starts with that variable's name, as
            in `/OPENAI_BASE_URL/chat/completions`.
        is_offline: Whether to refuse the requests that are not model calls, instead of forwarding them.
        stop: A function that ends the command. If a handler raises an error, the proxy calls `stop(error)` from one of
            its own threads.
    """

    def __init__(self, urls: Mapping[str, str], is_offline: bool, stop: Callable[[BaseException], None]) -> None:
        self._urls, self._is_offline, self._stop = urls, is_offline, stop
        self._context = contextvars.copy_context()
        self._open: set[HttpExchange] = set()
        self._lock = threading.RLock()  # held while an exchange is told of its reply, which `close` must not interrupt
        self._is_closed = False

    def __call__(self, request: LoopbackRequest) -> None:
        variable, _, path = request.path[1:].partition("/")
        if variable not in self._urls or ".." in unquote(path.partition("?")[0]).split("/"):
            request.refuse(404, "checkrein forwards only to a provider's base URL.")
            return
        try:
            self._context.copy().run(self._serve, request, _provider_url(self._urls[variable], path))
        except NoResponseError:
            request.close_connection = True  # so that the client sees a failed connection too
        except (CheckreinError, Halt) as error:
            self._stop(error)
            request.close_connection = True

    def close(self) -> None:
        """Stop recording. Any model call that is still in progress is recorded as stopped."""
        with self._lock:
            self._is_closed = True
            for exchange in list(self._open):
                self._end(exchange)

    def _serve(self, request: LoopbackRequest, url: str) -> None:
        body = request.read_body()
        call = read_call(url, body) if request.command == "POST" and is_hooked(url) else None
        if call is None:
            if self._is_offline:
                request.refuse(403, "checkrein answers only model calls in a replay, and sends nothing to a provider.")
                return
            with self._forward(request, url, body) as response:
                request.reply(response.status, response.headers, response.chunks)
            return
        exchange = HttpExchange(call)
        with self._lock:
            self._open.add(exchange)
        try:
            with exchange.sending():
                if exchange.reply:
                    self._answer(request, exchange, exchange.reply)
                elif exchange.call == call:
                    self._relay(request, exchange, url, body)
                else:
                    self._relay(request, exchange, with_secrets(exchange.call.url, url), exchange.call.encode_body())
        finally:
            self._end(exchange)

    def _relay(self, request: LoopbackRequest, exchange: HttpExchange, url: str, body: bytes) -> None:
        with self._forward(request, url, body) as response:
            if not exchange.needs_review:
                self._pass_on(request, exchange, response.status, response.headers, response.chunks)
                return
            whole = b"".join(response.chunks)
        with self._lock:
            reviewed = exchange.review(response.status, response.headers, whole)
        request.reply(reviewed.status, reviewed.all_headers, reviewed.chunks)

    def _answer(self, request: LoopbackRequest, exchange: HttpExchange, reply: HttpReply) -> None:
        if reply.failure:
            raise NoResponseError(f"The recorded call failed ({reply.failure}).")
        self._pass_on(request, exchange, reply.status, reply.all_headers, reply.chunks)

    def _pass_on(
        self,
        request: LoopbackRequest,
        exchange: HttpExchange,
        status: int,
        headers: Mapping[str, str],
        chunks: Iterable[bytes],
    ) -> None:
        """Send a reply to the command, and record it in `exchange`.

        Each chunk is recorded before it is sent, since the command may exit as soon as it receives the chunk.
        """

        def recorded() -> Iterator[bytes]:
            for chunk in chunks:
                with self._lock:
                    if self._is_closed:
                        return
                    exchange.feed(chunk)
                yield chunk
            self._end(exchange)

        with self._lock:
            exchange.start(status, headers)
        try:
            request.reply(status, headers, recorded())
        except OSError:  # the command has dropped the call, which is not the provider's failure
            self._end(exchange)
            raise

    def _forward(self, request: LoopbackRequest, url: str, body: bytes) -> StreamedResponse:
        dropped = CONNECTION_HEADERS | {"accept-encoding"}  # the command may accept an encoding that Python cannot read
        headers = {name: value for name, value in request.headers.items() if name.lower() not in dropped}
        return open_stream(request.command, url, body or None, headers, read_seconds=READ_SECONDS)

    def _end(self, exchange: HttpExchange) -> None:
        with self._lock:
            self._open.discard(exchange)
            exchange.end()


def _provider_url(base: str, path: str) -> str:
    """Join a provider's base URL and a request's path.

    If the path starts with `messages` and the base URL has no path, insert `/v1`. Vercel's client for Anthropic leaves
    that part out, because it expects the base URL to end in `/v1`.
    """
    lacks_version = path.startswith("messages") and not urlsplit(base).path.strip("/")
    return f"{base.rstrip('/')}{'/v1' if lacks_version else ''}/{path}"
