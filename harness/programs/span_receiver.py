"""The OTLP endpoint of a program, which adds the program's own spans to the trace of the task that called it.

The spans are then delivered like any span of this process. So they are redacted by the same rules, they reach a remote
server with this process's key, and scorers see them.
"""

import dataclasses
from collections.abc import Callable

from ...core.errors import CheckreinError, warn_once
from ...tracing import names
from ...tracing.ingest import DecodedBatch, Encoding, decode_logs, decode_traces
from ...tracing.sdk.delivery import score_outbox, to_sdk
from ...tracing.sdk.provider import tracer_setup
from ...tracing.sdk.task_context import ActiveTask
from ...tracing.span import Span
from .loopback import LoopbackRequest

_DECODERS = {"/v1/traces": decode_traces, "/v1/logs": decode_logs}
_PURPOSE_ATTRIBUTES = (names.PURPOSE, names.RUN, names.CASE, names.TRIAL, names.SOURCE)


def receive_otlp(accept: Callable[[DecodedBatch], None], request: LoopbackRequest) -> None:
    """Decode an OTLP/HTTP request, and pass its records to `accept`. Metrics are acknowledged and dropped."""
    body, path = request.read_body(), request.path.partition("?")[0]
    if path not in (*_DECODERS, "/v1/metrics"):
        request.refuse(404, "Send spans to /v1/traces under this endpoint.")
        return
    encoding: Encoding = "json" if "json" in request.headers.get("content-type", "") else "protobuf"
    try:
        batch = _DECODERS[path](body, encoding) if path in _DECODERS else DecodedBatch()
    except CheckreinError as error:
        warn_once(f"checkrein cannot read the spans that the target sent. {error}")
        request.refuse(400, str(error))
        return
    if batch.rejected and path == "/v1/traces":
        warn_once(f"The target sent an invalid span. {batch.reason}")
    accept(batch)
    is_json = encoding == "json"
    request.reply(200, {"content-type": "application/json" if is_json else "application/x-protobuf"}, [b"{}" * is_json])


def deliver_to(task: ActiveTask, batch: DecodedBatch) -> None:
    """Store the spans and scores in `batch`, which a program sent for the trace of `task`.

    The spans are marked with the task's purpose, such as `eval`. In a replay, the scores are dropped.
    """
    purpose = {name: task.inherited[name] for name in _PURPOSE_ATTRIBUTES if name in task.inherited}
    for span in batch.spans:
        tracer_setup().recorder.deliver(to_sdk(dataclasses.replace(span, attributes=span.attributes | purpose)), task)
    for score in batch.scores if task.purpose != names.REPLAY else ():
        score_outbox(task.backend).put(score)


def moved_under(batch: DecodedBatch, trace_id: str, parent_id: str) -> DecodedBatch:
    """Return a copy of `batch` in which a command's spans and scores belong to the trace `trace_id`.

    Spans that had no parent become children of `parent_id`. This is needed because most SDKs do not read TRACEPARENT by
    themselves, and start traces of their own.
    """
    spans = [
        dataclasses.replace(span, trace_id=trace_id, parent_id=span.parent_id or parent_id, scope=_scope(span))
        for span in batch.spans
    ]
    return DecodedBatch(spans, [dataclasses.replace(score, trace_id=trace_id) for score in batch.scores])


def _scope(span: Span) -> dict[str, object]:
    """Return the span's OpenTelemetry scope, renamed if it is one of checkrein's own.

    That happens if the command itself uses checkrein's SDK. Without the new name, a model call would count twice: once
    from the command's span, and once from the span of checkrein's proxy.
    """
    name = span.scope.get("name")
    return span.scope | {"name": f"{name}.in_command"} if name in (names.SCOPE, names.RECORDER) else span.scope
