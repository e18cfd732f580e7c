"""Decide whether a provider can enforce an output's JSON schema.

A schema that it cannot enforce is put in the prompt instead, and the answer is validated afterwards.
"""

import copy
import graphlib
from collections.abc import Iterator
from typing import Any

from ...core.jsontext import to_json

Schema = dict[str, Any]

_STRICT_KEYWORDS = {
    *("type", "title", "description", "enum", "const", "anyOf", "$ref", "$defs"),
    *("properties", "required", "additionalProperties", "items", "minItems", "maxItems"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
}


def schema_instruction(schema: Schema) -> str:
    """Return the prompt text that asks for an answer in this schema."""
    return f"Give your final answer as JSON alone, fitting this schema: {to_json(schema)}"


def is_closed(schema: Schema) -> bool:
    """Return whether the schema gives every value a type, and lists all the keys of every object.

    A free-form `dict` field makes this false. A provider that enforced such a schema would always leave that dict
    empty.
    """
    return all(
        part.keys() & {"type", "enum", "const", "anyOf", "oneOf", "$ref"}
        and not part.get("additionalProperties")
        and (part.get("type") != "object" or "properties" in part)
        and (part.get("type") != "array" or "items" in part)
        for part in _subschemas(schema)
    )


def is_recursive(schema: Schema) -> bool:
    named = {"#": schema} | {f"#/$defs/{name}": part for name, part in schema.get("$defs", {}).items()}
    uses = {name: [part["$ref"] for part in _subschemas(root) if "$ref" in part] for name, root in named.items()}
    try:
        graphlib.TopologicalSorter(uses).prepare()
    except graphlib.CycleError:
        return True
    return False


def strict_form(schema: Schema) -> Schema | None:
    """Return the schema for OpenAI's strict mode, or None if that mode would reject it or change its meaning."""
    strict = copy.deepcopy(schema)
    for part in _subschemas(strict):
        has_optional = part.get("properties", {}).keys() - set(part.get("required", ()))
        if has_optional or part.keys() - _STRICT_KEYWORDS or ("$ref" in part and len(part) > 1):
            return None
        if part.get("type") == "object":
            part["additionalProperties"] = False
    return strict if is_closed(schema) else None


def _subschemas(schema: Schema) -> Iterator[Schema]:
    yield schema
    named = (part for key in ("properties", "$defs") for part in schema.get(key, {}).values())
    listed = (part for key in ("anyOf", "oneOf", "allOf") for part in schema.get(key, ()))
    for part in (*named, *listed, schema.get("items")):
        if isinstance(part, dict):
            yield from _subschemas(part)
