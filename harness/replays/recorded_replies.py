"""Turning a recorded step into the HTTP reply that the client of an agent on another framework expects.

A reply that was recorded at the HTTP layer is served unchanged. Any other reply is built in the request's protocol.
"""

import dataclasses
import hashlib
import random
import re
import uuid
from typing import Any

from ...core.errors import CheckreinError
from ...core.jsontext import to_json
from ...core.messages import ToolCall, assistant_message, message_text, tool_calls
from ...tracing import names
from ...tracing.protocols import UNREADABLE, Body, WireFault, WireReply, parse_body
from ...tracing.sdk.hooks import HttpCall, HttpReply
from ..models import ModelError, ModelReply
from ..models.faults import recorded_fault
from .recording import RecordedStep
from .response_chains import RESPONSES, made_up_id

DEFAULT_DIMENSIONS = 1536
NO_RETRY = {"x-should-retry": "false"}

_NO_WAIT = {"retry-after-ms": "1"}
_STATUSES = {"unavailable": 503, "rate_limit": 429, "quota": 402, "refused_key": 401}
_STATUS = re.compile(r"\b(?:code|status_code|http):? ([45]\d\d)\b", re.IGNORECASE)
_VECTOR = "embedding.embeddings.{}.embedding.vector"  # OpenInference's attribute
_FINISH_REASONS = {"length": "length", "max_tokens": "length", "content_filter": "content_filter"}


def recorded_reply(step: RecordedStep, call: HttpCall, is_retried: bool) -> HttpReply:
    """Return the HTTP reply that answers `call` with the recorded `step`.

    `is_retried` says whether the recording has another attempt at the same request.
    """
    body = step.body if step.protocol == call.protocol.name else None
    if isinstance(step.answer, ModelError):
        return _recorded_error(step, call, body, _NO_WAIT if is_retried else NO_RETRY)
    assert isinstance(step.answer, ModelReply)
    if body is not None:
        try:
            call.protocol.read_reply(body, call.request)
            return _success(call, body)
        except UNREADABLE:  # redaction has changed its shape
            pass
    return built_reply(step.answer, call, step)


def built_reply(answer: ModelReply, call: HttpCall, step: RecordedStep | None = None) -> HttpReply:
    """Convert `answer` to an HTTP reply in the protocol of `call`.

    `step` is the recorded step that `answer` came from. It is None if a harness `Model` has just produced `answer`.
    """
    calls = [each if each.id else _with_id(each) for each in tool_calls(answer.message)]
    facts: Any = step.span.facts if step and step.span else {}
    reply_id = str(facts.get("response_id") or "")
    is_chained = call.protocol.name == RESPONSES
    reply = WireReply(
        assistant_message(message_text(answer.message) or None, calls),
        step.span.usage if step and step.span else answer.usage,
        model=answer.model,
        id=(reply_id if reply_id.startswith("resp_") else made_up_id()) if is_chained else None,
        finish_reason=_FINISH_REASONS.get(answer.finish_reason or "", "tool_calls" if calls else "stop"),
        embeddings=_vectors(step, call) if step and step.is_embedding else [],
    )
    return _success(call, call.protocol.write_reply(reply, call.request))


def error_reply(call: HttpCall, fault: WireFault, headers: dict[str, str] = NO_RETRY) -> HttpReply:
    """Return an HTTP reply that reports `fault` as an error, in the wire protocol of `call`."""
    own, body = call.protocol.write_error(fault)
    return HttpReply(to_json(body).encode(), fault.status or 400, headers=own | headers)


def fault_of(error: ModelError) -> WireFault:
    """Convert `error` to a provider-style error with a fitting HTTP status, for when the original body is unknown."""
    named = _STATUS.search(str(error))
    return WireFault(str(error), status=int(named[1]) if named else _STATUSES.get(error.fault, 400))


def read_reply(call: HttpCall, reply: HttpReply) -> WireReply | None:
    """Parse the HTTP `reply` to `call`. Return None if it is an error or cannot be parsed.

    This iterates over `reply.chunks`, so they must not be a one-shot iterator.
    """
    if reply.status >= 400 or reply.failure:
        return None
    content = b"".join(reply.chunks)
    try:
        body = parse_body(content) if content.lstrip().startswith(b"{") or not call.request.stream else None
        if not isinstance(body, dict):  # a server may answer a request for a stream with plain JSON
            reader = call.protocol.stream_reader(call.request)
            reader.feed(content)
            reader.feed(b"")
            body = reader.body()
        return call.protocol.read_reply(body, call.request)
    except (*UNREADABLE, CheckreinError):
        return None


def lacks_vectors(step: RecordedStep) -> bool:
    """Return whether a step is a successful embeddings call whose vectors are not in the trace."""
    has_succeeded = step.is_embedding and isinstance(step.answer, ModelReply)
    return has_succeeded and step.body is None and not _instrumented_vectors(step)


def _success(call: HttpCall, body: Body) -> HttpReply:
    request, protocol = call.request, call.protocol
    if request.stream:
        return HttpReply(list(protocol.write_stream(body, request)), content_type=protocol.content_type(request))
    headers, body = protocol.split_headers(body)
    return HttpReply(to_json(body).encode(), content_type=protocol.content_type(request), headers=headers)


def _recorded_error(step: RecordedStep, call: HttpCall, body: Body | None, headers: dict[str, str]) -> HttpReply:
    assert step.span is not None and isinstance(step.answer, ModelError)
    status, kind = step.span.span.attributes.get(names.HTTP_STATUS), str(step.span.facts.get("error_type"))
    if step.protocol and status is None:
        if names.USAGE_INEXACT not in step.span.span.attributes:
            return HttpReply(
                b"", failure="timeout" if step.was_cancelled or "timeout" in kind.lower() else "connection"
            )
        status = 200  # the connection broke during the reply
    fault = call.protocol.read_error(status, body) if body is not None and status else None
    if fault and status and status >= 400:
        return HttpReply(to_json(body).encode(), status, headers=call.protocol.write_error(fault)[0] | headers)
    message = fault.message if fault else str(step.answer)
    error = ModelError(message, recorded_fault(kind, str(step.answer)) or "unavailable")
    if status and status >= 400:
        return error_reply(call, WireFault(str(error), status=status), headers)
    return error_reply(call, fault_of(error), NO_RETRY if status else headers)  # no SDK retries after HTTP 200


def _vectors(step: RecordedStep, call: HttpCall) -> list[Any]:
    """Return the embedding vectors recorded for `step`.

    If the trace lacks them, return placeholders of the recorded size. The same text always gets the same placeholder.
    """
    if len(vectors := _instrumented_vectors(step)) == len(call.request.messages):
        return vectors
    assert step.span is not None
    size = step.span.span.attributes.get(names.EMBEDDING_DIMENSIONS) or call.request.params.get("dimensions")
    return [_placeholder(message_text(each), int(size or DEFAULT_DIMENSIONS)) for each in call.request.messages]


def _instrumented_vectors(step: RecordedStep) -> list[Any]:
    spans = (step.span.span, *step.span.duplicate_reports) if step.span else ()
    for span in spans:
        vectors: list[Any] = []
        while isinstance(vector := span.attributes.get(_VECTOR.format(len(vectors))), list):
            vectors.append(vector)
        if vectors:
            return vectors
    return []


def _placeholder(text: str, size: int) -> list[float]:
    signs = random.Random(hashlib.sha256(text.encode(errors="replace")).digest())
    return signs.choices((size**-0.5, -(size**-0.5)), k=size)


def _with_id(call: ToolCall) -> ToolCall:
    return dataclasses.replace(call, id=f"call_{uuid.uuid4().hex[:24]}")
