"""Helpers for the Gemini and Bedrock protocols, which nest their parameters and do not take data URLs."""

import re
from collections.abc import Mapping
from typing import Any

from .base import Body, with_value


def flat_params(body: Body, paths: Mapping[str, str | None]) -> Body:
    """Return a copy of `body` with its nested parameters moved to the top level.

    `paths` maps each parameter's name to its dotted path in `body`. If several names share a path, the first is used.
    """
    found = {}
    for name, path in paths.items():
        value: Any = body if path else None
        for key in (path or "").split("."):
            value = value.get(key) if isinstance(value, dict) else None
        if path and value is not None:
            found[name], body = value, with_value(body, path, None)
    return body | found


def inline_data(url: str) -> tuple[str, str] | None:
    """Return the media type and the base64 text of a data URL, or None for any other URL."""
    found = re.match("data:([^;,]+);base64,", url)
    return (found[1], url[found.end() :]) if found else None
