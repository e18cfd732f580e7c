"""Scores as people and spreadsheets write them."""

import functools
import math
import re
from decimal import Decimal
from typing import Any

_TRUE = (
    *("true", "yes", "y", "pass", "passed", "correct", "✓", "✔", "✅"),
    *("wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar", "prawda", "истина"),  # as spreadsheets translate it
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
    return cell is None or (isinstance(cell, str) and cell.strip().lower() in _MISSING)


def score_readings(cell: Any) -> dict[str, float]:
    """The number that a cell stands for, by decimal mark: "1,234" has two readings, and "good" has none."""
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
