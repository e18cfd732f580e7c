"""What a call saved. Its span says what it stood in for, and the dollars are derived when asked, as all others are."""

from typing import Any, Literal

import orjson

from ..dialects.facts import MAX_COUNT
from ..rows import COUNT_COLUMNS, Row

SavingMethod = Literal["cache", "routing", "cascade"]

ACCEPTED = "accepted"  # marks the step after a cascade's cheap call, if its reply passed the check
FROM_CACHE = '["cache"'  # how the mark of a cached answer starts
BILL_COLUMNS = (*COUNT_COLUMNS, "billed_usd", "recorded_usd")


def encode_saving(way: SavingMethod, price_key: str | None = None, bill: Row | None = None) -> str:
    """The call stood in for one at the rates of `price_key`, with the usage of `bill` or else its own.

    With no `price_key` it stood in for none, and so its whole cost is a loss.
    """
    usage = None if bill is None else {column: bill[column] for column in BILL_COLUMNS if bill.get(column) is not None}
    if bill and usage and bill.get("inexact"):
        usage["inexact"] = 1
    return orjson.dumps([way, price_key and orjson.loads(price_key), usage]).decode()


def decode_saving(mark: str) -> tuple[SavingMethod, str | None, dict[str, Any] | None] | None:
    """None for any text that `encode_saving` did not write."""
    try:
        way, key, usage = orjson.loads(mark)
    except (ValueError, TypeError):
        return None
    is_key = key is None or (
        isinstance(key, list) and len(key) in (5, 6) and all(isinstance(k, str | None) for k in key)
    )
    is_usage = usage is None or (isinstance(usage, dict) and all(map(_is_amount, usage.values())))
    if way not in ("cache", "routing", "cascade") or not is_key or not is_usage:
        return None
    return way, key and orjson.dumps(key).decode(), usage


def finalize_cascades(rows: list[Row]) -> None:
    """A cheap reply saves nothing until it is accepted, which is known only after its span has ended."""
    if not (marked := [row for row in rows if row.get("saving")]):
        return
    accepted = {_step_before(row.get("step") or "") for row in marked if row["saving"] == ACCEPTED}
    for row in marked:
        if row["saving"].startswith('["cascade"') and row.get("step") not in accepted:
            row["saving"] = encode_saving("cascade")


def _is_amount(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value <= MAX_COUNT


def _step_before(path: str) -> str:
    scope, dot, number = path.rpartition(".")
    return f"{scope}{dot}{int(number) - 1}" if number.isdecimal() else ""
