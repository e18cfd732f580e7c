"""A loopback server that plays the part of a remote host, and counts the requests that reach it."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class OtherHost(ThreadingHTTPServer):
    """The server. It keeps connections alive, and answers any POST like Bedrock's Converse API."""

    def __init__(self, tls=None):
        self.requests, self.clients = [], set()

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_POST(handler):
                self.requests.append(handler.rfile.read(int(handler.headers.get("Content-Length", 0))))
                self.clients.add(handler.client_address)
                body = json.dumps({"output": {"message": {"role": "assistant", "content": [{"text": "billed"}]}}})
                handler.send_response(200)
                handler.send_header("Content-Type", "application/json")
                handler.send_header("Content-Length", str(len(body)))
                handler.end_headers()
                handler.wfile.write(body.encode())

            def log_message(self, *_):
                pass

        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.address = f"127.0.0.1:{self.server_port}"
        self.url = f"{'https' if tls else 'http'}://{self.address}"

    def handle_error(self, request, client_address):
        """Ignore the error: a client that the firewall blocks drops its connection."""

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()
