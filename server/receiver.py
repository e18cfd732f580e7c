"""One OTLP export request, from its body to its answer, whichever transport brought it."""

import itertools
import logging
import threading
from typing import Literal, get_args

from google.protobuf.message import Message
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsPartialSuccess, ExportLogsServiceResponse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTracePartialSuccess,
    ExportTraceServiceResponse,
)
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from ..core.backend import use
from ..tracing.ingest.pipeline import Encoding, decode_logs, decode_traces
from ..tracing.store import Store
from .crowding import check_json, check_protobuf
from .health import EXPORT_SECONDS, RECEIVED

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
