"""Reads Langfuse's traces, observations and scores, from its blob storage exports and its API.

Traces and observations are converted to the spans that Langfuse's SDK would have sent. So the same dialect reads both
imported spans and spans from that SDK.
"""

import functools
import hashlib
import re
import time
import uuid
from dataclasses import dataclass, field
from typing import Any

from pydantic.alias_generators import to_snake

from ...core.errors import CheckreinError
from ...core.jsontext import parse_or_keep, to_text
from .. import names
from ..scores import Score
from ..span import STATUS_ERROR, Attributes, Span, plain_value
from . import otlp_json, span_dumps
from .batch import BadRecordError, DecodedBatch
from .otlp_json import Document

SCOPE = "langfuse-export"

_OBSERVATION = "langfuse.observation."
_TRACE_FIELDS = {
    "user_id": names.USER,
    "session_id": "session.id",
    "environment": "langfuse.environment",
    "release": "langfuse.release",
    "version": "langfuse.version",
    "trace_name": "langfuse.trace.name",
}
_OBSERVATION_FIELDS = {
    "input": "input",
    "output": "output",
    "level": "level",
    "model": "model.name",
    "provided_model_name": "model.name",
    "model_parameters": "model.parameters",
    "completion_start_time": "completion_start_time",
    "prompt_name": "prompt.name",
}
_TYPES = (
    *("SPAN", "GENERATION", "EVENT", "AGENT", "TOOL"),
    *("CHAIN", "RETRIEVER", "EVALUATOR", "EMBEDDING", "GUARDRAIL"),
)
_SOURCES = {"API": "application", "ANNOTATION": "person", "EVAL": "judge"}
_USAGE_WORDS = re.compile("usage|token_?count|cost", re.IGNORECASE)
_EMPTY = (None, "", "\\N")  # the last is ClickHouse's null in CSV

_snake_case = functools.lru_cache(maxsize=1024)(to_snake)


@dataclass
class LangfuseExport:
    """The spans read from any number of Langfuse's export files.

    Langfuse exports a record again whenever it changes, so only the latest version of each record is kept.
    """

    _latest: dict[tuple[str, str], tuple[tuple[int, bool], Span]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self._latest)

    def add(self, span: Span, version: tuple[int, bool]) -> None:
        key = span.trace_id, span.span_id
        if key not in self._latest or version > self._latest[key][0]:
            self._latest[key] = version, span

    def merge(self, other: "LangfuseExport") -> None:
        for version, span in other._latest.values():
            self.add(span, version)

    def spans(self) -> list[Span]:
        """Return the spans of all the records that were read.

        Langfuse has a record for each trace, as well as for the trace's observations (its word for spans). The trace's
        record becomes the root span, and takes its end time and status from the observations.
        """
        spans = {key: span for key, (_, span) in self._latest.items()}
        for span in sorted(spans.values(), key=lambda span: span.end_ns):
            top = spans.get((span.trace_id, _top_id(span.trace_id)))
            if top is None or top is span:
                continue
            top.end_ns = max(top.end_ns, span.end_ns)
            if span.parent_id in (None, top.span_id):
                span.parent_id = top.span_id
                top.status_code, top.status_message = span.status_code, span.status_message
        return sorted(spans.values(), key=lambda span: (span.trace_id, span.start_ns))


def read_record(value: Document, export: LangfuseExport, decoded: DecodedBatch) -> bool:
    """Read `value` as a record from Langfuse, and return whether it is one.

    A trace or an observation is added to `export`, and a score to `decoded`. An invalid record is counted in `decoded`
    as rejected.
    """
    if "id" not in value:
        return False
    record = _fields(value)
    if record.get("type") in _TYPES and "start_time" in record:
        what = "observation"
    elif "timestamp" in record and "data_type" in record and record.get("source") in tuple(_SOURCES):
        what = "score"
    elif "timestamp" in record and "tags" in record and not record.keys().isdisjoint(("public", "bookmarked")):
        what = "trace"
    else:
        return False
    try:
        if what == "score":
            decoded.scores.append(langfuse_score(value))
        else:
            span = _observation(record, _is_enriched(value)) if what == "observation" else _trace(record)
            export.add(span, (_time(record.get("updated_at", 0)), _is_enriched(value)))
    except BadRecordError as error:
        decoded.reject(what, record.get("name"), error)
    for key in ("observations", "scores") if what == "trace" else ():
        parts = record.get(key)
        for part in parts if isinstance(parts, list) else ():
            if isinstance(part, dict):  # a page of traces lists only their ids
                read_record({"trace_id": record.get("id")} | part, export, decoded)
    return True


def langfuse_score(value: Document) -> Score:
    """Convert a Langfuse score, from an export or from Langfuse's SDK, to a `Score`.

    A categorical score, such as `tone` = "rude", becomes the score `tone:rude` with the value 1.

    Raises:
        BadRecordError: The score is text, is invalid, or names no trace or session.
    """
    record = _fields(value)
    name, number, kind = str(record.get("name", "")), record.get("value"), record.get("data_type")
    if kind in ("TEXT", "CORRECTION"):
        raise BadRecordError("it is text, and a score is a number")
    if name and (kind == "CATEGORICAL" or (kind is None and isinstance(number, str))):
        name, number = f"{name}:{record.get('string_value', number)}", 1
    subject = _fields(_object(record.get("subject")))
    record |= {"trace_id": subject["trace_id"]} if "trace_id" in subject else {}
    record |= {f"{subject.get('kind')}_id": subject["id"]} if "id" in subject else {}
    if record.keys().isdisjoint(("trace_id", "session_id")):
        raise BadRecordError("it names no trace or session; from the API, ask for the field group 'subject'")
    try:
        return Score(
            plain_value(name),
            float(parse_or_keep(number)),
            trace_id=_hex_id(record["trace_id"], 32) if "trace_id" in record else None,
            conversation=None if "trace_id" in record else plain_value(str(record["session_id"])),
            source=_SOURCES.get(str(record.get("source")), "application"),
            comment=plain_value(to_text(record["comment"])) if "comment" in record else None,
            time_ns=_time(record.get("timestamp", time.time_ns())),
            id=plain_value(str(record.get("id") or uuid.uuid4().hex)),
        )
    except BadRecordError:
        raise
    except (TypeError, ValueError, OverflowError) as error:
        raise BadRecordError(f"its value {str(number)[:40]!r} is not a number") from error
    except CheckreinError as error:
        raise BadRecordError(str(error).rstrip(".")) from error


def _fields(value: Document) -> Document:
    """Return the non-empty fields of a Langfuse record, with their names in snake_case.

    Langfuse's blob storage exports use snake_case, but its API uses camelCase.
    """
    return {_snake_case(name): item for name, item in value.items() if item not in _EMPTY}


def _is_enriched(value: Document) -> bool:
    """Return whether a Langfuse observation carries a copy of its trace's fields.

    An export of such observations may have no separate record for the trace.
    """
    return not value.keys().isdisjoint(("user_id", "userId", "trace_name", "traceName", "isRootObservation"))


def _trace(record: Document) -> Span:
    attributes = {_OBSERVATION + "type": "span"} | _metadata(record.get("metadata"), "langfuse.trace.metadata")
    attributes |= {f"langfuse.trace.{side}": to_text(record[side]) for side in ("input", "output") if side in record}
    record = record | {"trace_id": record.get("id"), "trace_name": record.get("name"), "type": "trace"}
    return _span(record, _top_id(_hex_id(record["trace_id"], 32)), attributes, start_time=record["timestamp"])


def _observation(record: Document, is_enriched: bool) -> Span:
    metadata = parse_or_keep(record.get("metadata"))
    sent, resource = {}, {}
    if isinstance(metadata, dict) and "resourceAttributes" in metadata:  # it came to Langfuse as an OpenTelemetry span
        metadata = {name: item for name, item in metadata.items() if name != "scope"}
        sent, resource = (_object(metadata.pop(name, None)) for name in ("attributes", "resourceAttributes"))
    usage, cost = _usage(record), _cost(record)
    attributes = {key: item for key, item in sent.items() if not (usage and _USAGE_WORDS.search(key))}
    attributes |= {_OBSERVATION + "type": record["type"].lower()} | _metadata(metadata, _OBSERVATION + "metadata")
    attributes |= {
        _OBSERVATION + key: to_text(record[name]) for name, key in _OBSERVATION_FIELDS.items() if name in record
    }
    attributes |= {
        _OBSERVATION + key: to_text(it) for key, it in (("usage_details", usage), ("cost_details", cost)) if it
    }
    if "prompt_version" in record:  # pandas uses floats for a column with empty cells
        attributes[_OBSERVATION + "prompt.version"] = str(record["prompt_version"]).removesuffix(".0")
    parent: str | None
    if "parent_observation_id" in record:
        parent = _hex_id(record["parent_observation_id"], 16)
    else:
        parent = None if is_enriched else _top_id(_hex_id(record.get("trace_id"), 32))
    times = {name: record.get(name) for name in ("start_time", "end_time")}
    return _span(record, _hex_id(record.get("id"), 16), attributes, parent_id=parent, resource=resource, **times)


def _span(record: Document, span_id: str, attributes: Attributes, **fields: Any) -> Span:
    trace_id = _hex_id(record.get("trace_id"), 32)
    attributes |= {key: str(record[name]) for name, key in _TRACE_FIELDS.items() if record.get(name) is not None}
    if tags := parse_or_keep(record.get("tags")):
        attributes["langfuse.trace.tags"] = tags
    if trace_id != record["trace_id"]:
        attributes["langfuse.trace.id"] = record["trace_id"]
    dump = {
        "trace_id": trace_id,
        "span_id": span_id,
        "name": str(record.get("name", record["type"].lower())),
        "kind": "internal",
        "attributes": attributes,
        "scope": {"name": SCOPE},
        "status_code": STATUS_ERROR if record.get("level") == "ERROR" else 0,
        "status_message": record.get("status_message"),
    }
    return otlp_json.only_span(span_dumps.to_otlp(dump | fields))


def _usage(record: Document) -> Document:
    """Return the token counts of a Langfuse observation, from `usage_details` or else from the older `usage`.

    `usage` needs care: it has 0 for an unknown count, and it may count something other than tokens.
    """
    older = _object(record.get("usage"))
    counts = _object(record.get("usage_details")) or {key: older[key] for key in ("input", "output") if older.get(key)}
    unit = str(older.get("unit") or record.get("unit") or "tokens").lower()
    return {key if unit == "tokens" else f"{unit}_{key}": parse_or_keep(count) for key, count in counts.items()}


def _cost(record: Document) -> Document:
    total = record.get("total_cost", record.get("calculated_total_cost"))
    cost = ({"total": total} if total else {}) | _object(record.get("cost_details"))
    return {key: parse_or_keep(dollars) for key, dollars in cost.items()}


def _metadata(value: Any, prefix: str) -> Attributes:
    value = parse_or_keep(value)
    if isinstance(value, dict):
        return {f"{prefix}.{name}": item for name, item in value.items() if item is not None}
    return {} if value is None else {prefix: value}


def _object(value: Any) -> Document:
    """Return the dict `value` without its None values.

    `value` may also be the JSON text of a dict, as it is in CSV files and some JSON exports.
    """
    fields = parse_or_keep(value) or {}
    if not isinstance(fields, dict):
        raise BadRecordError(f"{str(value)[:40]!r} is not a JSON object")
    return {name: item for name, item in fields.items() if item is not None}


def _time(moment: Any) -> int:
    return otlp_json.unsigned(span_dumps.nanoseconds(moment), "a time", bits=63)


def _hex_id(written: Any, digits: int) -> str:
    """Convert a Langfuse id, which may be any text, to an id of `digits` hex digits.

    An id that already has that form apart from dashes, as a UUID may, keeps its digits. Any other id is hashed.
    """
    if written is None:
        raise BadRecordError("it has no id, or names no trace")
    bare = str(written).replace("-", "").lower()
    if re.fullmatch(f"[0-9a-f]{{{digits}}}", bare):
        return bare
    return hashlib.sha256(str(written).encode(errors="replace")).hexdigest()[:digits]


def _top_id(trace_id: str) -> str:
    """Return the span id for the root span that is made from Langfuse's record of a whole trace."""
    return _hex_id(f"trace {trace_id}", 16)
