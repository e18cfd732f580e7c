"""CSV and TSV. The delimiter is the one that sets a key column apart in the header."""

import csv
import io
import itertools
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from ...core.errors import CheckreinError
from ...core.files import MAX_FILE_BYTES
from .grid import MAX_TITLE_LINES, Line, bare_header, find_header, grid_table
from .table import Table

DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"  # in a file of one column, a comma is text
_MARKDOWN_RULE = re.compile(r"^[| :]*---[-| :]*$", re.MULTILINE)


def delimited_table(text: str, path: Path, keys: Collection[str]) -> Table:
    csv.field_size_limit(MAX_FILE_BYTES)
    text = text.replace("\n\ufeff", "\n")  # files that were joined keep their byte order marks
    starts = {mark: list(itertools.islice(_lines(text, path, mark), MAX_TITLE_LINES + 1)) for mark in DELIMITERS}
    headers = {mark: index for mark, lines in starts.items() if (index := find_header(lines, keys)) is not None}
    if not headers:
        return bare_header(str(path), starts.values())
    delimiter = min(headers, key=lambda mark: (len(starts[mark][headers[mark]][1]) == 1, headers[mark]))
    index = headers[delimiter]
    if delimiter == "|" and _MARKDOWN_RULE.search(text):
        raise CheckreinError(f"{path} is a Markdown table. Save it as CSV.")
    titles = starts[delimiter][index][1]
    if len(titles) == 1:
        return grid_table(str(path), list(_lines(text, path, _NO_DELIMITER, strict=True))[index:])
    spaced = all(title.startswith(" ") for title in titles[1:])
    return grid_table(str(path), list(_lines(text, path, delimiter, strict=True, spaced=spaced))[index:], delimiter)


def _lines(text: str, path: Path, delimiter: str, strict: bool = False, spaced: bool = False) -> Iterator[Line]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, strict=strict, skipinitialspace=spaced)
    first = 1
    try:
        for cells in reader:
            yield f"line {first}", cells
            first = reader.line_num + 1
    except csv.Error as error:
        raise CheckreinError(
            f"{path}, line {first}: a cell opens with a double quote and does not end with one ({error}). "
            'Quote the whole cell, and double each quote inside it: "She said ""no"" twice".'
        ) from error
