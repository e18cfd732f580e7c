"""Converts a tool's results to JSON and back, and rebuilds its recorded exceptions.

A recording is untrusted, so this module never imports a module or a class that a recording names.
"""

import ast
import builtins
import contextlib
import dataclasses
import functools
import math
import typing
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ....core.jsontext import parse_or_keep, to_json


def is_plain(value: Any) -> bool:
    """Return whether `value` would be unchanged, types included, after conversion to JSON and back."""
    kind = type(value)
    if kind is dict:
        return all(type(key) is str and is_plain(each) for key, each in value.items())
    if kind is list:
        return all(map(is_plain, value))
    return value is None or kind in (str, int, bool) or (kind is float and math.isfinite(value))


def holds_iterator(value: Any) -> bool:
    """Return whether a value is or contains an iterator, which serializing it would exhaust."""
    pending, seen = [value], {}
    while pending:
        if isinstance(each := pending.pop(), Iterator):
            return True
        if id(each) not in seen and (parts := _parts(each)):
            seen[id(each)] = each
            pending.extend(parts.values() if isinstance(parts, dict) else parts)
    return False


def _parts(value: Any) -> dict[Any, Any] | list[Any] | None:
    """Return the items of a container, or the fields of a dataclass or a pydantic model."""
    if value is None or isinstance(value, str | int | float | type):
        return None
    if isinstance(value, list | tuple | set | frozenset | deque):
        return list(value)
    if isinstance(value, Mapping):
        return dict(value)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return vars(value) | (value.model_extra or {}) if hasattr(type(value), "model_extra") else None


def dump_typed(value: Any, function: Callable[..., Any] | None, as_text: Callable[[Any], str]) -> Any:
    """Convert `value`, a result of the tool `function`, to the form in which it is recorded.

    Return JSON-compatible data if `load_typed` can rebuild the value from that data. Otherwise, return the text that
    the model sees, which is normally `as_text(value)`.
    """
    if isinstance(value, str):
        return value
    if holds_iterator(value):
        return str(value)
    with contextlib.suppress(Exception):  # no annotation, or the value does not match it
        data = value if is_plain(value) else _adapter_of(function).dump_python(value, mode="json", warnings="error")
        rebuilt = load_typed(data, function)
        if rebuilt is value or repr(rebuilt) == repr(value):
            return data
    return as_text(value)


def load_typed(data: Any, function: Callable[..., Any] | None) -> Any:
    """Convert a recorded result, `data`, to the annotated return type of `function`, such as a pydantic model.

    Return `data` unchanged if there is no annotation, if the data does not match it, or if the type is plain JSON data.
    """
    if isinstance(data, dict | list):
        with contextlib.suppress(Exception):  # no annotation, or the data does not match it
            if not is_plain(value := _adapter_of(function).validate_json(to_json(data))):
                return value
    return data


def _adapter_of(function: Callable[..., Any] | None) -> Any:
    return _adapter(typing.get_type_hints(function)["return"])


@functools.lru_cache(maxsize=256)
def _adapter(annotation: Any) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(annotation)


def as_data(value: Any) -> Any:
    """Convert `value` to JSON-compatible data, as closely as possible, without consuming any iterator in it."""
    if holds_iterator(value) and (parts := _parts(value)):
        is_list = isinstance(parts, list)
        value = [as_data(each) for each in parts] if is_list else {key: as_data(parts[key]) for key in parts}
    return parse_or_keep(to_json(value))


def rebuild_error(name: str, text: str) -> Exception:
    """Rebuild an exception from its class's `name` and its recorded `text`.

    The result is meant to be caught by the same `except` clauses as the original. The class is looked up among the
    exception classes that are already loaded. If none has that name, a new class is created.
    """
    message = text.removeprefix("Error: ").removeprefix(name).removeprefix(": ")
    if name == "KeyError":  # Its text is the key's repr.
        with contextlib.suppress(ValueError, SyntaxError):
            return KeyError(ast.literal_eval(message))
    found = [each for each in dict.fromkeys(_subclasses(Exception)) if each.__name__ == name]
    kinds = [each for each in found if each is getattr(builtins, name, None)] or found
    if len(kinds) == 1:
        with contextlib.suppress(Exception):  # The class takes other arguments.
            if str(error := kinds[0](message) if message else kinds[0]()) == message:
                return error
    # Inherit from every class of that name, since the recording does not say which one it was.
    members = {"__init__": Exception.__init__, "__str__": lambda _: message, "message": message}
    for bases in (tuple(kinds), *((each,) for each in kinds)):
        with contextlib.suppress(Exception):
            return typing.cast(Exception, type(name, (*bases, _RebuiltError), members)(message))
    return typing.cast(Exception, type(name, (_RebuiltError,), members)(message))


class _RebuiltError(Exception):
    """The base of the classes that `rebuild_error` makes."""


def _subclasses(kind: type[Exception]) -> Iterator[type[Exception]]:
    if not issubclass(kind, _RebuiltError):
        yield kind
        for each in type.__subclasses__(kind):
            yield from _subclasses(each)
