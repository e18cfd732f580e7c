"""The routes that receive scores as JSON: POST /v1/scores, and the part of Langfuse's API that its SDKs call.

Langfuse's SDKs send their spans as plain OTLP.
"""

import json
import logging
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StrictBool, StrictFloat, TypeAdapter, ValidationError

from ..core.errors import CheckreinError, format_validation_error
from ..core.jsontext import replace_surrogates
from ..tracing.ingest import MAX_RECORDS, BadRecordError, Document, langfuse_score, typed
from ..tracing.scores import Score
from ..tracing.store import SpanWriter
from .destination import Destination
from .limits import check_json

Reply = tuple[Document, int]  # a response's body and status

logger = logging.getLogger("checkrein.server")


class ScoreRequest(BaseModel):
    """One score in the body of POST /v1/scores."""

    model_config = ConfigDict(extra="forbid")

    name: str
    value: Annotated[StrictFloat | StrictBool, AfterValidator(float)]
    trace_id: str | None = None
    conversation: str | None = None
    range: tuple[StrictFloat, StrictFloat] | None = None
    comment: str | None = None
    source: Literal["application", "person", "scorer", "judge"] | None = None
    id: Annotated[str, Field(min_length=1)] | None = None


_SCORE_LIST = TypeAdapter(Annotated[list[ScoreRequest], Field(fail_fast=True, max_length=MAX_RECORDS)])


def store_scores(destination: Destination, body: bytes) -> Reply:
    """Store one score or a list of them, and reply with their ids. If any is invalid, none is stored."""
    check_json(body)
    try:
        is_list = body.lstrip().startswith(b"[")
        sent = _SCORE_LIST.validate_json(body) if is_list else [ScoreRequest.model_validate_json(body)]
    except ValidationError as error:
        raise CheckreinError(
            f"No score was kept. {format_validation_error(error)[:1000]}. "
            'Send a score such as {"trace_id": "...", "name": "thumbs_up", "value": 1}, or a list of them.'
        ) from error
    scores = [Score(**one.model_dump(exclude_none=True, exclude={"range"})).within(one.range) for one in sent]
    destination.open(SpanWriter).add_scores(scores)
    return {"ids": [score.id for score in scores]}, 200


def store_langfuse_scores(destination: Destination, body: bytes) -> Reply:
    """Store one score, or a list of scores, in Langfuse's format.

    A single score that is invalid raises an error. From a list, the valid scores are stored and the reply lists the
    errors of the others.
    """
    sent = _parse_json(body)
    if not isinstance(sent, list):
        [(score_id, cause)] = _store_events(destination, [{"type": "score-create", "body": sent}])
        if cause:
            raise CheckreinError(cause)
        return {"id": score_id}, 200
    results = _store_events(destination, [{"type": "score-create", "body": one} for one in sent])
    errors = [{"message": cause} for _, cause in results if cause]
    if errors:
        return {"accepted": len(sent) - len(errors), "rejected": len(errors), "errors": errors}, 207
    return {"message": "Accepted"}, 202


def store_langfuse_events(destination: Destination, body: bytes) -> Reply:
    """Store the scores in a batch of events, as Langfuse's older SDKs send them, and reply with each event's status."""
    sent = _parse_json(body)
    batch = sent.get("batch") if isinstance(sent, dict) else None
    if not isinstance(batch, list) or not all(isinstance(event, dict) for event in batch):
        raise CheckreinError('The body is no batch of events. Send {"batch": [{"id": ..., "type": ..., "body": ...}]}.')
    answer: Document = {"successes": [], "errors": []}
    for event, (_, cause) in zip(batch, _store_events(destination, batch), strict=True):
        result = {"status": 400, "message": cause} if cause else {"status": 201}
        answer["errors" if cause else "successes"].append({"id": replace_surrogates(str(event.get("id")))} | result)
    return answer, 207


def list_langfuse_projects(destination: Destination, body: bytes) -> Reply:
    """Reply with one placeholder project, because `auth_check` in Langfuse's SDK expects to find a project."""
    named = {"id": "checkrein", "name": "checkrein"}
    return {"data": [named | {"organization": named, "metadata": {}}]}, 200


def _parse_json(body: bytes) -> Any:
    check_json(body)
    try:
        return json.loads(body)
    except (ValueError, RecursionError) as error:
        raise CheckreinError(f"The body is not JSON: {error}.") from error


def _store_events(destination: Destination, events: list[Document]) -> list[tuple[str | None, str | None]]:
    """Store the events' scores. For each event, return (score id, None) or (None, the reason for rejecting it)."""
    if len(events) > MAX_RECORDS:
        raise CheckreinError(f"The request is past the limit of {MAX_RECORDS:,} scores. Send smaller batches.")
    scores = []
    results: list[tuple[str | None, str | None]] = []
    for event in events:
        try:
            if event.get("type") != "score-create":
                raise BadRecordError(
                    "only scores are read here. Langfuse's Python SDK 3 and JS SDK 4 send spans as OTLP"
                )
            scores.append(
                langfuse_score({"timestamp": event.get("timestamp")} | typed(event.get("body"), dict, "a score"))
            )
            results.append((scores[-1].id, None))
        except BadRecordError as error:
            results.append((None, f"A {str(event.get('type'))[:40]!r} event was not kept: {error}."))
    destination.open(SpanWriter).add_scores(scores)
    if causes := [cause for _, cause in results if cause]:
        logger.warning(causes[0], extra={"signal": "scores", "rejected": len(causes)})
    return results
