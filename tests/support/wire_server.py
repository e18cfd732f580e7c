"""The billing provider, which also keeps each request as it arrived, and can compress its replies."""

import gzip
from typing import NamedTuple

from .billing_provider import BillingProvider, _Handler


class SentRequest(NamedTuple):
    path: str
    headers: dict
    body: bytes


class WireServer(BillingProvider):
    def __init__(self):
        super().__init__()
        self.RequestHandlerClass = _KeepingHandler
        self.requests = []
        self.compresses = False


class _KeepingHandler(_Handler):
    def do_POST(self):
        try:
            super().do_POST()
        except (ValueError, KeyError):
            self.send_error(400)

    def _read_body(self):
        body = super()._read_body()
        self.server.requests.append(SentRequest(self.path, self.headers, body))
        return body

    def _send(self, content_type, body):
        self._is_compressed = self.server.compresses
        super()._send(content_type, gzip.compress(body) if self._is_compressed else body)

    def end_headers(self):
        if vars(self).pop("_is_compressed", False):
            self.send_header("Content-Encoding", "gzip")
        super().end_headers()
