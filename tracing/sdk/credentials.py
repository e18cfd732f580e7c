"""Removes the credentials from a request's parameters, by the names of their fields."""

import re
from typing import Any

from .hooks.urls import public_url

# These match the end of a name in lower case, without its `_` and `-`.
_CREDENTIAL = re.compile(
    r"(headers|authorization|authentication|authconfig|apiauth|credentials?|password|secret|connectionstring"
    r"|(api|access|secret|private|subscription)key(string|id)?"
    r"|(^|access|azuread|api|auth|authorization|bearer|id|refresh|session)token)$"
)
_ADDRESS = re.compile(r"(url|uri|endpoint|apibase)$")
_SCHEMA = re.compile(r"(schema|functions|functiondeclarations)$")


def without_credentials(value: Any) -> Any:
    """Return the JSON data `value` with its credentials removed, at any depth.

    A field with a name such as `api_key` becomes None. A URL in a field such as `base_url` loses its user name,
    password and query string. JSON schemas and function definitions are left unchanged.
    """
    if isinstance(value, list):
        return [without_credentials(each) for each in value]
    if not isinstance(value, dict) or _is_schema(value):
        return value
    return {name: _public_field(re.sub("[_-]", "", name.lower()), each) for name, each in value.items()}


def _is_schema(value: dict[str, Any]) -> bool:
    kind = value.get("type")
    return kind == "function" or (kind in ("object", "OBJECT") and "properties" in value)


def _public_field(name: str, value: Any) -> Any:
    if _CREDENTIAL.search(name):
        return None
    if isinstance(value, str):
        return public_url(value) if _ADDRESS.search(name) and "://" in value else value
    return value if _SCHEMA.search(name) else without_credentials(value)
