"""Reads a trace file in any supported format, which is recognized from the file's content."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from ...core.errors import CheckreinError
from ...core.files import decode_text
from ...core.jsontext import json_documents
from ..scores import Score
from ..span import Span
from . import jaeger, langfuse, otlp_json, otlp_protobuf, span_dumps
from . import otlp_json as spellings
from .batch import MAX_NESTING, BadRecordError, DecodedBatch
from .langfuse import LangfuseExport

MAX_WRAPPERS = 3  # objects around the traces, as in {"result": {"data": [...]}}

_JSON_START = re.compile(rb"(\xef\xbb\xbf)?\s*[\[{]")
_TRACE_MARKERS = (
    *(b'Spans"', b'_spans"', b'"batches"', b'"resourceLogs"', b'"resource_logs"', b'"spanI', b'span_id"'),
    *(b'"project_id"', b'"startTime"', b'observation_id"', b'"data_type"', b'"dataType"', b'"public"'),  # Langfuse's
)
_PROTOBUF_SUFFIXES = {".pb", ".binpb", ".protobuf"}


@dataclass(frozen=True)
class TraceFile:
    """The spans and scores in one file."""

    spans: list[Span]
    scores: list[Score]
    skipped: int  # the number of rejected records
    reason: str | None  # why the first one was rejected
    langfuse: LangfuseExport  # Langfuse's spans, kept apart because their traces may continue in other files


@dataclass
class _FileBatch(DecodedBatch):
    langfuse: LangfuseExport = field(default_factory=LangfuseExport)


class _UnsupportedFieldError(ValueError):
    """A file has attributes in an unsupported place or form, which an import would silently lose."""


def read_trace_file(content: bytes, path: Path) -> TraceFile | None:
    """Read a file's spans and scores. Return None if it is not a trace file.

    Raises:
        CheckreinError: It is a trace file but is damaged. The message says where.
    """
    found = _read_protobuf(content) or _read_json(content, path)
    if found is None and _PROTOBUF_SUFFIXES.intersection(path.suffixes):
        raise CheckreinError(f"{path}: this is not OTLP protobuf, or it is cut short. Export or copy it again.")
    return _to_file(found)


def read_trace_rows(rows: Iterable[tuple[str, Any]], path: Path) -> TraceFile | None:
    """Read spans from a table's rows, or return None if they hold no traces.

    Each row is paired with its location, as in ("line 7", {...}).
    """
    return _to_file(_read_documents(rows, path, wrappers=0))


def _to_file(found: _FileBatch | None) -> TraceFile | None:
    if found is None:
        return None
    return TraceFile(found.spans, found.scores, found.rejected, found.reason, found.langfuse)


def _read_protobuf(content: bytes) -> _FileBatch | None:
    for read in (otlp_protobuf.read_traces, otlp_protobuf.read_logs):
        decoded = _FileBatch()
        with suppress(DecodeError):
            for message in _protobuf_messages(content):
                read(message, decoded)
            if decoded.spans or decoded.scores:
                return decoded
    return None


def _protobuf_messages(content: bytes) -> Iterator[bytes]:
    """Yield the protobuf messages in a file's content.

    Content that starts with the byte 0x0A is a single message. Anything else is read in the OpenTelemetry Collector's
    format, in which each message follows its 4-byte length.
    """
    if content.startswith(b"\n"):
        yield content
        return
    start = 0
    while start < len(content):
        end = start + 4 + int.from_bytes(content[start : start + 4], "big")
        if end > len(content) or content[start + 4 : start + 5] != b"\n":
            raise DecodeError
        yield content[start + 4 : end]
        start = end


def _read_json(content: bytes, path: Path) -> _FileBatch | None:
    if not _JSON_START.match(content) or not any(word in content for word in _TRACE_MARKERS):
        return None
    documents = json_documents(decode_text(content, path), path)
    return _read_documents(((f"from line {line}", document) for line, document in documents), path, MAX_WRAPPERS)


def _read_documents(documents: Iterable[tuple[str, Any]], path: Path, wrappers: int) -> _FileBatch | None:
    decoded, found = _FileBatch(), []
    for place, document in documents:
        try:
            found.append(_read_all(document, decoded, wrappers))
        except _UnsupportedFieldError as error:
            raise CheckreinError(
                f"{path}, {place}: {error}, so nothing of this file was kept. "
                "Export the traces as OTLP, or give each span a plain object named 'attributes'."
            ) from error
        except (ValueError, RecursionError) as error:
            cause = error if isinstance(error, ValueError) else f"values nest deeper than the limit of {MAX_NESTING}"
            raise CheckreinError(f"{path}, {place}: {cause}. Export the traces again.") from error
    return decoded if _reject_unrecognized(found, decoded) else None


def _read_all(value: Any, decoded: _FileBatch, wrappers: int) -> bool:
    """Add the traces in a JSON value to `decoded`, and return whether there were any."""
    if isinstance(value, list):
        return _reject_unrecognized([_read_all(item, decoded, wrappers) for item in value], decoded)
    if not isinstance(value, dict):
        return False
    if spellings.is_otlp(value):
        _read_otlp(spellings.to_standard_otlp(value), decoded)
    elif jaeger.is_trace(value):
        for span in value["spans"]:
            _read_span(jaeger.to_otlp, span, decoded, value.get("processes"))
    elif span_dumps.is_span(value):
        if unread := span_dumps.unread_fields(value):
            raise _UnsupportedFieldError(
                f"the span {str(value['name'])[:80]!r} has {unread[0][:80]!r}, which is not read"
            )
        _read_span(span_dumps.to_otlp, value, decoded)
    elif not langfuse.read_record(value, decoded.langfuse, decoded):
        return wrappers > 0 and sum(_read_all(item, decoded, wrappers - 1) for item in value.values()) > 0
    return True


def _reject_unrecognized(found: list[bool], decoded: DecodedBatch) -> bool:
    """Return `any(found)`, where `found` says for each of several JSON values whether it held traces.

    If some did, each value that did not is counted in `decoded` as a rejected record.
    """
    for _ in range(found.count(False) if any(found) else 0):
        decoded.reject("record", None, "it is neither a span nor a document of spans")
    return any(found)


def _read_otlp(document: otlp_json.Document, decoded: DecodedBatch) -> None:
    _read_spans(document, decoded)
    otlp_json.read_logs(document, decoded)


def _read_spans(document: otlp_json.Document, decoded: DecodedBatch) -> None:
    """Add an OTLP document's spans to `decoded`.

    Raise `_UnsupportedFieldError` if an attribute's value is in an unknown field, instead of one such as `stringValue`.
    An OTLP receiver must ignore unknown fields, but importing a file must not lose values silently.
    """
    before = len(decoded.spans)
    otlp_json.read_traces(document, decoded)
    if any(None in span.attributes.values() for span in decoded.spans[before:]):
        _check_values(document)


def _check_values(part: Any) -> None:
    if isinstance(part, dict) and "key" in part and isinstance(part.get("value"), dict):
        filled = [name for name, value in part["value"].items() if value is not None]
        if filled and otlp_json.VALUE_FIELDS.isdisjoint(filled):
            raise _UnsupportedFieldError(
                f"the attribute {str(part['key'])[:80]!r} has its value under {filled[-1][:80]!r}, which is not read"
            )
    for inner in part.values() if isinstance(part, dict) else part if isinstance(part, list) else ():
        _check_values(inner)


def _read_span(convert: Callable[..., otlp_json.Document], span: Any, decoded: DecodedBatch, *context: Any) -> None:
    try:
        _read_spans(convert(otlp_json.typed(span, dict, "a span"), *context), decoded)
    except BadRecordError as error:
        decoded.reject("span", isinstance(span, dict) and (span.get("name") or span.get("operationName")), error)
