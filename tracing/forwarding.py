"""A copy of every span for the collector that OTEL_EXPORTER_OTLP_ENDPOINT names."""

import functools
import os

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from ..core.backend import Backend
from ..core.errors import UnavailableError
from .delivery import from_sdk, to_sdk
from .outbox import Outbox
from .privacy.outgoing import guards

_SPANS_A_REQUEST = 512


def collector_outbox(backend: Backend) -> Outbox[ReadableSpan] | None:
    endpoint = _variable("ENDPOINT")
    if not endpoint or os.environ.get("OTEL_TRACES_EXPORTER") == "none":
        return None
    return _outbox(endpoint, _variable("PROTOCOL") == "grpc", backend)


def _variable(name: str) -> str | None:
    return os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}")


@functools.lru_cache(maxsize=4)
def _outbox(endpoint: str, use_grpc: bool, backend: Backend) -> Outbox[ReadableSpan]:
    exporter = _exporter(use_grpc)

    def send(finished: list[ReadableSpan]) -> None:
        spans = _guarded(finished, backend)
        for start in range(0, len(spans), _SPANS_A_REQUEST):
            if exporter.export(spans[start : start + _SPANS_A_REQUEST]) is not SpanExportResult.SUCCESS:
                raise UnavailableError(f"{endpoint} did not take them")

    return Outbox("spans for the OTLP endpoint", send)


def _guarded(finished: list[ReadableSpan], backend: Backend) -> list[ReadableSpan]:
    """A span that the privacy rules leave alone goes out as it is."""
    before = after = from_sdk(finished)
    for guard in guards(backend):
        after = guard.spans(after)
    return [original if new is old else to_sdk(new) for original, old, new in zip(finished, before, after, strict=True)]


def _exporter(use_grpc: bool) -> SpanExporter:
    """The official exporters read the headers, certificates and compression from the environment."""
    if use_grpc:
        from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as GrpcExporter

        return GrpcExporter()
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

    return OTLPSpanExporter()
