"""`HttpTarget`: an agent that gets the case as the body of a POST, and answers in the reply.

A service exports its spans in batches, so they may arrive seconds after its reply. They come either to the endpoint
that the request names, or to the store, if the service already sends its spans to a checkrein server.
"""

import asyncio
import dataclasses
import functools
import os
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any
from urllib.parse import unquote, urlsplit

from opentelemetry import trace as otel

from ...core.backend import current_backend, use
from ...core.concurrency import call_nonblocking
from ...core.errors import CheckreinError, NotFoundError, UnavailableError, warn_once
from ...core.http_client import NoResponseError, NotConnectedError, is_loopback, open_stream
from ...core.jsontext import parse_or_keep
from ...core.terminal import print_note
from ...core.workspace import current_workspace
from ...tracing import names
from ...tracing.ingest import DecodedBatch
from ...tracing.sdk.delivery import from_sdk, span_outbox, to_sdk
from ...tracing.sdk.observation import Observation
from ...tracing.sdk.release import remove_release
from ...tracing.sdk.task_context import ActiveTask, active_task
from ...tracing.span import Span
from ...tracing.store import Store
from ..models import ModelError
from .base import MAX_OUTPUT_BYTES, ProgramTarget, traceparent
from .errors import ProgramError
from .loopback import mount
from .span_receiver import deliver_to, receive_otlp

HEADERS_VARIABLE = "CHECKREIN_TARGET_HEADERS"
READ_SECONDS = 86_400  # in effect no limit, because the trial's own time limit ends the request first
POLL_SECONDS = 0.25
_HIDDEN_QUERY = "?..."
_UNTRACED_NS = 250_000_000  # the part of a request that the service's spans may leave uncovered


class TargetUnavailableError(ModelError):
    """The HTTP target could not be reached, or answered with status 429.

    This is treated like a provider's outage: the trial counts as missing, and not as failed.
    """


class HttpTarget(ProgramTarget):
    """A target that is an `http://` or `https://` URL. The query string may hold a secret, so it is not stored."""

    kind = "http"

    def __init__(self, url: str) -> None:
        self._url = self.identity = url
        self.spec, self.name = _describe(url)
        self._headers = _extra_headers()
        self._tasks: dict[str, ActiveTask] = {}  # by trace id
        self._answered: set[str] = set()  # the ids of the traces whose last request got a reply
        self._has_connected = self._has_succeeded = False
        self._sends_spans: bool | None = None

    async def collect_late_spans(self, observation: Observation) -> None:
        """Wait until the service's spans have arrived, for at most the setting `span_wait_seconds`.

        If the service has sent no span at all by the end of the first wait, later trials do not wait.
        """
        requests = [span for span in from_sdk(list(observation.spans)) if names.PROGRAM in span.attributes]
        if not requests:
            return
        trace_id = requests[0].trace_id
        try:
            if trace_id in self._answered and self._sends_spans is not False:
                await self._wait_for_spans(observation, requests[-1])
        finally:  # later spans are still stored, but the trial's own are not kept in memory
            self._answered.discard(trace_id)
            self._tasks[trace_id] = dataclasses.replace(self._tasks[trace_id], span=otel.INVALID_SPAN, collected=None)

    async def _wait_for_spans(self, observation: Observation, request: Span) -> None:
        seconds = current_workspace().settings.span_wait_seconds
        deadline, at_reply = time.monotonic() + seconds, None
        # Without the task's own span, the store would take the service's spans for production traffic.
        await call_nonblocking(span_outbox(current_backend()).flush)
        while True:
            stored = await call_nonblocking(_stored_spans, request.trace_id)
            known = {span.span_id: span for span in from_sdk(list(observation.spans))}
            observation.spans.extend(map(to_sdk, new := [span for span in stored if span.span_id not in known]))
            spans = [*known.values(), *new]
            theirs = [span for span in spans if span.parent_id and names.PROGRAM not in span.attributes]
            at_reply = len(theirs) if at_reply is None else at_reply
            self._sends_spans = True if theirs else self._sends_spans
            is_connected = {span.parent_id for span in theirs} <= {span.span_id for span in spans}
            if is_connected and _is_covered(request, theirs, has_new_batch=len(theirs) > at_reply):
                return
            if time.monotonic() >= deadline or self._sends_spans is False:
                break
            await asyncio.sleep(POLL_SECONDS)
        if self._sends_spans is None:
            self._sends_spans = False
            print_note(
                f"{self.name} sent no spans within {seconds:g} s of its reply, so its cost and its steps are unknown."
            )
        elif not is_connected:
            warn_once(
                f"Only some spans of {self.name} arrived within {seconds:g} s of its reply, so a trial's cost and "
                "steps may be incomplete. Raise the setting span_wait_seconds."
            )

    async def _exchange(self, body: bytes, parent: otel.SpanContext) -> Any:
        task, trace_id = active_task(), f"{parent.trace_id:032x}"
        assert task is not None
        for span in (task.span, otel.get_current_span()):
            remove_release(span)  # so that the trace has the service's release, and not this checkout's
        self._tasks[trace_id] = task
        self._answered.discard(trace_id)
        headers = {"content-type": "application/json", "traceparent": traceparent(parent)}
        headers |= {"otlp-endpoint": self._endpoint} if self._endpoint else {}
        is_abandoned = threading.Event()
        try:
            status, content_type, reply = await call_nonblocking(self._post, body, headers, is_abandoned)
        finally:
            is_abandoned.set()
        self._answered.add(trace_id)
        self._check_status(status, reply)
        text = reply.decode("utf-8-sig", errors="replace")
        return parse_or_keep(text) if "json" in content_type else text

    @functools.cached_property
    def _endpoint(self) -> str | None:
        """The OTLP endpoint to which the service should send its spans.

        A service on this machine gets an endpoint in this process. Any other service gets the checkrein server's URL,
        or None if no server is in use.
        """
        if is_loopback(self._url):
            return mount(functools.partial(receive_otlp, self._accept))[0]
        return next(iter(current_backend().urls), None)

    def _accept(self, batch: DecodedBatch) -> None:
        """Store the spans and scores in `batch` that belong to a trial. Drop those of the service's other callers."""
        by_trace: dict[str | None, DecodedBatch] = defaultdict(DecodedBatch)
        for span in batch.spans:
            by_trace[span.trace_id].spans.append(span)
        for score in batch.scores:
            by_trace[score.trace_id].scores.append(score)
        for trace_id, records in by_trace.items():
            if task := self._tasks.get(trace_id or ""):
                self._sends_spans = True
                deliver_to(task, records)

    def _post(self, body: bytes, headers: dict[str, str], is_abandoned: threading.Event) -> tuple[int, str, bytes]:
        """Send the request on a new connection. Return the reply's status, content type and body."""
        reply = bytearray()
        try:
            with open_stream(
                "POST", self._url, body, headers | self._headers | {"connection": "close"}, read_seconds=READ_SECONDS
            ) as response:
                self._has_connected = True
                for chunk in response.chunks:
                    reply += chunk
                    if len(reply) > MAX_OUTPUT_BYTES:
                        raise ProgramError(f"The reply is larger than {MAX_OUTPUT_BYTES >> 20} MiB.")
                    if is_abandoned.is_set():
                        break
        except NotConnectedError as error:
            if self._has_connected:
                raise TargetUnavailableError(f"{self.spec} cannot be reached: {error}.", "unavailable") from None
            raise CheckreinError(f"{self.spec} cannot be reached: {error}. Start the agent first.") from None
        except NoResponseError as error:
            self._has_connected = True
            raise ProgramError(f"The connection ended without a whole reply: {error}.") from None
        return response.status, response.headers.get("content-type", ""), bytes(reply)

    def _check_status(self, status: int, reply: bytes) -> None:
        if status < 300:
            self._has_succeeded = True
            return
        error = ProgramError(f"{self.spec} answered with HTTP {status}.", reply)
        if status == 429:
            raise TargetUnavailableError(str(error), "rate_limit")
        if status == 401 and not self._has_succeeded:
            raise CheckreinError(f'{error}\nGive its key as in {HEADERS_VARIABLE}="Authorization=Bearer KEY".')
        if (status < 400 or status == 405) and not self._has_succeeded:
            raise CheckreinError(f"{error}\nGive the address that takes the POST itself, with no redirect.")
        raise error


def _describe(url: str) -> tuple[str, str]:
    """Check the URL, and return `(the URL as it is stored, the agent's name)`."""
    try:
        parts = urlsplit(url)
        is_valid = bool(parts.hostname) and parts.port != 0 and not any(map(str.isspace, url))
    except ValueError:
        is_valid = False
    if not is_valid:
        raise CheckreinError("The target is not a valid URL. Write it as in http://localhost:3000/chat.")
    if "@" in parts.netloc:
        raise CheckreinError(
            f'A target\'s URL is stored, so it must hold no password. Set {HEADERS_VARIABLE}="Authorization=Basic ...".'
        )
    if url.endswith(_HIDDEN_QUERY):
        raise CheckreinError(f"The query of {url} was not stored. Give the whole URL, with --target.")
    stored = parts._replace(query="", fragment="").geturl() + (_HIDDEN_QUERY if parts.query else "")
    return stored, parts.path.rstrip("/").rpartition("/")[2] or str(parts.hostname)


def _extra_headers() -> dict[str, str]:
    """Return the HTTP headers that the user set in CHECKREIN_TARGET_HEADERS, as `NAME=VALUE,NAME=VALUE`."""
    pairs = [pair.partition("=") for pair in os.environ.get(HEADERS_VARIABLE, "").split(",") if pair.strip()]
    headers = {name.strip().lower(): unquote(value).strip() for name, _, value in pairs}
    for name, value in headers.items():
        if not (value and name.replace("-", "_").isidentifier() and (name + value).isascii() and value.isprintable()):
            raise CheckreinError(f"{HEADERS_VARIABLE} is not valid. Write it as NAME=VALUE,NAME=VALUE.")
    return headers


def _stored_spans(trace_id: str) -> list[Span]:
    try:
        return use(Store).trace(trace_id).spans
    except (NotFoundError, UnavailableError):
        return []


def _is_covered(request: Span, spans: Sequence[Span], has_new_batch: bool) -> bool:
    """Return whether `spans` seem to be all the spans that the service will send for `request`.

    Return False if none of them is a direct child of `request`. Otherwise return True in either of these cases:

    - The direct children together last about as long as the request did. Only durations are compared, since the
      service's clock may differ from this host's.
    - `has_new_batch` is true, which means that a batch of spans arrived after the reply. That batch holds every span
      that had ended when it was sent.
    """
    if not (children := [span for span in spans if span.parent_id == request.span_id]):
        return False
    covered = max(span.end_ns for span in children) - min(span.start_ns for span in children)
    return has_new_batch or covered >= request.end_ns - request.start_ns - _UNTRACED_NS
