"""A copy of every span for the collector that OTEL_EXPORTER_OTLP_ENDPOINT names."""

import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from ..core.backend import Backend
from ..core.errors import AccessError, CheckreinError, TooLargeError, UnavailableError
from ..core.forks import forks_wait
from .delivery import from_sdk, span_bytes, span_without_content, to_sdk
from .outbox import Outbox
from .privacy.outgoing import outgoing_filters

REQUEST_BYTES = 3 << 20  # gRPC receivers take 4 MiB by default

_REFUSALS: dict[int | str, type[CheckreinError]] = {  # by HTTP status or gRPC code; after any other, a retry may work
    **dict.fromkeys((400, 422, 500, "INVALID_ARGUMENT", "INTERNAL"), CheckreinError),
    **dict.fromkeys((401, 403, 404, 405, 415, "UNAUTHENTICATED", "PERMISSION_DENIED", "UNIMPLEMENTED"), AccessError),
    413: TooLargeError,
}


def collector_outbox(backend: Backend) -> Outbox[ReadableSpan] | None:
    endpoint = _variable("ENDPOINT")
    if not endpoint or os.environ.get("OTEL_TRACES_EXPORTER") == "none":
        return None
    return _outbox(endpoint, _variable("PROTOCOL") == "grpc", backend, os.getpid())


def _variable(name: str) -> str | None:
    return os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}")


@functools.lru_cache(maxsize=4)
def _outbox(endpoint: str, use_grpc: bool, backend: Backend, _process: int) -> Outbox[ReadableSpan]:
    """A forked child gets its own, since it must not share its parent's connection."""
    exporter, last = _exporter(use_grpc), _LastExport()
    exporter._metrics = last  # type: ignore[attr-defined]

    def send(finished: list[ReadableSpan]) -> None:
        spans = _guarded(finished, backend)
        with forks_wait(False):
            if exporter.export(spans) is not SpanExportResult.SUCCESS:
                raise last.as_error(endpoint)

    what = "spans for the OTLP endpoint"
    return Outbox(what, send, size=span_bytes, shrink=span_without_content, batch_bytes=REQUEST_BYTES)


class _LastExport:
    """Takes the place of an exporter's private metrics recorder, the only one that it tells why an export failed."""

    @contextmanager
    def export_operation(self, _count: int) -> Iterator[SimpleNamespace]:
        self._result = SimpleNamespace(error=None, error_attrs=None)
        yield self._result

    def as_error(self, endpoint: str) -> CheckreinError:
        status = next(iter((self._result.error_attrs or {}).values()), "")
        cause = f"{type(self._result.error).__name__} {self._result.error}"
        is_too_large = "PayloadTooLarge" in cause or (status == "RESOURCE_EXHAUSTED" and "larger than max" in cause)
        kind = TooLargeError if is_too_large else _REFUSALS.get(status, UnavailableError)
        return kind(f"{endpoint} did not take them" + (f" ({status})" if status else ""))


def _guarded(finished: list[ReadableSpan], backend: Backend) -> list[ReadableSpan]:
    """A span that the privacy rules leave alone goes out as it is."""
    before = after = from_sdk(finished)
    for guard in outgoing_filters(backend):
        after = guard.spans(after)
    return [original if new is old else to_sdk(new) for original, old, new in zip(finished, before, after, strict=True)]


def _exporter(use_grpc: bool) -> SpanExporter:
    """The official exporters read the headers, certificates and compression from the environment."""
    if use_grpc:
        from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as GrpcExporter

        return GrpcExporter()
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

    return OTLPSpanExporter()
