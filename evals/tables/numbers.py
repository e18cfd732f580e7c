"""Parsing numbers and pass/fail words as people and spreadsheets write them, with either decimal mark."""

import functools
import math
import re
from decimal import Decimal
from typing import Any

from ...core.display import shorten
from .table import Row, Table

_TRUE = (
    *("true", "yes", "y", "pass", "passed", "correct", "✓", "✔", "✅"),
    *("wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar", "prawda", "истина"),  # spreadsheets' translations
)
_FALSE = (
    *("false", "no", "n", "fail", "failed", "incorrect", "✗", "✘", "❌"),
    *("falsch", "faux", "falso", "onwaar", "fałsz", "ложь"),
)
_WORDS = dict.fromkeys(_TRUE, 1.0) | dict.fromkeys(_FALSE, 0.0)
_MISSING = ("", "-", "–", "—", "na", "n/a", "#n/a", "<na>", "nan", "null", "none")
_NUMBERS = {
    mark: re.compile(
        rf"([-+]?)(\d*|[1-9]\d{{0,2}}(?:[{group}'’\s]\d{{3}})+)(?:[{mark}](\d*))?(e[-+]?\d{{1,3}})?\s*(%?)",
    )
    for mark, group in ((".", ","), (",", "."))
}


def is_missing(cell: Any) -> bool:
    """Return whether a cell is empty or holds a placeholder such as "n/a"."""
    return cell is None or (isinstance(cell, str) and cell.strip().lower() in _MISSING)


def score_readings(cell: Any) -> dict[str, float]:
    """Return the numbers that `cell` could mean, keyed by the decimal mark that each interpretation assumes.

    For example, "1,234" gives `{".": 1234, ",": 1.234}`, and "good" gives an empty dict.
    """
    if isinstance(cell, int | float | Decimal):
        return dict.fromkeys(_NUMBERS, readings["."]) if (readings := _text_readings(str(cell))) else {}
    return _text_readings(cell) if isinstance(cell, str) else {}


@functools.lru_cache(maxsize=4096)
def _text_readings(cell: str) -> dict[str, float]:
    text = cell.strip().lower().replace("−", "-")
    if text in _WORDS:
        return dict.fromkeys(_NUMBERS, _WORDS[text])
    readings = {}
    for mark, pattern in _NUMBERS.items():
        if (found := pattern.fullmatch(text)) and (found[2] or found[3]):
            sign, whole, fraction, exponent, percent = found.groups("")
            whole = "".join(filter(str.isdecimal, whole))
            number = float(Decimal(f"{sign}{whole}.{fraction}{exponent}") / (100 if percent else 1))
            if math.isfinite(number):
                readings[mark] = number
    return readings


def column_numbers(table: Table, columns: list[str]) -> list[dict[str, float | None]]:
    """Parse `columns` of the table as numbers, and return one `{column: number}` dict per row. An empty cell is None.

    An ambiguous cell such as "1,234" is read with the decimal mark that the other cells use. If they do not settle
    which mark that is, raise `CheckreinError` instead of guessing.
    """
    readings = [{name: score_readings(row.cells.get(name)) for name in columns} for row in table.rows]
    marks = {mark for cells in readings for candidates in cells.values() if len(candidates) == 1 for mark in candidates}
    may_use_commas = "," in marks or (not marks and table.delimiter == ";")
    in_percent = {name for name in columns if any("%" in str(row.cells.get(name)) for row in table.rows)}

    def number(row: Row, name: str, candidates: dict[str, float]) -> float | None:
        if is_missing(row.cells.get(name)):
            return None
        cell = str(row.cells[name])
        if not candidates:
            problem = "not a number, true or false. Fix it, or empty it if it is missing."
        elif name in in_percent and "%" not in cell and min(candidates.values()) > 1:
            problem = "but the column has percentages. Add a % to it, or remove the % from the other cells."
        elif len(set(candidates.values())) == 1:
            return next(iter(candidates.values()))
        elif "," in cell and len(marks) == 1:
            return candidates[min(marks)]
        elif "," not in cell and not may_use_commas:
            return candidates["."]
        else:
            problem = (
                f"which may mean {min(candidates.values()):g} or {max(candidates.values()):g}. "
                "Save the table with commas between cells, decimal points and no thousands separator."
            )
        raise table.error(row, f"{name!r} is {shorten(cell, 40)!r}, {problem}")

    return [
        {name: number(row, name, candidates) for name, candidates in cells.items()}
        for row, cells in zip(table.rows, readings, strict=True)
    ]
