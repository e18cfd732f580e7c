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
    """Return JSON data with null for each credential, and with public URLs, at any depth. Schemas are kept whole."""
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
