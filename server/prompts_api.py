"""A prompt with its canary arm as plain JSON, for agents in any language."""

import dataclasses
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError

from ..core.backend import use
from ..core.errors import CheckreinError, format_validation_error
from ..core.jsontext import to_json
from ..tracing import names
from .process import lazy_import


class PromptRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    prompt: str
    trace_id: Annotated[str, Field(pattern="^[0-9a-fA-F]{32}$")] | None = None  # without it, there is no arm
    user: str | None = None
    conversation: str | None = None
    env: str | None = None
    variables: dict[str, JsonValue] | None = None


def serve_prompt(body: bytes) -> bytes:
    """The assignment is on disk before the answer leaves."""
    lazy_import("checkrein.harness")
    from ..versions.arms import assign, takes_part
    from ..versions.traffic import Traffic

    try:
        asked = PromptRequest.model_validate_json(body)
    except ValidationError as error:
        raise CheckreinError(
            f"{format_validation_error(error)[:1000]}. "
            'Ask with {"prompt": "support@production", "trace_id": "<32 hex digits>", "user": "u7"}.'
        ) from error
    route = use(Traffic).route(asked.prompt)
    prompt, rollout, assignment = route.prompt, route.rollout, None
    if rollout and rollout.share and route.candidate and asked.trace_id and takes_part(rollout, asked.env):
        assignment = assign(rollout, asked.trace_id.lower(), asked.user, asked.conversation)
        use(Traffic).record([assignment])
        prompt = route.candidate if assignment.canary else prompt
    stamps = {names.PROMPT_NAME: prompt.name, names.PROMPT_VERSION: prompt.version}
    answer = {
        "text": None if asked.variables is None else prompt.render(**asked.variables),
        "arm": assignment and assignment.arm,
        "share": assignment and assignment.share,
        "attributes": stamps | (assignment.attributes if assignment else {}),
    }
    return to_json(dataclasses.asdict(prompt) | answer).encode()
