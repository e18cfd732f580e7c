"""Checking a JSON value against another, or against a schema."""

from typing import Any

from ...core.display import shorten
from ...core.jsontext import to_json


def json_difference(given: Any, wanted: Any, *, more_keys: bool, path: str = "$") -> str | None:
    """Describe the first difference between the JSON values `given` and `wanted`. Return None if they match.

    `1` matches `1.0`, but does not match `true`. With `more_keys`, objects in `given` may have extra keys.
    """
    if isinstance(given, dict) and isinstance(wanted, dict):
        if lacking := [key for key in wanted if key not in given]:
            return f"{path} lacks {lacking[0]!r}"
        if not more_keys and (extra := [key for key in given if key not in wanted]):
            return f"{path} also has {extra[0]!r}"
        inner = [(given[key], wanted[key], f"{path}.{key}") for key in wanted]
    elif isinstance(given, list) and isinstance(wanted, list) and len(given) == len(wanted):
        inner = [(given[index], each, f"{path}[{index}]") for index, each in enumerate(wanted)]
    elif given == wanted and isinstance(given, bool) == isinstance(wanted, bool):
        return None
    else:
        return f"{path} is {shorten(to_json(given), 60)}, expected {shorten(to_json(wanted), 60)}"
    return next(filter(None, (json_difference(a, b, more_keys=more_keys, path=place) for a, b, place in inner)), None)


def schema_validator(schema: Any, draft: Any = None, formats: Any = None) -> Any:
    """Return a `jsonschema` validator for `schema`.

    `draft` is the validator class to use if the schema has no `$schema` key. `formats` is an optional `FormatChecker`.
    """
    from jsonschema import Draft202012Validator, validators
    from referencing import Registry

    if not isinstance(schema, dict):
        raise ValueError("a schema is a JSON object")
    kind = validators.validator_for(schema, default=draft or Draft202012Validator)
    kind.check_schema(schema)
    return kind(schema, registry=Registry(), format_checker=formats)  # with an empty registry, a $ref is never fetched
