"""The OTLP receiver. `receive` handles one export request, whether it came over HTTP or gRPC."""

import asyncio
import functools
import logging
import threading
from collections.abc import AsyncIterator
from typing import Literal

import grpc
from google.protobuf.message import Message
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsPartialSuccess, ExportLogsServiceResponse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTracePartialSuccess,
    ExportTraceServiceResponse,
)
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from ..core.access import check_scopes
from ..core.errors import CheckreinError
from ..core.projects import acting_as
from ..tracing.ingest import Encoding, OtlpRequest, ingest
from ..tracing.store import SpanWriter
from .context import ServerContext
from .destination import Destination
from .errors import RETRY_SECONDS, ErrorResponse, report_error
from .limits import check_json, check_protobuf
from .server_metrics import project_metrics

# Metrics are acknowledged and dropped. An SDK that is given one base URL sends them too, and would log each error.
Signal = Literal["traces", "logs", "metrics"]

MAX_UPLOADS = 8  # at once over gRPC, where a message's size is known only once it is in memory
_GRPC_SERVICES: dict[Signal, str] = {
    "traces": "opentelemetry.proto.collector.trace.v1.TraceService",
    "logs": "opentelemetry.proto.collector.logs.v1.LogsService",
    "metrics": "opentelemetry.proto.collector.metrics.v1.MetricsService",
}

# One request is decoded while another is written. Decoding two at once would only contend for the GIL.
_DECODING = threading.Lock()

logger = logging.getLogger("checkrein.server")


def receive(destination: Destination, signal: Signal, body: bytes, encoding: Encoding) -> Message:
    """Store the records of an OTLP export request, and return the response.

    Every accepted span or log record is on disk before this returns. Metrics are acknowledged, but not stored.
    """
    if signal == "metrics":
        return ExportTraceServiceResponse()  # every signal's empty response has the same encoding
    metrics = project_metrics()
    with metrics.otlp_seconds.time():
        if encoding == "json":
            check_json(body)
        else:
            check_protobuf(body, (TracesData if signal == "traces" else LogsData).DESCRIPTOR)
        writer = destination.open(SpanWriter)
        with _DECODING:
            ingested = ingest(OtlpRequest(signal, body, encoding), writer.privacy_filter)
        writer.write(ingested)
    kept = ingested.row_count + (len(ingested.scores) if signal == "logs" else 0)
    metrics.otlp_records.labels(signal, "kept").inc(kept)
    metrics.otlp_records.labels(signal, "rejected").inc(ingested.rejected)
    if not ingested.reason:
        return ExportTraceServiceResponse()
    # Python's exporters do not log a partial success, so the server does.
    logger.warning(ingested.reason, extra={"signal": signal, "rejected": ingested.rejected})
    if signal == "traces":
        spans = ExportTracePartialSuccess(rejected_spans=ingested.rejected, error_message=ingested.reason)
        return ExportTraceServiceResponse(partial_success=spans)
    records = ExportLogsPartialSuccess(rejected_log_records=ingested.rejected, error_message=ingested.reason)
    return ExportLogsServiceResponse(partial_success=records)


def grpc_server(server: ServerContext) -> grpc.aio.Server:
    """Return a gRPC server for OTLP's three export services. It listens on no port yet."""
    access, executor = server.access, server.executor
    uploads = asyncio.Semaphore(MAX_UPLOADS)

    async def first_message(messages: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        async with uploads:
            message = await anext(messages, None)
        if message is None:  # it was cut off or too large, and gRPC has already told the sender
            raise CheckreinError(f"No whole message came. The limit is {executor.max_body_bytes >> 20} MiB.")
        yield message

    async def export(signal: Signal, messages: AsyncIterator[bytes], context: grpc.aio.ServicerContext) -> bytes:
        try:
            caller = access.caller(dict(context.invocation_metadata() or ()))
            check_scopes(caller.scopes, ["ingest"])
            async with executor.read_body(first_message(messages)) as body:
                store = functools.partial(receive, server.destination, signal, body, "protobuf")
                with acting_as(caller):
                    answer = await executor.run("batches", store)
        except Exception as error:
            response = report_error(error, _GRPC_SERVICES[signal])
            await context.abort(grpc.StatusCode[response.grpc_code], str(response.error), _retry_metadata(response))
        return answer.SerializeToString()

    # Export is unary. A stream is the same on the wire, and lets the key be checked before the message is read.
    handlers = [
        grpc.method_handlers_generic_handler(
            name, {"Export": grpc.stream_unary_rpc_method_handler(functools.partial(export, signal))}
        )
        for signal, name in _GRPC_SERVICES.items()
    ]
    options = [("grpc.max_receive_message_length", executor.max_body_bytes), ("grpc.so_reuseport", 0)]
    return grpc.aio.server(handlers=handlers, options=options)


def _retry_metadata(response: ErrorResponse) -> tuple[tuple[str, bytes], ...]:
    """Return the gRPC metadata that tells an exporter when to retry.

    The delay is sent twice: in the status details, as the OTLP specification says, and under the key
    `google.rpc.retryinfo-bin`, where Python's exporter looks for it.
    """
    if response.grpc_code != "UNAVAILABLE":
        return ()
    retry = RetryInfo(retry_delay={"seconds": RETRY_SECONDS})
    status = Status(code=grpc.StatusCode.UNAVAILABLE.value[0], message=str(response.error))
    status.details.add().Pack(retry)
    return (
        ("grpc-status-details-bin", status.SerializeToString()),
        ("google.rpc.retryinfo-bin", retry.SerializeToString()),
    )
