"""Reads scores from evaluation results in log events, span events and span attributes."""

import hashlib
import itertools
import math
from typing import Any

import orjson

from ...core.errors import CheckreinError
from .. import names
from ..genai import without_none
from ..scores import Score
from ..span import Attributes, Span

EVALUATION_EVENT = "gen_ai.evaluation.result"

_SOURCE, _ID, _RANGE = "checkrein.score.source", "checkrein.score.id", "checkrein.score.range"
_EVENT_FIELDS = tuple(f"gen_ai.evaluation.{field}" for field in ("name", "score.value", "score.label", "explanation"))
_LISTED_FIELDS = ("name", "score", "label", "explanation")
_LISTS = {  # OpenInference's flattened lists of evaluations: a list's first attribute, and the template for the rest
    f"{level}{word}s.0.{word}.name": f"{level}{word}s.{{}}.{word}.{{}}"
    for level in ("", "trace.", "session.")
    for word in ("evaluation", "annotation")
}
_LIST_STARTS = frozenset(_LISTS)
_LABEL_VALUES = {
    **dict.fromkeys(("pass", "passed", "true", "yes", "correct", "relevant"), 1.0),
    **dict.fromkeys(("fail", "failed", "false", "no", "incorrect", "not_relevant", "irrelevant"), 0.0),
}


def scores_in_span(span: Span) -> list[Score]:
    """Return the scores in a span's events and attributes."""
    if not span.events and span.attributes.keys().isdisjoint(_LIST_STARTS):
        return []
    events = [event for event in span.events if event["name"] == EVALUATION_EVENT]
    for pattern in _LISTS.values():
        for index in itertools.count():
            values = [span.attributes.get(pattern.format(index, field)) for field in _LISTED_FIELDS]
            if values[0] is None:
                break
            events.append({"time_ns": span.end_ns, "attributes": dict(zip(_EVENT_FIELDS, values, strict=True))})
    return [score for event in events if (score := to_score(event, span.trace_id, span.span_id))]


def to_score(event: Attributes, trace_id: str | None, span_id: str) -> Score | None:
    """Convert an evaluation event to a score.

    Return None if the event has no name, has no value, or belongs to neither a trace nor a conversation. If the event
    has no id, the score's id is a hash of the event, so that sending it twice stores one score.
    """
    attributes = event["attributes"]
    name, written, label, explanation = (attributes.get(key) for key in _EVENT_FIELDS)
    value = _LABEL_VALUES.get(str(label).lower()) if written is None else _finite(written)
    conversation = attributes.get(names.CONVERSATION)
    if not name or value is None or not (trace_id or conversation):
        return None
    digest = hashlib.sha256(orjson.dumps([trace_id, span_id, conversation, name, value, event["time_ns"]]))
    score = Score(
        name=str(name),
        value=value,
        trace_id=trace_id,
        conversation=str(conversation) if conversation else None,
        source=str(attributes.get(_SOURCE, "scorer")),
        comment=": ".join(str(part) for part in (label, explanation) if part) or None,
        time_ns=min(event["time_ns"], 2**63 - 1),
        id=str(attributes.get(_ID, digest.hexdigest()[:32])),
    )
    try:
        return score.within(attributes.get(_RANGE))
    except CheckreinError:  # keep the score, without the invalid range
        return score


def score_attributes(score: Score) -> Attributes:
    """Return the attributes of an evaluation event that records `score`. This is the reverse of `to_score`."""
    attributes = dict(zip(_EVENT_FIELDS, (score.name, float(score.value), None, score.comment), strict=True))
    attributes |= {names.CONVERSATION: score.conversation, _SOURCE: score.source, _ID: score.id}
    return without_none(attributes | {_RANGE: list(score.range) if score.range else None})


def _finite(value: Any) -> float | None:
    try:
        return float(value) if math.isfinite(float(value)) else None
    except (TypeError, ValueError):
        return None
