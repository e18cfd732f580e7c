"""Records each model call that the HTTP hooks see as a span.

The span is built here and handed straight to checkrein's own span processor. It never passes through the application's
tracer provider. So the application's exporters do not get its text, the application's sampler cannot drop it, and no
attribute limit can truncate it.
"""

import functools
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from opentelemetry import context, trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceFlags

from ...core.errors import CheckreinError, describe_exception, warn_once
from ...core.workspace import Workspace, current_workspace
from .. import genai, names
from ..protocols import UNREADABLE, StreamReader, WireRequest, parse_body
from ..span import Attributes
from .call_attributes import encode_reply, identity_attributes, reply_attributes, request_content
from .content_switches import are_vectors_switched_off, is_content_switched_off
from .hooks import HttpCall
from .observation import purpose_attributes
from .task_context import ActiveTask

MAX_VECTOR_BYTES = 128 << 10  # of an embeddings reply that is kept, so that a replay retrieves the same passages
_MAX_ERROR_LENGTH = 2_000
_SCOPE = InstrumentationScope(names.RECORDER)
_USAGE_PREFIXES = ("gen_ai.usage.", "checkrein.usage.")
_URL = re.compile(r"(https?://)(?:[^\s/@]*@)?([^\s?'\"]*)(?:\?[^\s'\"]*)?")


def is_wanted(within: Context, task: ActiveTask | None, overrides: Attributes) -> bool:
    """Return whether to record a span for a model call that is made in the OpenTelemetry context `within`.

    A call is never recorded here if the harness already has a span for it. Otherwise, it is always recorded in a replay
    or a shadow, or if a handler has set span attributes (`overrides`). Any other call is recorded if the setting
    `record_model_calls` is on and instrumentation is not suppressed.
    """
    if _is_harness_call(trace.get_current_span(within)):
        return False
    if overrides or (task and task.purpose in (names.REPLAY, names.SHADOW)):
        return True
    if context.get_value(context._SUPPRESS_INSTRUMENTATION_KEY, within):
        return False
    return _is_enabled(current_workspace(), int(time.monotonic()))


@functools.lru_cache(maxsize=1)
def _is_enabled(workspace: Workspace, _second: int) -> bool:
    """Return the setting `record_model_calls`.

    Reading it takes a fifth as long as recording a call. So the result is cached, and `_second`, the current time in
    whole seconds, makes the cache expire once a second.
    """
    try:
        return workspace.settings.record_model_calls
    except CheckreinError:  # The outbox reports bad settings, and holds spans back until they are fixed.
        return True


def _is_harness_call(span: trace.Span) -> bool:
    """Return whether `span` is the span that the harness records for one of its own model calls.

    A custom model may make that call with any SDK, so the HTTP hooks can see the call too.
    """
    scope = getattr(span, "instrumentation_scope", None)
    is_ours = scope is not None and scope.name == names.SCOPE
    return is_ours and getattr(span, "attributes", {}).get(names.OPERATION) in ("chat", "embeddings")


class CallRecording:
    """Collects one model call's reply as it arrives, and sends a span for the call when the call ends.

    Args:
        call: The call, with any changes that the handlers in `hooks/` made.
        within: The context whose current span is the parent.
        task: The task that the call belongs to.
        overrides: The span attributes that handlers set.
        resource: The resource of the process's spans.
        deliver: The function that sends the finished span.
    """

    def __init__(
        self,
        call: HttpCall,
        within: Context,
        task: ActiveTask | None,
        overrides: Attributes,
        resource: Resource,
        deliver: Callable[[ReadableSpan, ActiveTask | None], None],
    ) -> None:
        self._call, self._task, self._resource, self._deliver = call, task, resource, deliver
        self._parent = trace.get_current_span(within).get_span_context()
        self._attributes, self._overrides = dict(task.inherited if task else purpose_attributes()), overrides
        self._keeps_content = not is_content_switched_off()
        self._status: int | None = None
        self._headers: Mapping[str, str] = {}
        self._chunks: list[bytes] = []
        self._fed = 0  # how many of the chunks the reader has had
        self._reader: StreamReader | None = None
        self._request: WireRequest | None = None
        self._is_unreadable = False
        with self._reading():
            self._request = call.request
            if self._keeps_content:
                self._attributes |= request_content(call.request)
        self._start_ns = self._last_ns = time.time_ns()

    def on_start(self, status: int, headers: Mapping[str, str]) -> None:
        self._status, self._headers, self._last_ns = status, headers, time.time_ns()
        if status < 300 and self._request and self._request.stream:
            self._reader = self._call.protocol.stream_reader(self._request)

    def on_chunk(self, chunk: bytes) -> None:
        """Store the next chunk of the reply's body.

        A stream is parsed as it arrives only until its first output, to measure the time to the first token. The
        remaining chunks are parsed together when the call ends.
        """
        self._last_ns = time.time_ns()
        self._chunks.append(chunk)
        if self._reader and not self._reader.has_output and not self._is_unreadable:
            self._fed += 1
            with self._reading():
                self._reader.feed(chunk)
            if self._reader.has_output:
                self._attributes[names.FIRST_TOKEN_SECONDS] = (self._last_ns - self._start_ns) / 1e9

    def on_end(self, error: BaseException | None) -> None:
        if self._status is not None and 300 <= self._status < 400:
            return  # The request that follows a redirect is the call.
        # A dropped reply ends only when it is collected, which may be much later than its last chunk.
        end_ns = time.time_ns() if error else self._last_ns
        call, request, attributes = self._call, self._request, self._attributes
        attributes |= identity_attributes(call.protocol, call.url, request)
        failure = self._read_outcome(error)
        if not self._keeps_content:
            attributes[names.CONTENT_REMOVED] = True
        if names.REPLAYED in self._overrides:
            attributes = {key: value for key, value in attributes.items() if not key.startswith(_USAGE_PREFIXES)}
        status = Status()
        if failure is not None:
            status = Status(StatusCode.ERROR, failure[:_MAX_ERROR_LENGTH] if self._keeps_content else None)
        self._send(genai.without_none(attributes | self._overrides), status, end_ns)

    def _read_outcome(self, error: BaseException | None) -> str | None:
        """Add the span attributes that say how the call ended: with a reply, with an error, or by being stopped.

        Return a description of the failure, or None if the call did not fail.
        """
        attributes, fault, is_whole = self._attributes, None, False
        if self._status is not None:
            with self._reading():
                body, is_whole = self._join_body()
                if isinstance(body, dict):
                    body = self._call.protocol.with_headers(body, self._headers)
                fault = self._call.protocol.read_error(self._status, body, self._headers)
                if self._status < 400 and isinstance(body, dict):
                    self._add_reply(body, is_whole and not fault)
                if self._keeps_content and (fault or self._call.protocol.operation == "chat"):
                    attributes[names.REPLY] = encode_reply(body)
            has_begun = self._status < 400 and (not fault or bool(self._reader and self._reader.has_output))
            if has_begun and (fault or not is_whole or self._is_unreadable):  # The provider bills it all the same.
                is_unreadable = self._is_unreadable and is_whole
                attributes[names.USAGE_INEXACT] = "reply not understood" if is_unreadable else "reply incomplete"
        if fault:
            attributes |= {names.ERROR_TYPE: fault.code or str(self._status), names.HTTP_STATUS: self._status}
            return f"{self._status} {fault.message}" if (self._status or 0) >= 400 else fault.message
        if is_whole:
            return None
        if isinstance(error, Exception):
            attributes[names.ERROR_TYPE] = type(error).__name__
            return _URL.sub(r"\1\2", describe_exception(error))
        attributes[names.STATUS] = "stopped"
        return None

    def _join_body(self) -> tuple[Any, bool]:
        """Return `(body, is_whole)`: the parsed reply, and whether all of it arrived.

        A stream's events are joined into the body that an unstreamed call would have returned.
        """
        if reader := self._reader:
            if rest := b"".join(self._chunks[self._fed :]):
                reader.feed(rest)
            reader.feed(b"")
            if reader.finished or reader.has_output or "json" not in self._headers.get("content-type", ""):
                return reader.body(), reader.finished
        body = parse_body(b"".join(self._chunks))  # Some servers answer a streamed request with one JSON body.
        return body, isinstance(body, dict)

    def _add_reply(self, body: dict[str, Any], is_whole: bool) -> None:
        protocol, attributes = self._call.protocol, self._attributes
        try:
            reply = protocol.read_reply(body, self._request or WireRequest(""))
        except UNREADABLE:
            if is_whole:
                raise
            return
        attributes |= reply_attributes(reply, is_whole)
        if not self._keeps_content:
            return
        if protocol.operation == "chat":
            reason = reply.finish_reason if is_whole else "error"
            attributes[names.OUTPUT_MESSAGES] = genai.encode_output(reply.message, reason)
        elif self._task and sum(map(len, self._chunks)) <= MAX_VECTOR_BYTES and not are_vectors_switched_off():
            attributes[names.REPLY] = encode_reply(body)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        """Catch any error from parsing the request or the reply in this block, and warn about it once.

        The call still gets a span, which may lack its messages or its usage.
        """
        try:
            yield
        except Exception as error:
            self._is_unreadable = True
            warn_once(
                f"checkrein cannot read all of a call to {self._call.url} as {self._call.protocol.name} "
                f"({type(error).__name__}), so its span may lack messages or usage."
            )

    def _send(self, attributes: Attributes, status: Status, end_ns: int) -> None:
        parent = self._parent if self._parent.is_valid else None
        # The application may have seeded `random`, which would repeat ids.
        trace_id = parent.trace_id if parent else int.from_bytes(os.urandom(16))
        ids = SpanContext(trace_id, int.from_bytes(os.urandom(8)), False, TraceFlags(TraceFlags.SAMPLED))
        span = ReadableSpan(
            f"{attributes[names.OPERATION]} {attributes.get(names.REQUEST_MODEL, '')}".strip(),
            ids,
            parent,
            self._resource,
            attributes,
            kind=SpanKind.CLIENT,
            status=status,
            start_time=self._start_ns,
            end_time=end_ns,
            instrumentation_scope=_SCOPE,
        )
        self._deliver(span, self._task)
