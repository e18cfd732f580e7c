"""An OTLP collector on loopback that records the spans posted to it."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


def spans_in(request):
    return [span for resource in request.resource_spans for scope in resource.scope_spans for span in scope.spans]


@contextmanager
def collector(monkeypatch, status_for=lambda body: 200):
    """Point OTEL_EXPORTER_OTLP_ENDPOINT at a collector, and yield the list of spans that it receives."""
    received = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if (status := status_for(body)) == 200:
                received.extend(spans_in(ExportTraceServiceRequest.FromString(body)))
            self.send_response(status)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Collector) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        try:
            yield received
        finally:
            server.shutdown()
