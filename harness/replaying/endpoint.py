"""A loopback server that speaks OpenAI's APIs, by which any framework's model calls reach a playback."""

import contextvars
import functools
import json
import secrets
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from ...core.errors import CheckreinError, describe
from ..models import ModelError, ModelReply
from . import chat_api, responses_api
from .chat_api import Body
from .firewall import own_servers

Answerer = Callable[[Body, str, str], ModelReply]  # of a chat completion's body, its provider's address and its key

MAX_BODY_BYTES = 256 << 20
_STATUSES = {"unavailable": 503, "rate_limit": 429, "quota": 402, "refused_key": 401}


class ReplayEndpoint(ThreadingHTTPServer):
    """One for the process, since a client keeps its address. Only who knows a whole URL is served."""

    request_queue_size = 128

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _ReplayHandler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        own_servers.add(("127.0.0.1", self.server_port))
        self.providers: dict[str, str] = {}  # by the secret in their URL here
        self.answer: Answerer | None = None
        self.unsupported: CheckreinError | None = None  # the last request to another API
        self.conversations = responses_api.Conversations()
        threading.Thread(target=self.serve_forever, name="checkrein-replay", daemon=True).start()

    def url_for(self, provider: str) -> str:
        """The address here that stands for a provider's, to which a fork's live calls go on."""
        provider = provider.rstrip("/")
        if provider.startswith(f"{self.origin}/"):
            return provider
        secret = next((key for key, known in list(self.providers.items()) if known == provider), secrets.token_hex(8))
        self.providers[secret] = provider
        return f"{self.origin}/{secret}/v1"

    @contextmanager
    def serving(self, answer: Answerer) -> Iterator[None]:
        """Requests are answered in the caller's context, so that their spans land in its task."""
        context = contextvars.copy_context()
        self.answer = lambda *request: context.copy().run(answer, *request)
        try:
            yield
        finally:
            self.answer, self.conversations = None, responses_api.Conversations()


endpoint = functools.cache(ReplayEndpoint)


class _ReplayHandler(BaseHTTPRequestHandler):
    server: ReplayEndpoint
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        try:
            answer = self._answer()
        except ModelError as error:
            self._refuse(_STATUSES.get(error.fault, 400), str(error))
        except (CheckreinError, ValueError, KeyError, TypeError) as error:
            self._refuse(400, str(error) if isinstance(error, CheckreinError) else describe(error))
        else:
            if isinstance(answer, dict):
                self._send(200, "application/json", json.dumps(answer))
            else:
                self._send(200, "text/event-stream", "".join(map(_event, answer)))

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _answer(self) -> Body | Iterator[Body | str]:
        secret, _, route = self.path.partition("?")[0].lstrip("/").partition("/v1")
        length, answer = int(self.headers.get("Content-Length", 0)), self.server.answer
        if secret not in self.server.providers or not 0 < length <= MAX_BODY_BYTES:
            raise CheckreinError("This is not the replay's URL, or the request has no length or is over 256 MiB.")
        content = self.rfile.read(length)
        if answer is None:
            raise CheckreinError("This client was made during a replay, which has ended. Make a new one.")
        provider = self.server.providers[secret], self.headers.get("Authorization", "").removeprefix("Bearer ")
        if route.endswith("/chat/completions"):
            body = json.loads(content)
            return chat_api.chat_response(body, answer(body, *provider))
        if route.endswith("/responses"):
            return self.server.conversations.respond(json.loads(content), lambda body: answer(body, *provider))
        self.server.unsupported = CheckreinError(
            f"A replay or a shadow serves only OpenAI's chat completions and responses, and not {route}."
        )
        raise self.server.unsupported

    def _refuse(self, status: int, message: str) -> None:
        self._send(status, "application/json", json.dumps({"error": {"message": message, "type": "replay"}}))

    def _send(self, status: int, content_type: str, text: str) -> None:
        body = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("x-should-retry", "false")
        self.send_header("Connection", "close")  # a pooled connection would tie its client to one event loop
        self.end_headers()
        self.wfile.write(body)


def _event(data: Body | str) -> str:
    if isinstance(data, str):
        return f"data: {data}\n\n"
    return (f"event: {data['type']}\n" if "type" in data else "") + f"data: {json.dumps(data)}\n\n"
