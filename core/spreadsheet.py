"""Writing CSV that is safe to open in a spreadsheet: no user's text becomes a formula."""

import csv
import io
from collections.abc import Iterable, Sequence
from decimal import Decimal


def to_csv(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return CSV text, with None as an empty cell.

    All text is quoted, because some spreadsheets also split cells at a semicolon or a tab.
    """
    text, lines = io.StringIO(), (headers, *rows) if headers else rows
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows([escape_formula(cell) for cell in row] for row in lines)
    return text.getvalue()


def to_importable_csv(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return CSV that checkrein can import again.

    NUL characters are replaced, because they would make the importer mistake the file for UTF-16.
    """
    return to_csv(headers, rows).replace("\0", "\ufffd")


def unescape_cell(cell: str) -> str:
    """Return a cell's original text, without the apostrophe that `to_csv` adds to text that looks like a formula."""
    return cell[1:] if cell.startswith("'") and escape_formula(cell[1:]) == cell else cell


def escape_formula(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if cell is None or isinstance(cell, int | float | Decimal):
        return cell
    text = str(cell)
    return f"'{text}" if text.startswith(("\t", "\r")) or text.lstrip().startswith(("=", "+", "-", "@")) else text
