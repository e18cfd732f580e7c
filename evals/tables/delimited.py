"""Parsing CSV and TSV files.

The functions that find the header and build a table from lines of text cells are also used for Excel worksheets.
"""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ...core.display import shorten
from ...core.errors import CheckreinError
from ...core.files import MAX_FILE_BYTES
from .table import CsvLayout, Row, Table, fold

MAX_TITLE_LINES = 50
DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"  # for a file with one column, in which a comma is text
_MARKDOWN_RULE = re.compile(r"^[| :]*---[-| :]*$", re.MULTILINE)
Line = tuple[str, list[str]]  # the line's location, such as "line 7", and its cells


def delimited_table(text: str, path: Path, keys: Collection[str]) -> Table:
    """Parse CSV or TSV text, detecting its delimiter and its header line.

    `keys` are column names that the table is expected to have. The delimiter is the one of `DELIMITERS` that splits a
    line so that one of `keys` is a cell of its own. That line is the header.
    """
    csv.field_size_limit(MAX_FILE_BYTES)
    text = text.replace("\n\ufeff", "\n")  # concatenated files keep their byte order marks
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
        delimiter = _NO_DELIMITER
    spaced = len(titles) > 1 and all(title.startswith(" ") for title in titles[1:])
    lines = list(_lines(text, path, delimiter, strict=True, spaced=spaced))[index:]
    table = grid_table(str(path), lines, delimiter if len(titles) > 1 else None)
    return replace(table, layout=CsvLayout(lines[0][1], delimiter, spaced))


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


def filled(cells: Iterable[str]) -> int:
    """Count the cells that are not blank."""
    return sum(bool(cell.strip()) for cell in cells)


def find_header(lines: Sequence[Line], keys: Collection[str]) -> int | None:
    """Return the index of the header in `lines`, or None if there is none.

    The header is the first line that has one of the expected column names, `keys`, as a cell. Such a line is passed
    over in two situations:

    - The line above it has at least two filled cells, and at least as many as it has. It is then taken for a data row.
    - It has only one filled cell, and the next line has more and also has one of `keys`. It is then taken for a title.
    """
    start = [cells for _, cells in lines[: MAX_TITLE_LINES + 1]]
    above = 0
    for index, cells in enumerate(start):
        if _names_a_key(cells, keys) and above < max(filled(cells), 2):
            below = next((later for later in start[index + 1 :] if filled(later)), [])
            if not (filled(cells) == 1 < filled(below) and _names_a_key(below, keys)):
                return index
        above = filled(cell for cell in cells if not cell.startswith(" "))  # ", " is prose, not a new cell
    return None


def _names_a_key(cells: list[str], keys: Collection[str]) -> bool:
    return any(fold(cell) in keys for cell in cells)


def bare_header(source: str, readings: Iterable[Sequence[Line]]) -> Table:
    """Return a table with no rows, whose header is a best guess, for a file that has none of the expected columns.

    The caller's error message can then list the columns that the file does have. `readings` are the alternative sets of
    lines to guess from: one per delimiter, or one per worksheet.
    """

    def consistency(lines: Sequence[Line]) -> int:
        return max(Counter(len(cells) for _, cells in lines if len(cells) > 1).values(), default=0)

    likeliest = max((cells for _, cells in max(readings, key=consistency, default=())), key=filled, default=[])
    return Table(source, [], tuple(cell.strip() for cell in likeliest if cell.strip()))


def grid_table(source: str, lines: Sequence[Line], delimiter: str | None = None) -> Table:
    """Build the table whose header is the first of `lines`, skipping empty rows and repeats of the header."""
    (top, titles), *body = lines
    names = [title.strip() for title in titles]
    for name, times in Counter(fold(name) for name in names if name).items():
        if times > 1 and not _are_copies(body, [index for index, other in enumerate(names) if fold(other) == name]):
            raise CheckreinError(f"{source}, {top}: {times} columns are named {name!r}. Rename all but one.")
    width = max(index for index, name in enumerate(names, 1) if name)
    rows = []
    for place, cells in body:
        if not filled(cells) or all(fold(cell) == fold(name) for cell, name in _zip_cells(cells, names)):
            continue
        if delimiter and (len(cells) < width or filled(cells[len(names) :])):
            raise CheckreinError(
                f"{source}, {place}: the header has {width} cells and this line has {len(cells)}. Put double quotes "
                f"around a cell that holds {delimiter!r} or a line break, and remove lines that are not rows."
            )
        named = {}
        for number, (name, cell) in enumerate(_zip_cells(names, cells)):
            if name:
                named[name] = cell if cell.strip() else None
            elif cell.strip() and not (number == 0 and cell.strip().isdigit()):  # pandas' or R's row numbers
                raise CheckreinError(
                    f"{source}, {place}: {shorten(cell, 40)!r} is in column {number + 1}, which has no name. "
                    f"Name that column in {top}, or empty it."
                )
        rows.append(Row(place, named))
    return Table(source, rows, tuple(name for name in names if name), delimiter)


def _are_copies(body: Sequence[Line], columns: list[int]) -> bool:
    """Return whether the columns at the indexes `columns` hold the same value as each other in every line of `body`.

    pandas writes such duplicates when a column is also the DataFrame's index.
    """
    return all(len({cells[index] for index in columns if index < len(cells)}) <= 1 for _, cells in body)


def _zip_cells(cells: list[str], others: list[str]) -> Iterable[tuple[str, str]]:
    return itertools.zip_longest(cells, others, fillvalue="")
