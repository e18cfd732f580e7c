"""The JSON in a user's file: one document, one a line, or indented ones in a row."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .errors import CheckreinError
from .jsontext import replace_surrogate_escapes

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
