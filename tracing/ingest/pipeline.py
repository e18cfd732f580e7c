"""The body of an export request, decoded."""

import json
from collections.abc import Callable
from typing import Literal

import orjson
from google.protobuf.message import DecodeError

from ...core.errors import CheckreinError, TooLargeError
from . import otlp_json, otlp_protobuf
from .batch import MAX_NESTING, MAX_RECORDS, DecodedBatch

Encoding = Literal["protobuf", "json"]

MAX_COPIED_BYTES = 256 << 20


def decode_traces(body: bytes, encoding: Encoding) -> DecodedBatch:
    """A bad span is counted in `rejected`, and the rest are kept. A body that cannot be decoded raises."""
    if encoding == "json":
        return _decode_json(body, otlp_json.read_traces, "resourceSpans")
    return _decode_protobuf(body, otlp_protobuf.read_traces)


def decode_logs(body: bytes, encoding: Encoding) -> DecodedBatch:
    """GenAI events: content as log rows, which are stored like spans, and evaluation results as scores."""
    if encoding == "json":
        return _decode_json(body, otlp_json.read_logs, "resourceLogs")
    return _decode_protobuf(body, otlp_protobuf.read_logs)


def _decode_protobuf(body: bytes, read: Callable[[bytes, DecodedBatch], None]) -> DecodedBatch:
    decoded = DecodedBatch(room=MAX_RECORDS)
    try:
        read(body, decoded)
    except DecodeError as error:
        raise CheckreinError(
            f"The body is not an OTLP protobuf request ({error}). Check the content type and the compression, "
            f"and that no value nests deeper than {MAX_NESTING}."
        ) from error
    return _checked(decoded)


def _decode_json(body: bytes, read: Callable[[otlp_json.Document, DecodedBatch], None], key: str) -> DecodedBatch:
    decoded = DecodedBatch(room=MAX_RECORDS)
    try:
        # Not orjson, which would refuse a whole batch for one NaN, or for half an emoji that JavaScript cut off.
        document = otlp_json.typed(json.loads(body or b"{}"), dict, "the request")
        read(document, decoded)
    except RecursionError as error:
        raise CheckreinError(f"The body nests too deeply. A value may nest {MAX_NESTING} deep.") from error
    except ValueError as error:
        raise CheckreinError(f"The body is not an OTLP JSON request: {error}.") from error
    if document and key not in document:
        decoded.reason = f"Nothing was kept, because the request has no {key}."
    return _checked(decoded)


def _checked(decoded: DecodedBatch) -> DecodedBatch:
    """A resource and a scope are sent once, and stored with each of their spans."""
    copied, size, last = 0, 0, None
    for span in decoded.spans:
        if last is None or span.resource is not last.resource or span.scope is not last.scope:
            size, last = len(orjson.dumps((span.resource, span.scope))), span
        copied += size
        if copied > MAX_COPIED_BYTES:
            raise TooLargeError(
                f"The request's resources and scopes, counted once for each span, are past the limit of "
                f"{MAX_COPIED_BYTES >> 20} MiB. Send smaller batches, or shorter resource attributes."
            )
    return decoded
