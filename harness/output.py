"""Structured output: an answer that does not fit its type goes back to the model for repair."""

from __future__ import annotations

import functools
import re
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from ..core.errors import explain_invalid
from ..core.jsontext import to_json, to_text
from .marks import Inserted

if TYPE_CHECKING:
    from pydantic import BaseModel

    from .scope import Scope

Strategy = Callable[["Scope"], Awaitable[Any]]

MAX_REPAIRS = 2

# Some chat templates write the opening tag themselves. A line break before the closing one is in no JSON string.
_THINKING = re.compile(r"\A(?:.*\n</think>|\s*<(think|thinking|thought)>.*?(?:</\1>|\Z))", re.DOTALL)


class BadOutputError(Exception):
    """The model's answer still does not fit after every repair."""


@functools.cache
def schema_of(output: type[BaseModel]) -> dict[str, Any]:
    return output.model_json_schema()


def parse_output(output: type[BaseModel], text: str) -> BaseModel:
    """Parse the answer that follows any `<think>` block.

    It may be in a code fence, unless an object outside the fence leaves open which one is meant.
    """
    text = _THINKING.sub("", text)
    before, _, rest = text.partition("```")
    inside, closed, after = rest.rpartition("```")
    is_fenced = closed and "{" not in before + after
    return output.model_validate_json((inside.removeprefix("json") if is_fenced else text).strip())


async def run_strategy(scope: Scope, strategy: Strategy, repair_with: Strategy) -> Any:
    output = scope.output
    if output is None:
        return await strategy(scope)
    from pydantic import ValidationError

    problem = None
    for _ in range(1 + MAX_REPAIRS):
        if problem:
            repair = f"That answer is not valid: {problem}. Reply with only JSON that fits {to_json(schema_of(output))}"
            scope.messages.append(Inserted(role="user", content=repair))
        text = to_text(await (repair_with if problem else strategy)(scope))
        try:
            return parse_output(output, text)
        except ValidationError as error:
            problem = explain_invalid(error)
    raise BadOutputError(f"The answer is no valid {output.__name__} after {MAX_REPAIRS} repairs: {problem}.")
