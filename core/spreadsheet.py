"""Tables for spreadsheets. Users' text stays text: no cell becomes a formula."""

import csv
import io
from collections.abc import Iterable, Sequence
from decimal import Decimal


def to_csv(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """None is an empty cell. All text is quoted, since some spreadsheets also split at a semicolon or a tab."""
    text, lines = io.StringIO(), (headers, *rows) if headers else rows
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows([_inert(cell) for cell in row] for row in lines)
    return text.getvalue()


def to_importable_csv(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """For a file that checkrein will read again, which with a NUL byte would be taken for UTF-16."""
    return to_csv(headers, rows).replace("\0", "\ufffd")


def unescape_cell(cell: str) -> str:
    """The text that `to_csv` wrote as this cell."""
    return cell[1:] if cell.startswith("'") and _inert(cell[1:]) == cell else cell


def _inert(cell: object) -> object:
    if cell is None or isinstance(cell, int | float | Decimal):
        return cell
    text = str(cell)
    return f"'{text}" if text.startswith(("\t", "\r")) or text.lstrip().startswith(("=", "+", "-", "@")) else text
