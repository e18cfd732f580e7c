"""`ingest`, through which every stored span and score passes. It decodes and redacts them, and converts spans to rows.

An agent's process imports this module, so the decoders are imported only when a request arrives.
"""

import itertools
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

import orjson

from ...core.errors import TooLargeError
from ..cost.rates import NO_END
from ..privacy.filters import PrivacyFilter
from ..rows import Row, to_rows
from ..scores import Score
from ..span import Span
from .batch import MAX_RECORDS, DecodedBatch

Encoding = Literal["protobuf", "json"]

MAX_BATCH_ROWS = 5_000  # the store writes each batch as at most one segment
MAX_COPIED_BYTES = 256 << 20  # a request's resources and scopes, counted once for each span


@dataclass(frozen=True)
class OtlpRequest:
    """The uncompressed body of an OTLP export request, from HTTP or gRPC."""

    signal: Literal["traces", "logs"]
    body: bytes
    encoding: Encoding


@dataclass(frozen=True)
class Ingested:
    """Redacted rows and scores that are ready to be written.

    Attributes:
        row_batches: The rows, at most `MAX_BATCH_ROWS` at a time. It can be iterated once. Batches after the first are
            built during iteration, so that a large request never has all its rows in memory.
        row_count: The number of rows in all batches.
        scores: The scores, none of them dated in the future.
        rejected: The number of invalid records that were left out of a request.
        reason: Why the first record was rejected. If none was, a warning for the sender, or None.
    """

    row_batches: Iterator[list[Row]]
    row_count: int
    scores: list[Score]
    rejected: int
    reason: str | None


def ingest(source: OtlpRequest | Iterable[Span | Score], privacy: PrivacyFilter) -> Ingested:
    """Decode and redact spans and scores, and convert the spans to rows.

    This stores nothing. The caller must write the result to the store.

    Args:
        source: An OTLP request, or already decoded spans and scores, such as those from the SDK or a file.
        privacy: The filter to apply to every span and score.

    Raises:
        TooLargeError: The request exceeds a limit.
        CheckreinError: The request's body cannot be decoded.
    """
    if isinstance(source, OtlpRequest):
        batch = _decode(source)
    else:
        records = list(source)
        batch = DecodedBatch([r for r in records if isinstance(r, Span)], [r for r in records if isinstance(r, Score)])
    row_batches = _row_batches(privacy.spans(batch.spans))
    first = list(itertools.islice(row_batches, 1))  # most requests have only this one
    now_ns = time.time_ns()
    scores = [privacy.score(replace(score, time_ns=min(score.time_ns, now_ns))) for score in batch.scores]
    return Ingested(itertools.chain(first, row_batches), len(batch.spans), scores, batch.rejected, batch.reason)


def decode_traces(body: bytes, encoding: Encoding) -> DecodedBatch:
    """Decode an OTLP traces request, without redacting it. An invalid span is rejected, and the others are kept."""
    return _decode(OtlpRequest("traces", body, encoding))


def decode_logs(body: bytes, encoding: Encoding) -> DecodedBatch:
    """Decode an OTLP logs request, without redacting it.

    Evaluation results become scores. Other GenAI events become rows of kind "log".
    """
    return _decode(OtlpRequest("logs", body, encoding))


def _decode(request: OtlpRequest) -> DecodedBatch:
    from . import otlp_json, otlp_protobuf

    batch = DecodedBatch(capacity=MAX_RECORDS)
    read_request = otlp_json.read_request if request.encoding == "json" else otlp_protobuf.read_request
    read_request(request.signal, request.body, batch)
    _check_copied_size(batch.spans)
    return batch


def _check_copied_size(spans: list[Span]) -> None:
    """Raise TooLargeError if the spans' resources and scopes would take too much space in the store.

    A request has each resource and scope once, but the store keeps a copy with every span.
    """
    copied, size, last = 0, 0, None
    for span in spans:
        if last is None or span.resource is not last.resource or span.scope is not last.scope:
            size, last = len(orjson.dumps((span.resource, span.scope))), span
        copied += size
        if copied > MAX_COPIED_BYTES:
            raise TooLargeError(
                f"The request's resources and scopes, counted once for each span, are past the limit of "
                f"{MAX_COPIED_BYTES >> 20} MiB. Send smaller batches, or shorter resource attributes."
            )


def _row_batches(spans: list[Span]) -> Iterator[list[Row]]:
    for start in range(0, len(spans), MAX_BATCH_ROWS):
        yield list(map(_fit_to_columns, to_rows(spans[start : start + MAX_BATCH_ROWS])))


def _fit_to_columns(row: Row) -> Row:
    """Make a row's times and codes fit their signed integer columns: clamp a time, and set a bad code to 0.

    One stored number that is out of range would break every later query.
    """
    if not (0 <= row["start_ns"] < NO_END and 0 <= row["end_ns"] < NO_END):
        row |= {column: min(max(row[column], 0), NO_END - 1) for column in ("start_ns", "end_ns")}
    if not (0 <= row["otel_kind"] < 2**31 and 0 <= row["status_code"] < 2**31):
        row |= {column: 0 for column in ("otel_kind", "status_code") if not 0 <= row[column] < 2**31}
    return row
