"""Structured output: an answer that does not fit its type goes back to the model for repair."""

from __future__ import annotations

import functools
import re
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pydantic import BaseModel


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
