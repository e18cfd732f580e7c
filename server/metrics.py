"""The text of /metrics."""

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from .health import REGISTRY

CONTENT_TYPE = CONTENT_TYPE_PLAIN_0_0_4


class Metrics:
    def text(self) -> bytes:
        return generate_latest(REGISTRY)
