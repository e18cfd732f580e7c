"""A tool's output is checked before a model sees it."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ...core.errors import explain_invalid
from ...core.jsontext import to_json

if TYPE_CHECKING:
    from pydantic import TypeAdapter


def output_error(function: Callable[..., Any], value: Any) -> str | None:
    """Why a model should not be given this, in words that say that the tool did run."""
    if isinstance(value, bytes | bytearray):
        return f"the tool ran, but gave {len(value):,} bytes of binary data, and not text."
    declared = getattr(function, "__annotations__", {}).get("return", Any)
    if declared in (Any, str, dict, list, None) or (shape := _declared_shape(function)) is None:
        return None
    from pydantic import ValidationError

    try:
        shape.validate_python(value, from_attributes=True)
    except ValidationError as error:
        return f"the tool ran, but its output is not what it declares: {explain_invalid(error)}"
    return None


@functools.lru_cache(maxsize=1024)
def _declared_shape(function: Callable[..., Any]) -> TypeAdapter[Any] | None:
    """Only a return type with named fields is held to. A bare `dict` or `int` is too often a loose remark."""
    from pydantic import PydanticUserError, TypeAdapter

    try:
        shape: TypeAdapter[Any] = TypeAdapter(inspect.signature(function, eval_str=True).return_annotation)
        return shape if '"properties"' in to_json(shape.json_schema()) else None
    except (PydanticUserError, NameError):  # a type that pydantic does not know says nothing about its JSON
        return None
