"""Any Python value as JSON text, for spans and stored results."""

import json
from typing import Any

import orjson


def to_json(value: Any) -> str:
    """Compact JSON. Never raises: what JSON cannot hold is written as its `str`."""
    try:
        return orjson.dumps(value, default=_plain, option=orjson.OPT_NON_STR_KEYS | orjson.OPT_SERIALIZE_NUMPY).decode()
    except TypeError:  # orjson refuses integers past 64 bits, lone surrogates and cycles
        try:
            finite = json.loads(json.dumps(value, default=_plain), parse_constant=lambda _: None)
            return json.dumps(finite, separators=(",", ":"))
        except (TypeError, ValueError, RecursionError):
            return json.dumps(repr(value))


def to_text(value: Any) -> str:
    """Text as it is, and anything else as JSON."""
    return value if isinstance(value, str) else to_json(value)


def parse_or_keep(value: Any) -> Any:
    """The value that JSON text stands for; anything else as it is."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return value


def _plain(value: Any) -> Any:
    from pydantic_core import to_jsonable_python

    if hasattr(value, "__next__"):  # reading an iterator would use it up
        return repr(value)
    return to_jsonable_python(value, fallback=str, bytes_mode="base64")
