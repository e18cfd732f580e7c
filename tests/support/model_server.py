"""An OpenAI-compatible server on loopback, in place of the paid model."""

import json
import threading
import uuid
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Raw:
    """An answer sent as it is. A body of text goes out as an event stream."""

    status: int
    body: dict | str
    headers: dict = field(default_factory=dict)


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
        self.reported = []
        owner = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_POST(self):
                answer = owner._answer(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
                streamed = isinstance(answer.body, str)
                body = (answer.body if streamed else json.dumps(answer.body)).encode()
                self.send_response(answer.status)
                self.send_header("Content-Type", "text/event-stream" if streamed else "application/json")
                self.send_header("Content-Length", str(len(body)))
                for name, value in answer.headers.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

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
        return Raw(200, body | {"choices": [choice]})
