"""A loopback server that speaks OpenAI's chat completions, by which any framework's model calls reach a playback."""

import contextvars
import functools
import json
import os
import secrets
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from ...core.errors import CheckreinError, describe
from ...core.messages import message_text
from ..models import ModelError, ModelReply

Answerer = Callable[[dict[str, Any], str], ModelReply]  # of a request's body and its key

MAX_BODY_BYTES = 256 << 20
_STATUSES = {"unavailable": 503, "rate_limit": 429, "quota": 402, "refused_key": 401}


class Endpoint(ThreadingHTTPServer):
    """One for the process, since a client keeps its address. Only who knows the whole URL is served."""

    request_queue_size = 128

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.secret = secrets.token_hex(8)
        self.url = f"http://127.0.0.1:{self.server_port}/{self.secret}/v1"
        self.answer: Answerer | None = None
        threading.Thread(target=self.serve_forever, name="checkrein-replay", daemon=True).start()

    @contextmanager
    def serving(self, answer: Answerer) -> Iterator[None]:
        """Requests are answered in the caller's context, so that their spans land in its task."""
        context = contextvars.copy_context()
        self.answer = lambda body, key: context.copy().run(answer, body, key)
        try:
            yield
        finally:
            self.answer = None

    @contextmanager
    def in_environment(self, needs_no_key: bool) -> Iterator[None]:
        """Point the providers' SDKs here. Anthropic's is refused by name, which is better than a bill."""
        changes = dict.fromkeys(("OPENAI_BASE_URL", "OPENAI_API_BASE", "ANTHROPIC_BASE_URL"), self.url)
        changes["no_proxy"] = ",".join(
            filter(None, ["127.0.0.1", os.environ.get("no_proxy"), os.environ.get("NO_PROXY")])
        )
        if needs_no_key:
            changes["OPENAI_API_KEY"] = "replay"
        before = {name: os.environ.get(name) for name in changes}
        os.environ.update(changes)
        try:
            yield
        finally:
            for name, value in before.items():
                os.environ.pop(name) if value is None else os.environ.__setitem__(name, value)


endpoint = functools.cache(Endpoint)


class _Handler(BaseHTTPRequestHandler):
    server: Endpoint
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        try:
            body = self._read()
            assert self.server.answer is not None
            reply = self.server.answer(body, self.headers.get("Authorization", "").removeprefix("Bearer "))
        except ModelError as error:
            return self._refuse(_STATUSES.get(error.fault, 400), str(error))
        except (CheckreinError, ValueError, KeyError, TypeError) as error:
            return self._refuse(400, str(error) if isinstance(error, CheckreinError) else describe(error))
        completion = _completion(reply, body["model"])
        if not body.get("stream"):
            return self._send(200, "application/json", json.dumps(completion))
        chunks = _chunks(completion, with_usage=bool((body.get("stream_options") or {}).get("include_usage")))
        events = [*map(json.dumps, chunks), "[DONE]"]
        return self._send(200, "text/event-stream", "".join(f"data: {event}\n\n" for event in events))

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _read(self) -> dict[str, Any]:
        length = int(self.headers.get("Content-Length", 0))
        if not self.path.startswith(f"/{self.server.secret}/") or not 0 < length <= MAX_BODY_BYTES:
            self.close_connection = True
            raise CheckreinError("This is not the replay's URL, or the request has no length or is over 256 MiB.")
        content = self.rfile.read(length)
        if not self.path.partition("?")[0].endswith("/chat/completions"):
            asked = self.path.rpartition("/v1")[2]
            raise CheckreinError(f"A replay serves only OpenAI's chat completions, and not {asked}.")
        if self.server.answer is None:
            raise CheckreinError("This client was made during a replay, which has ended. Make a new one.")
        return dict(json.loads(content))

    def _refuse(self, status: int, message: str) -> None:
        self._send(status, "application/json", json.dumps({"error": {"message": message, "type": "replay"}}))

    def _send(self, status: int, content_type: str, text: str) -> None:
        body = text.encode()
        self.send_response(status)
        for name, value in {
            "Content-Type": content_type,
            "Content-Length": len(body),
            "x-should-retry": "false",
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)


def _completion(reply: ModelReply, model: str) -> dict[str, Any]:
    """A replayed answer has no usage, and says zero, so that no instrumentation bills it again."""
    sent, received = reply.usage.input_tokens or 0, reply.usage.output_tokens or 0
    message = reply.message | {"role": "assistant", "content": message_text(reply.message) or None}
    reason = "tool_calls" if message.get("tool_calls") else "length" if reply.finish_reason == "length" else "stop"
    return {
        "id": reply.id or f"replay-{uuid.uuid4().hex}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": reply.model or model,
        "choices": [{"index": 0, "message": message, "finish_reason": reason}],
        "usage": {"prompt_tokens": sent, "completion_tokens": received, "total_tokens": sent + received},
    }


def _chunks(completion: dict[str, Any], with_usage: bool) -> Iterator[dict[str, Any]]:
    (choice,), head = completion["choices"], completion | {"object": "chat.completion.chunk", "usage": None}
    delta = dict(choice["message"])
    if calls := delta.get("tool_calls"):
        delta["tool_calls"] = [call | {"index": index} for index, call in enumerate(calls)]
    yield head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield head | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
    if with_usage:
        yield head | {"choices": [], "usage": completion["usage"]}
