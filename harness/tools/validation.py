"""Coerce a model's tool arguments to their schema, and validate a tool's output before a model sees it."""

from __future__ import annotations

import contextlib
import functools
import inspect
import json
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ...core.errors import format_validation_error
from ...core.jsontext import parse_lenient_json, to_json

if TYPE_CHECKING:
    from pydantic import TypeAdapter


Schema = dict[str, Any]

_NUMBER = re.compile(r"-?(?:0|[1-9]\d{0,17})(\.\d{1,15})?")
_KINDS = {dict: "object", list: "array", str: "string", bool: "boolean", int: "integer", float: "number"}


def coerce_to_schema(value: Any, schema: Any, root: Schema | None = None) -> Any:
    """Convert `value` to the types that `schema` asks for, wherever the conversion is unambiguous.

    A value that cannot be converted is left unchanged, so that validation reports it.
    """
    root = schema if root is None else root
    choices = _choices(schema, root)
    kinds = {kind for choice in choices for kind in _kinds(choice)}
    if kinds and _kind(value) not in kinds and all(map(_kinds, choices)):
        value = _converted(value, kinds)
    fitting = [choice for choice in choices if _kind(value) in (_kinds(choice) or [_kind(value)])]
    if len(fitting) != 1:
        return value
    schema = fitting[0]
    if isinstance(value, dict):
        known, required = schema.get("properties", {}), schema.get("required", ())
        return {
            key: coerce_to_schema(item, known.get(key, schema.get("additionalProperties")), root)
            for key, item in value.items()
            if item is not None or key in required or _takes_null(known.get(key), root)
        }
    if isinstance(value, list):
        return [coerce_to_schema(item, schema.get("items"), root) for item in value]
    if isinstance(value, str):
        alike = [each for each in schema.get("enum", ()) if isinstance(each, str) and each.lower() == value.lower()]
        return alike[0] if len(alike) == 1 else value
    return value


def _converted(value: Any, kinds: set[str]) -> Any:
    if isinstance(value, str):
        text = value.strip()
        if "boolean" in kinds and text.lower() in ("true", "false"):
            return text.lower() == "true"
        if kinds & {"integer", "number"} and _NUMBER.fullmatch(text):
            return _converted(json.loads(text), kinds - {"string"})
        with contextlib.suppress(ValueError):
            if _kind(inner := parse_lenient_json(text)) in kinds & {"object", "array"}:
                return inner
    if type(value) is float and "integer" in kinds and value.is_integer() and abs(value) < 2**53:
        return int(value)
    return str(value) if type(value) is int and "string" in kinds and "number" not in kinds else value


def _choices(schema: Any, root: Schema, depth: int = 0) -> list[Schema]:
    """Return the alternatives that a schema allows, with `$ref`, `anyOf` and `oneOf` expanded."""
    if not isinstance(schema, dict) or depth > 8:
        return [{}]
    if isinstance(ref := schema.get("$ref"), str):
        group, _, name = ref.removeprefix("#/").partition("/")
        return _choices(root.get(group, {}).get(name), root, depth + 1)
    listed = schema.get("anyOf") or schema.get("oneOf")
    return [choice for each in listed for choice in _choices(each, root, depth + 1)] if listed else [schema]


def _takes_null(schema: Any, root: Schema) -> bool:
    return any("null" in (_kinds(choice) or ["null"]) for choice in _choices(schema, root))


def _kinds(schema: Schema) -> list[str]:
    kinds = schema.get("type", [])
    return [kinds] if isinstance(kinds, str) else list(kinds)


def _kind(value: Any) -> str:
    return _KINDS.get(type(value), "null")


def output_error(function: Callable[..., Any], value: Any) -> str | None:
    """Check `value`, which the tool `function` returned. Return an error message if it is invalid, or else None.

    A value is invalid if it is binary data, or if it does not fit the fields of the function's declared return type.
    The model gets the message instead of the value. The message says that the tool did run, so that the model does not
    repeat the call.
    """
    if isinstance(value, bytes | bytearray):
        return f"the tool ran, but gave {len(value):,} bytes of binary data, and not text."
    declared = getattr(function, "__annotations__", {}).get("return", Any)
    if declared in (Any, str, dict, list, None) or (shape := _declared_shape(function)) is None:
        return None
    from pydantic import ValidationError

    try:
        shape.validate_python(value, from_attributes=True)
    except ValidationError as error:
        return f"the tool ran, but its output is not what it declares: {format_validation_error(error)}"
    return None


@functools.lru_cache(maxsize=1024)
def _declared_shape(function: Callable[..., Any]) -> TypeAdapter[Any] | None:
    """Return a validator for the function's return type, or None if that type has no named fields.

    A bare `dict` or `int` annotation is too often inaccurate to enforce.
    """
    from pydantic import PydanticUserError, TypeAdapter

    try:
        shape: TypeAdapter[Any] = TypeAdapter(inspect.signature(function, eval_str=True).return_annotation)
        return shape if '"properties"' in to_json(shape.json_schema()) else None
    except (PydanticUserError, NameError):  # a type that pydantic does not know cannot be validated
        return None
