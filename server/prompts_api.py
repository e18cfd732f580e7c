"""POST /v1/prompts, which gives an agent in any language its prompt version and its canary arm."""

import dataclasses
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError

from ..core.errors import CheckreinError, format_validation_error
from ..tracing import names
from .destination import Destination
from .process import lazy_import


class PromptRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    prompt: str
    trace_id: Annotated[str, Field(pattern="^[0-9a-fA-F]{32}$")] | None = None  # without it, no arm is assigned
    user: str | None = None
    conversation: str | None = None
    env: str | None = None
    variables: dict[str, JsonValue] | None = None


def serve_prompt(destination: Destination, body: bytes) -> tuple[dict[str, Any], int]:
    """Answer a request for a prompt version. Return the response's body and its HTTP status.

    If the task is assigned to an arm of a canary, the assignment is on disk before this returns.
    """
    lazy_import("checkrein.versions.traffic")
    from ..versions.arms import assign, takes_part
    from ..versions.traffic import Traffic

    try:
        request = PromptRequest.model_validate_json(body)
    except ValidationError as error:
        raise CheckreinError(
            f"{format_validation_error(error)[:1000]}. "
            'Ask with {"prompt": "support@production", "trace_id": "<32 hex digits>", "user": "u7"}.'
        ) from error
    route = destination.open(Traffic).route(request.prompt)
    prompt, rollout, assignment = route.prompt, route.rollout, None
    if rollout and rollout.share and route.candidate and request.trace_id and takes_part(rollout, request.env):
        assignment = assign(rollout, request.trace_id.lower(), request.user, request.conversation)
        destination.open(Traffic).record([assignment])
        prompt = route.candidate if assignment.canary else prompt
    attributes = {names.PROMPT_NAME: prompt.name, names.PROMPT_VERSION: prompt.version}
    reply = {
        "text": None if request.variables is None else prompt.render(**request.variables),
        "arm": assignment and assignment.arm,
        "share": assignment and assignment.share,
        "attributes": attributes | (assignment.attributes if assignment else {}),
    }
    return dataclasses.asdict(prompt) | reply, 200
