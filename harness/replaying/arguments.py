"""A function's arguments, from the JSON that its task recorded as the input."""

import contextlib
import functools
import inspect
import typing
from collections.abc import Callable
from typing import Any


def with_input(function: Callable[..., Any], input: Any) -> Callable[[], Any]:
    """A function that `tracing.task` decorates has several arguments recorded as one dict."""
    parameters = inspect.signature(function).parameters
    if not parameters:
        return function
    if isinstance(input, dict) and len(input) > 1 and input.keys() <= parameters.keys():
        return functools.partial(function, **{name: _typed(function, name, value) for name, value in input.items()})
    first = next(iter(parameters.values()))
    value = _typed(function, first.name, input)
    if first.kind is first.KEYWORD_ONLY:
        return functools.partial(function, **{first.name: value})
    return functools.partial(function, value)


def _typed(function: Callable[..., Any], name: str, value: Any) -> Any:
    from pydantic import TypeAdapter

    with contextlib.suppress(Exception):  # there is no annotation, or the value does not fit it
        return TypeAdapter(typing.get_type_hints(function)[name]).validate_python(value)
    return value
