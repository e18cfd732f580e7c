"""The `saving` column, which describes the model call that was avoided, so that reports can price the saving.

A call is avoided by the response cache, by a route (a rule that picks another model), or by a cascade (which tries a
cheap model first). A span records only the avoided call's price key and usage. Like all costs, the saving is computed
at query time.
"""

from typing import Any, Literal

import orjson

from ..dialects.facts import MAX_COUNT
from ..rows import COUNT_COLUMNS, Row

SavingMethod = Literal["cache", "routing", "cascade"]

ACCEPTED = "accepted"  # on the step after a cascade's cheap call, if the reply passed the check
FROM_CACHE = '["cache"'  # the prefix of a cached answer's value
BILL_COLUMNS = (*COUNT_COLUMNS, "billed_usd", "recorded_usd")


def encode_saving(way: SavingMethod, price_key: str | None = None, bill: Row | None = None) -> str:
    """Return the value of the `saving` column, which describes the call that a cheaper or cached call avoided.

    Args:
        way: How the other call was avoided.
        price_key: The avoided call's price key. None means that no call was avoided, so the whole cost is a loss.
        bill: The avoided call's usage. The default is the call's own usage.
    """
    usage = None if bill is None else {column: bill[column] for column in BILL_COLUMNS if bill.get(column) is not None}
    if bill and usage and bill.get("inexact"):
        usage["inexact"] = 1
    return orjson.dumps([way, price_key and orjson.loads(price_key), usage]).decode()


def decode_saving(text: str) -> tuple[SavingMethod, str | None, dict[str, Any] | None] | None:
    """Parse a value of the `saving` column into the three arguments that `encode_saving` was given.

    Return `(way, price_key, usage)`, or None if `text` is not in the form that `encode_saving` writes.
    """
    try:
        way, key, usage = orjson.loads(text)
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
    """Update the `saving` column in one trace's rows, so that a cascade's rejected cheap calls count as a loss.

    A cascade tries a cheap model first, and checks the reply. Acceptance is recorded on the next step's span, so this
    needs the whole trace.
    """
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
