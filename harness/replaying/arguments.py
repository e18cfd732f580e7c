"""A function's arguments, from the JSON that its task recorded as the input."""

import contextlib
import functools
import inspect
import typing
from collections.abc import Callable
from typing import Any


def with_input(function: Callable[..., Any], input: Any) -> Callable[[], Any]:
    parameters = inspect.signature(function).parameters
    if not parameters:
        return function
    if named := named_arguments(function, input):
        return functools.partial(function, **named)
    first = next(iter(parameters.values()))
    value = _typed(function, first.name, input)
    if first.kind is first.KEYWORD_ONLY:
        return functools.partial(function, **{first.name: value})
    return functools.partial(function, value)


def named_arguments(function: Callable[..., Any], input: Any) -> dict[str, Any]:
    """A function that `tracing.task` decorates has several arguments recorded as one dict. Any other input has none."""
    if isinstance(input, dict) and len(input) > 1 and input.keys() <= inspect.signature(function).parameters.keys():
        return {name: _typed(function, name, value) for name, value in input.items()}
    return {}


def _typed(function: Callable[..., Any], name: str, value: Any) -> Any:
    from pydantic import TypeAdapter

    with contextlib.suppress(Exception):  # there is no annotation, or the value does not fit it
        return TypeAdapter(typing.get_type_hints(function)[name]).validate_python(value)
    return value
