"""An OpenAI-compatible server on loopback, in place of the paid model."""

import contextlib
import json
import re
import threading
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Raw:
    """A response that is sent unchanged. A text body, or an iterator of text, is sent as an event stream.

    With `cut`, the connection drops after the body's last byte.
    """

    status: int
    body: dict | str | Iterator[str]
    headers: dict = field(default_factory=dict)
    cut: bool = False


def events(*bodies):
    """Encode server-sent events. A body's `type`, if it has one, is also the event's name, as in Anthropic's API."""
    return "".join((f"event: {b['type']}\n" if "type" in b else "") + f"data: {json.dumps(b)}\n\n" for b in bodies)


def chunk(finish_reason=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


def failure(status, message="no", code=None, **headers):
    return Raw(
        status, {"error": {"message": message, "code": code}}, {k.replace("_", "-"): v for k, v in headers.items()}
    )


def calls(*names_and_arguments):
    """An assistant message that calls tools, given as (name, arguments) pairs."""
    return {
        "role": "assistant",
        "content": None,
        "tool_calls": [
            {
                "id": f"call_{uuid.uuid4().hex[:8]}",
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(arguments)},
            }
            for name, arguments in names_and_arguments
        ],
    }


class ModelServer:
    """Answers from `script` in order, and then by `respond(request)`. An answer is text, a message or a `Raw`."""

    def __init__(self):
        self.script = []
        self.respond = lambda request: "ok"
        self.usage = lambda request: {"prompt_tokens": 100 * len(request["messages"]), "completion_tokens": 20}
        self.requests = []
        self.headers = []
        self.reported = []
        owner = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_POST(self):
                owner.headers.append(self.headers)
                answer = owner._answer(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
                streamed = not isinstance(answer.body, dict)
                body = answer.body if streamed else json.dumps(answer.body)
                self.send_response(answer.status)
                self.send_header("Content-Type", "text/event-stream" if streamed else "application/json")
                self.send_header("Transfer-Encoding", "chunked")
                for name, value in answer.headers.items():
                    self.send_header(name, value)
                self.end_headers()
                with contextlib.suppress(ConnectionError):  # the client may hang up
                    for piece in filter(None, [body] if isinstance(body, str) else body):
                        self.wfile.write(b"%x\r\n%b\r\n" % (len(piece.encode()), piece.encode()))
                    self.wfile.write(b"" if answer.cut else b"0\r\n\r\n")
                self.close_connection |= answer.cut

            def log_message(self, *arguments):
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 128

        self._server = Server(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, request):
        self.requests.append(request)
        answer = self.script.pop(0) if self.script else self.respond(request)
        if isinstance(answer, Raw):
            return answer
        message = {"role": "assistant", "content": answer} if isinstance(answer, str) else answer
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
        body = {
            "id": f"chatcmpl-{uuid.uuid4().hex}",
            "object": "chat.completion",
            "created": 1,
            "model": request["model"],
        }
        if usage := self.usage(request):
            body["usage"] = usage | {"total_tokens": usage["prompt_tokens"] + usage["completion_tokens"]}
            self.reported.append(usage)
        if request.get("stream"):
            return Raw(200, _streamed(body, choice))
        return Raw(200, body | {"choices": [choice]})


def _streamed(body, choice):
    message = choice["message"]
    chunks = [chunk(role="assistant")]
    chunks += [chunk(content=word) for word in re.findall(r"\S+\s*|\s+", message["content"] or "")]
    chunks += [chunk(tool_calls=[call | {"index": n}]) for n, call in enumerate(message.get("tool_calls", ()))]
    head = body | {"object": "chat.completion.chunk"}
    chunks = [head | {"usage": None} | each for each in (*chunks, chunk(choice["finish_reason"]))]
    return events(*chunks, head | {"choices": []}) + "data: [DONE]\n\n"
