"""Writing and parsing JSON text.

Choose a writer by what the text is for:

- `to_json` is the default. It is fast and compact, and never raises.
- `to_exact_json` keeps NaN and infinity, for values that another checkrein process reads back.
- `to_stable_json` gives the same bytes in every release, for text that is hashed, compared or used as a stored key.
- `to_indented_json` is for people to read.

Code that writes spans calls orjson directly, because it works on bytes and needs an error for an invalid value.
"""

import ast
import contextlib
import dataclasses
import functools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import orjson

from .errors import CheckreinError

T = TypeVar("T")

_CODE_FENCE = re.compile(r"```\w*+(.*)```", re.DOTALL)
_STRING_OR_TRAILING_COMMA = re.compile(r'("(?:[^"\\]|\\.)*+"?)|,\s*+(?=[\]}])', re.DOTALL)
# An escaped backslash, an escaped surrogate pair, or (in the group) a lone surrogate.
_ESCAPE = re.compile(r"\\(?:\\|ud[89ab]\w\w\\ud[c-f]\w\w|(ud[89a-f]\w\w))", re.IGNORECASE)
_DOCUMENT_START = re.compile(r"[^\s\ufeff]")  # concatenated files keep their byte order marks


def to_json(value: Any) -> str:
    """Return compact JSON. This never raises: a value that JSON cannot hold is written as text, and NaN as null."""
    options = orjson.OPT_NON_STR_KEYS | orjson.OPT_SERIALIZE_NUMPY
    try:
        return orjson.dumps(value, default=_to_jsonable, option=options).decode()
    except TypeError:  # orjson rejects integers over 64 bits, lone surrogates and cycles
        try:
            finite = json.loads(json.dumps(value, default=_to_jsonable), parse_constant=lambda _: None)
            return json.dumps(finite, separators=(",", ":"))
        except (TypeError, ValueError, RecursionError):
            return json.dumps(repr(value))


def to_exact_json(value: Any) -> str:
    """Return compact ASCII JSON in Python's dialect, which keeps NaN, infinity and every digit of an integer."""
    try:
        return json.dumps(value, default=_to_exact_jsonable, separators=(",", ":"))
    except (TypeError, ValueError, RecursionError):  # a user's value with unsupported keys or a cycle
        return to_json(value)


def to_stable_json(value: Any, *, sort_keys: bool = False) -> str:
    """Return JSON in the standard library's default format. Stored hashes depend on these bytes, so never change them.

    Raises:
        TypeError: If the value is not made of JSON's types.
    """
    return json.dumps(value, sort_keys=sort_keys)


def to_indented_json(value: Any, indent: int) -> str:
    """Return JSON for people to read. Non-ASCII text is kept, and other objects are written as their `str`."""
    return json.dumps(value, indent=indent, ensure_ascii=False, default=str)


def to_text(value: Any) -> str:
    """Return a string unchanged, and any other value as JSON."""
    return value if isinstance(value, str) else to_json(value)


def parse_or_keep(value: Any) -> Any:
    """Parse a string as JSON. Return the value unchanged if it is not a string, or is not valid JSON."""
    if not isinstance(value, str):
        return value
    try:
        return json.loads(replace_surrogate_escapes(value) if "\\" in value else value)
    except (ValueError, RecursionError):
        return value


def from_json(kind: type[T], text: str) -> T:
    """Parse what `to_json` wrote, and validate it as a `kind`."""
    value: T = _adapter(kind).validate_json(text)  # type: ignore[arg-type]
    return value


def parse_lenient_json(text: str) -> Any:
    """Parse JSON as a model may write it: in a code fence, with trailing commas or raw line breaks, or as Python.

    Truncated text is never completed.

    Raises:
        ValueError: If the text cannot be parsed.
    """
    text = fenced[1].strip() if (fenced := _CODE_FENCE.fullmatch(text.strip())) else text.strip()
    with contextlib.suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        if re.match(r"[\[{\s]+'", text):
            return json.loads(json.dumps(ast.literal_eval(text)))
    try:
        return json.loads(_STRING_OR_TRAILING_COMMA.sub(lambda found: found[1] or "", text), strict=False)
    except RecursionError as error:
        raise ValueError("it is nested too deeply") from error


def json_documents(text: str, path: Path, **hooks: Any) -> Iterator[tuple[int, Any]]:
    """Yield the starting line number and the value of each JSON document in a user's file.

    The file may hold one document, one on each line, or several indented ones in a row. `path` is used in error
    messages, and `hooks` are passed to `json.JSONDecoder`.
    """
    text, decoder = replace_surrogate_escapes(text), json.JSONDecoder(**hooks)
    line, start, end = 1, 0, 0
    while following := _DOCUMENT_START.search(text, end):
        line, start = line + text.count("\n", start, following.start()), following.start()
        try:
            document, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            begun = f" in the value that starts in line {line}" if error.lineno != line else ""
            raise CheckreinError(
                f"{path}, line {error.lineno}, column {error.colno}: this is not valid JSON ({error.msg}{begun}). "
                "Fix it there, or save the file again if it was cut short."
            ) from error
        except (ValueError, RecursionError) as error:
            cause = error if isinstance(error, ValueError) else "values nest too deeply"
            raise CheckreinError(f"{path}, from line {line}: {cause}. Fix the JSON there.") from error
        yield line, document


def replace_surrogates(text: str) -> str:
    """Replace each lone Unicode surrogate with `?`, because model providers and SQLite reject text that has one.

    Python produces lone surrogates when it decodes a file name that is not UTF-8, for example.
    """
    return text if text.isascii() else text.encode(errors="replace").decode()


def replace_surrogate_escapes(text: str) -> str:
    """Replace each escaped lone surrogate in JSON text with an escaped `?`.

    UTF-8 cannot encode a lone surrogate. JavaScript produces one when it cuts a string in the middle of an emoji.
    """
    if "\\ud" not in text and "\\uD" not in text:
        return text
    return _ESCAPE.sub(lambda found: "\\u003f" if found[1] else found[0], text)


@functools.cache
def _adapter(kind: type) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(kind)


def _to_jsonable(value: Any) -> Any:
    from pydantic_core import to_jsonable_python

    if hasattr(value, "__next__"):  # reading an iterator would exhaust it
        return repr(value)
    return to_jsonable_python(value, fallback=str, bytes_mode="base64")


def _to_exact_jsonable(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return json.loads(to_json(value))
