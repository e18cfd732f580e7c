"""An HTTP gateway on loopback, in front of a real MCP server, with failures that a test can inject."""

import contextlib
import http.client
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Gateway:
    """The gateway. Each item of `faults` applies to one tool call: None, or (status, body, forward the call first).

    With `sessions`, it hides the newest protocol version, so that client and server agree on one with sessions and SSE.
    """

    def __init__(self, port, sessions=False):
        self.faults, self.sessions_seen, self._port = [], [], port
        owner = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                method = json.loads(body).get("method")
                if (session := self.headers["Mcp-Session-Id"]) and session not in owner.sessions_seen:
                    owner.sessions_seen.append(session)
                if sessions and method == "server/discover":
                    return self.answer(404, "Not found")
                fault = owner.faults.pop(0) if method == "tools/call" and owner.faults else None
                if fault is None:
                    return self.answer(*owner._forward("POST", body, self.headers))
                status, text, is_passed_on = fault
                if is_passed_on:
                    owner._forward("POST", body, self.headers)
                return self.answer(
                    status, text, {"Content-Type": "application/json" if text[:1] == "{" else "text/html"}
                )

            def do_GET(self):
                self.answer(405, "")

            do_DELETE = do_GET

            def answer(self, status, text, headers=None):
                if status is None:
                    return  # the connection drops
                self.send_response(status)
                for name, value in (headers or {}).items():
                    self.send_header(name, value)
                self.end_headers()
                with contextlib.suppress(ConnectionError):
                    self.wfile.write(text.encode())

            def log_message(self, *arguments):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/mcp"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.stop()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()

    def expire_session(self):
        """Have the real server forget the latest session."""
        assert self._forward("DELETE", None, {"Mcp-Session-Id": self.sessions_seen[-1]})[0] == 200

    def _forward(self, method, body, headers):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self._port)) as upstream:
            upstream.request(method, "/mcp", body, {k: v for k, v in headers.items() if k.lower() != "host"})
            response = upstream.getresponse()
            kept = {name: value for name in ("Content-Type", "Mcp-Session-Id") if (value := response.getheader(name))}
            return response.status, response.read().decode(), kept
