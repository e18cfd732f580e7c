"""Scores and user feedback as plain JSON, for applications in any language."""

import json
import logging
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StrictBool, StrictFloat, TypeAdapter, ValidationError

from ..core.backend import use
from ..core.errors import CheckreinError, format_validation_error
from ..core.jsontext import replace_surrogates
from ..tracing.ingest.batch import MAX_RECORDS, BadRecordError
from ..tracing.ingest.langfuse import langfuse_score
from ..tracing.ingest.otlp_json import Document, typed
from ..tracing.scores import Score
from ..tracing.store import Store
from .limits import check_json


class ScoreRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str
    value: Annotated[StrictFloat | StrictBool, AfterValidator(float)]
    trace_id: str | None = None
    conversation: str | None = None
    range: tuple[StrictFloat, StrictFloat] | None = None
    comment: str | None = None
    source: Literal["application", "person", "scorer", "judge"] | None = None
    id: Annotated[str, Field(min_length=1)] | None = None


_SEVERAL = TypeAdapter(Annotated[list[ScoreRequest], Field(fail_fast=True, max_length=MAX_RECORDS)])


def store_scores(body: bytes) -> bytes:
    """Store one score or a list of them, all or none, and answer with their ids."""
    check_json(body)
    try:
        sent = (
            _SEVERAL.validate_json(body) if body.lstrip().startswith(b"[") else [ScoreRequest.model_validate_json(body)]
        )
    except ValidationError as error:
        raise CheckreinError(
            f"No score was kept. {format_validation_error(error)[:1000]}. "
            'Send a score such as {"trace_id": "...", "name": "thumbs_up", "value": 1}, or a list of them.'
        ) from error
    scores = [Score(**one.model_dump(exclude_none=True, exclude={"range"})).within(one.range) for one in sent]
    use(Store).add_scores(scores)
    return json.dumps({"ids": [score.id for score in scores]}).encode()


# JOINED: The part of Langfuse's API to which its SDKs send scores. Their spans are plain OTLP.


Answer = tuple[Document, int]  # a body and its status

logger = logging.getLogger("checkrein.server")


def store_langfuse_scores(body: bytes) -> Answer:
    """Store one score, or those of a list that can be kept."""
    sent = _parse(body)
    if not isinstance(sent, list):
        [(score_id, cause)] = _keep([{"type": "score-create", "body": sent}])
        if cause:
            raise CheckreinError(cause)
        return {"id": score_id}, 200
    errors = [
        {"message": cause} for _, cause in _keep([{"type": "score-create", "body": one} for one in sent]) if cause
    ]
    if errors:
        return {"accepted": len(sent) - len(errors), "rejected": len(errors), "errors": errors}, 207
    return {"message": "Accepted"}, 202


def store_langfuse_events(body: bytes) -> Answer:
    """Store the scores in a batch of events, as older SDKs send them, and answer for each event."""
    sent = _parse(body)
    batch = sent.get("batch") if isinstance(sent, dict) else None
    if not isinstance(batch, list) or not all(isinstance(event, dict) for event in batch):
        raise CheckreinError('The body is no batch of events. Send {"batch": [{"id": ..., "type": ..., "body": ...}]}.')
    answer: Document = {"successes": [], "errors": []}
    for event, (_, cause) in zip(batch, _keep(batch), strict=True):
        result = {"status": 400, "message": cause} if cause else {"status": 201}
        answer["errors" if cause else "successes"].append({"id": replace_surrogates(str(event.get("id")))} | result)
    return answer, 207


def list_projects(_: bytes) -> Answer:
    """Answer the SDK's `auth_check`, which wants to see one project."""
    named = {"id": "checkrein", "name": "checkrein"}
    return {"data": [named | {"organization": named, "metadata": {}}]}, 200


def _parse(body: bytes) -> Any:
    check_json(body)
    try:
        return json.loads(body)
    except (ValueError, RecursionError) as error:
        raise CheckreinError(f"The body is not JSON: {error}.") from error


def _keep(events: list[Document]) -> list[tuple[str | None, str | None]]:
    """Store the events' scores. For each event, return the id of its score or the reason why it was not kept."""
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
    use(Store).add_scores(scores)
    if causes := [cause for _, cause in results if cause]:
        logger.warning(causes[0], extra={"signal": "scores", "rejected": len(causes)})
    return results
