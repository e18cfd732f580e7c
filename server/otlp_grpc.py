"""OTLP over gRPC."""

import asyncio
import functools
from collections.abc import AsyncIterator

import grpc
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status

from ..core.errors import CheckreinError
from ..core.scopes import check_scopes
from .access import Access
from .intake import RequestExecutor
from .receiver import Signal, receive
from .refusals import RETRY_SECONDS, ErrorResponse, refuse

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
