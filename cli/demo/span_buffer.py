"""A buffer that stores the demo's spans in large batches, which is several times faster than in small ones."""

from opentelemetry.sdk.trace import ReadableSpan

from ... import tracing
from ...core.backend import use
from ...tracing.sdk.delivery import from_sdk
from ...tracing.sdk.provider import divert_spans
from ...tracing.store import SpanWriter

_waiting: list[ReadableSpan] = []


def hold_spans() -> None:
    """Keep this process's finished spans in memory from now on, until `store_spans` is called."""
    divert_spans(lambda span, _: _waiting.append(span))


def store_spans() -> None:
    """Store the spans that have been kept in memory since `hold_spans` was called, and any scores that are queued."""
    if _waiting:
        use(SpanWriter).append(from_sdk(_waiting))
        _waiting.clear()
    tracing.flush()
