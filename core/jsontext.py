"""Python values as JSON text, and back."""

import ast
import contextlib
import functools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import orjson

from .errors import CheckreinError

T = TypeVar("T")

_FENCED = re.compile(r"```\w*+(.*)```", re.DOTALL)
_STRING_OR_LAST_COMMA = re.compile(r'("(?:[^"\\]|\\.)*+"?)|,\s*+(?=[\]}])', re.DOTALL)
_ESCAPE = re.compile(r"\\(?:\\|ud[89ab]\w\w\\ud[c-f]\w\w|(ud[89a-f]\w\w))", re.IGNORECASE)  # the group is half a pair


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
    if not isinstance(value, str):
        return value
    try:
        return json.loads(replace_surrogate_escapes(value) if "\\" in value else value)
    except (ValueError, RecursionError):
        return value


def from_json(kind: type[T], text: str) -> T:
    """A typed value from what `to_json` wrote."""
    made: T = _adapter(kind).validate_json(text)  # type: ignore[arg-type]
    return made


def parse_lenient_json(text: str) -> Any:
    """JSON, also in a code fence, with a last comma or a bare line break, or as Python writes it.

    Text that was cut short is never completed. Raises ValueError.
    """
    text = fenced[1].strip() if (fenced := _FENCED.fullmatch(text.strip())) else text.strip()
    with contextlib.suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        if re.match(r"[\[{\s]+'", text):
            return json.loads(json.dumps(ast.literal_eval(text)))
    try:
        return json.loads(_STRING_OR_LAST_COMMA.sub(lambda found: found[1] or "", text), strict=False)
    except RecursionError as error:
        raise ValueError("it is nested too deeply") from error


def replace_surrogates(text: str) -> str:
    """Half a surrogate pair, as in a file's name that is not UTF-8, is refused by providers and by SQLite."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def replace_surrogate_escapes(text: str) -> str:
    """JSON text with a `?` for each half of an emoji, as JavaScript leaves them. UTF-8 cannot hold one."""
    if "\\ud" not in text and "\\uD" not in text:
        return text
    return _ESCAPE.sub(lambda found: "\\u003f" if found[1] else found[0], text)


@functools.cache
def _adapter(kind: type) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(kind)


def _plain(value: Any) -> Any:
    from pydantic_core import to_jsonable_python

    if hasattr(value, "__next__"):  # reading an iterator would use it up
        return repr(value)
    return to_jsonable_python(value, fallback=str, bytes_mode="base64")


# JOINED: The JSON in a user's file: one document, one a line, or indented ones in a row.


_START = re.compile(r"[^\s\ufeff]")  # files that were joined keep their byte order marks


def json_documents(text: str, path: Path, **hooks: Any) -> Iterator[tuple[int, Any]]:
    """Each document, after the number of the line that it starts in. `hooks` are those of `json.loads`."""
    text, decoder = replace_surrogate_escapes(text), json.JSONDecoder(**hooks)
    line, start, end = 1, 0, 0
    while following := _START.search(text, end):
        line, start = line + text.count("\n", start, following.start()), following.start()
        try:
            document, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            begun = f" in the value that starts in line {line}" if error.lineno != line else ""
            raise CheckreinError(
                f"{path}, line {error.lineno}, column {error.colno}: this is not valid JSON ({error.msg}{begun}). "
                "Mend it there, or save the file again if it was cut short."
            ) from error
        except (ValueError, RecursionError) as error:
            cause = error if isinstance(error, ValueError) else "values nest too deeply"
            raise CheckreinError(f"{path}, from line {line}: {cause}. Mend the JSON there.") from error
        yield line, document
