"""Scores and user feedback as plain JSON, for applications in any language."""

import json
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StrictBool, StrictFloat, TypeAdapter, ValidationError

from ..core.backend import use
from ..core.errors import CheckreinError, format_validation_error
from ..tracing.ingest.batch import MAX_RECORDS
from ..tracing.scores import Score
from ..tracing.store import Store
from .crowding import check_json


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
