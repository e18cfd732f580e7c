"""Converts an attribute's value to text, an amount or a count. Each function returns None for an invalid value."""

import math
from typing import Any

MAX_COUNT = 10**11  # a larger count is a sender's mistake, and could overflow a sum
MAX_FACT_LENGTH = 1024


def read_text(value: Any) -> str | None:
    if isinstance(value, str):
        return value[:MAX_FACT_LENGTH] or None
    return str(value) if isinstance(value, int | float) else None


def read_amount(value: Any) -> float | None:
    try:
        number = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if 0 <= number <= MAX_COUNT else None


def read_count(value: Any) -> int | None:
    if type(value) is int:
        return value if 0 <= value <= MAX_COUNT else None
    number = read_amount(value)
    return None if number is None else round(number)
