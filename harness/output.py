"""Structured output: the JSON schema of an agent's `output` model, and parsing a reply into it."""

from __future__ import annotations

import functools
import re
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pydantic import BaseModel


# The opening tag may be missing, because some chat templates write it themselves. The closing tag must then follow a
# line break, which cannot occur inside a JSON string.
_THINKING = re.compile(r"\A(?:.*\n</think>|\s*<(think|thinking|thought)>.*?(?:</\1>|\Z))", re.DOTALL)


class BadOutputError(Exception):
    """The model's answer is still invalid after every repair attempt."""


@functools.cache
def schema_of(output: type[BaseModel]) -> dict[str, Any]:
    return output.model_json_schema()


def parse_output(output: type[BaseModel], text: str) -> BaseModel:
    """Parse the reply `text` as JSON for the pydantic model `output`, ignoring a leading `<think>` block.

    The JSON may be inside a Markdown code fence. The fence is not accepted if there is also a `{` outside it, since it
    would be unclear which object is the answer.
    """
    text = _THINKING.sub("", text)
    before, _, rest = text.partition("```")
    inside, closed, after = rest.rpartition("```")
    is_fenced = closed and "{" not in before + after
    return output.model_validate_json((inside.removeprefix("json") if is_fenced else text).strip())
