"""Excel workbooks. Every cell becomes text, so that a sheet reads the same as a CSV file saved from it."""

import io
import re
import warnings
from collections.abc import Collection
from datetime import datetime, time
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import openpyxl
from openpyxl.utils import get_column_letter

from ...core.errors import CheckreinError, describe_exception
from ...core.files import MAX_FILE_BYTES
from .delimited import MAX_TITLE_LINES, Line, bare_header, find_header, grid_table
from .table import Table, listed


class _ErrorCell(str):
    """The error value of a failed formula, such as #REF!, as distinct from text with the same spelling."""


def workbook_table(content: bytes, path: Path, keys: Collection[str]) -> Table:
    """Read the table in an Excel workbook, from the visible sheet that has one of the column names in `keys`.

    Raise `CheckreinError` if several visible sheets have one.
    """
    try:
        with warnings.catch_warnings(action="ignore"):  # openpyxl warns about styles that it ignores
            sheets = _sheets(content, path)
    except CheckreinError:
        raise
    except Exception as error:  # openpyxl has no error class of its own
        raise CheckreinError(
            f"{path} is not a valid .xlsx workbook ({describe_exception(error)}). Save it again as .xlsx or as CSV."
        ) from error
    headers = {name: index for name, lines in sheets.items() if (index := find_header(lines, keys)) is not None}
    if not headers:
        return bare_header(str(path), (lines[:MAX_TITLE_LINES] for lines in sheets.values()))
    if len(headers) > 1:
        raise CheckreinError(f"{path}: the sheets {listed(headers)} each hold a table. Hide all of them but one.")
    [(name, index)] = headers.items()
    source, lines = f"{path}, sheet {name!r}" if len(sheets) > 1 else str(path), sheets[name][index:]
    for row, (_, cells) in enumerate(lines, index + 1):
        for column, cell in enumerate(cells, 1):
            if isinstance(cell, _ErrorCell):
                raise CheckreinError(
                    f"{source}, cell {get_column_letter(column)}{row}: {cell} is a spreadsheet's error, not a value. "
                    "Fix the formula, or empty the cell. If it is text, type an apostrophe before it."
                )
    return grid_table(source, lines)


def _sheets(content: bytes, path: Path) -> dict[str, list[Line]]:
    if sum(member.file_size for member in ZipFile(io.BytesIO(content)).infolist()) > MAX_FILE_BYTES:
        raise CheckreinError(f"{path} holds more than the limit of {MAX_FILE_BYTES >> 30} GiB. Split it.")
    values: Any = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
    formulas: Any = openpyxl.load_workbook(io.BytesIO(content), read_only=True)
    sheets: dict[str, list[Line]] = {}
    for sheet, written in zip(values.worksheets, formulas.worksheets, strict=True):
        if sheet.sheet_state != "visible":
            continue
        sheet.reset_dimensions()  # some programs record a wrong size, and the rows past it would be lost
        written.reset_dimensions()
        lines = sheets[sheet.title] = []
        for number, (cells, sources) in enumerate(zip(sheet.rows, written.rows, strict=True), 1):
            for cell, source in zip(cells, sources, strict=True):
                if source.data_type == "f" and cell.value is None and cell.data_type == "n":
                    raise CheckreinError(
                        f"{path}, sheet {sheet.title!r}, cell {source.coordinate}: this formula has never been "
                        "calculated. Open the file in a spreadsheet program and save it."
                    )
            lines.append((f"row {number}", [_text(cell) for cell in cells]))
    return sheets


def _text(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if cell.data_type == "e":
        return _ErrorCell(value)
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        if "%" in cell.number_format:
            return f"{value * 100:.15g}%"
        text = str(value) if isinstance(value, int) else f"{value:.15g}"
        return text.zfill(len(cell.number_format)) if re.fullmatch("0+", cell.number_format) else text
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    return str(value).replace("_x000D_", "").replace("\r\n", "\n")
