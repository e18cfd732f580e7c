"""One OTLP export request, from its body to its answer, whichever transport brought it."""

import asyncio
import functools
import itertools
import logging
import threading
from collections.abc import AsyncIterator
from typing import Literal, get_args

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
from ..core.backend import use
from ..core.errors import CheckreinError
from ..tracing.ingest.pipeline import Encoding, decode_logs, decode_traces
from ..tracing.store import Store
from .access import Access
from .errors import RETRY_SECONDS, ErrorResponse, refuse
from .limits import RequestExecutor, check_json, check_protobuf
from .server_metrics import EXPORT_SECONDS, RECEIVED

# Metrics are answered and dropped: an SDK that is given one base URL sends them too, and would log each refusal.
Signal = Literal["traces", "logs", "metrics"]
for _labels in itertools.product(get_args(Signal), ("kept", "rejected")):
    RECEIVED.labels(*_labels)  # Prometheus sees no increase in a series' first value

# One request is decoded while another is written. Two at once would only fight for the interpreter.
_TURN = threading.Lock()

logger = logging.getLogger("checkrein.server")


def receive(signal: Signal, body: bytes, encoding: Encoding) -> Message:
    """Returns only once all that is kept is on disk."""
    if signal == "metrics":
        return ExportTraceServiceResponse()  # every signal's empty answer is the same on the wire
    with EXPORT_SECONDS.time():
        if encoding == "json":
            check_json(body)
        else:
            check_protobuf(body, (TracesData if signal == "traces" else LogsData).DESCRIPTOR)
        store = use(Store)
        with _TURN:
            decoded = (decode_traces if signal == "traces" else decode_logs)(body, encoding)
            batches = store.rows_for(decoded.spans)
            first = list(itertools.islice(batches, 1))  # seldom are there more
        store.append_rows(itertools.chain(first, batches))
        if decoded.scores:
            store.add_scores(decoded.scores)
    RECEIVED.labels(signal, "kept").inc(len(decoded.spans) + (len(decoded.scores) if signal == "logs" else 0))
    RECEIVED.labels(signal, "rejected").inc(decoded.rejected)
    if not decoded.reason:
        return ExportTraceServiceResponse()
    logger.warning(decoded.reason, extra={"signal": signal, "rejected": decoded.rejected})  # Python's exporters won't
    if signal == "traces":
        spans = ExportTracePartialSuccess(rejected_spans=decoded.rejected, error_message=decoded.reason)
        return ExportTraceServiceResponse(partial_success=spans)
    records = ExportLogsPartialSuccess(rejected_log_records=decoded.rejected, error_message=decoded.reason)
    return ExportLogsServiceResponse(partial_success=records)


# JOINED: OTLP over gRPC.


MAX_UPLOADS = 8  # a message's size is known only once it is in memory
_SERVICES: dict[Signal, str] = {
    "traces": "opentelemetry.proto.collector.trace.v1.TraceService",
    "logs": "opentelemetry.proto.collector.logs.v1.LogsService",
    "metrics": "opentelemetry.proto.collector.metrics.v1.MetricsService",
}


def grpc_server(access: Access, intake: RequestExecutor) -> grpc.aio.Server:
    uploads = asyncio.Semaphore(MAX_UPLOADS)

    async def first_of(messages: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        async with uploads:
            message = await anext(messages, None)
        if message is None:  # cut off or too large, which gRPC has told the sender
            raise CheckreinError(f"No whole message came. The limit is {intake.max_body_bytes >> 20} MiB.")
        yield message

    async def export(signal: Signal, messages: AsyncIterator[bytes], context: grpc.aio.ServicerContext) -> bytes:
        try:
            check_scopes(access.caller(dict(context.invocation_metadata() or ())).scopes, ["ingest"])
            async with intake.holding(first_of(messages)) as body:
                answer = await intake.run("batches", lambda: receive(signal, body, "protobuf"))
        except Exception as error:
            refusal = refuse(error, _SERVICES[signal])
            await context.abort(grpc.StatusCode[refusal.grpc_code], str(refusal.error), _retry_advice(refusal))
        return answer.SerializeToString()

    # Export is unary. As a stream it is the same on the wire, and the key is checked before the message is read.
    handlers = [
        grpc.method_handlers_generic_handler(
            name, {"Export": grpc.stream_unary_rpc_method_handler(functools.partial(export, signal))}
        )
        for signal, name in _SERVICES.items()
    ]
    options = [("grpc.max_receive_message_length", intake.max_body_bytes), ("grpc.so_reuseport", 0)]
    return grpc.aio.server(handlers=handlers, options=options)


def _retry_advice(refusal: ErrorResponse) -> tuple[tuple[str, bytes], ...]:
    """In the status's details, as the specification has it, and apart, where Python's exporter looks."""
    if refusal.grpc_code != "UNAVAILABLE":
        return ()
    retry = RetryInfo(retry_delay={"seconds": RETRY_SECONDS})
    status = Status(code=grpc.StatusCode.UNAVAILABLE.value[0], message=str(refusal.error))
    status.details.add().Pack(retry)
    return (
        ("grpc-status-details-bin", status.SerializeToString()),
        ("google.rpc.retryinfo-bin", retry.SerializeToString()),
    )
