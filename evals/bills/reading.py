"""Reading a provider's table of costs."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple, Self
from zoneinfo import ZoneInfo

from ...core.errors import CheckreinError
from ..tables import Row, Table, key_columns, label, listed, read_table, rename
from .cells import read_counts, read_days, read_dollars

# What each column may be called. The first name that a table has is read.
COLUMNS = {
    "day": ("day", "date", "usage_date_utc", "usage_date", "date_utc", "start_time_iso", "start_time", "timestamp"),
    "model": ("model", "model_version", "model_name", "line_item"),
    "cost": ("cost", "cost_usd", "usd", "dollars", "total_cost", "total_usd", "amount_value", "amount_usd", "amount"),
    "currency": ("currency", "amount_currency"),
    "calls": ("calls", "requests", "num_model_requests"),
    "input_tokens": ("input_tokens", "prompt_tokens"),
    "uncached_input_tokens": ("uncached_input_tokens", "input_uncached_tokens", "usage_input_tokens_no_cache"),
    "cache_read_tokens": (
        *("cache_read_tokens", "cached_tokens", "input_cached_tokens"),
        *("cache_read_input_tokens", "usage_input_tokens_cache_read"),
    ),
    "cache_write_tokens": ("cache_write_tokens", "cache_creation_input_tokens", "usage_input_tokens_cache_write_5m"),
    "cache_write_1h_tokens": ("usage_input_tokens_cache_write_1h",),
    "output_tokens": ("output_tokens", "completion_tokens", "usage_output_tokens"),
}
_NEEDED = ("day", "model", "cost")
_COUNTS = [name for name in COLUMNS if name == "calls" or name.endswith("_tokens")]
_ANTHROPIC_CACHE = ("cache_read_input_tokens", "cache_creation_input_tokens")  # beside these, input leaves them out


@dataclass(frozen=True)
class BillFigures:
    """What one side has for a day and a model. None is unknown."""

    cost_usd: float | None = None
    calls: int | None = None
    input_tokens: int | None = None  # with the cache
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    output_tokens: int | None = None

    @classmethod
    def sum(cls, parts: Iterable[Self]) -> Self:
        rows = [vars(part) for part in parts]
        return cls(**{field.name: _sum(*(row[field.name] for row in rows)) for field in fields(cls)})


class BillCharge(NamedTuple):
    day: date
    model: str  # empty for a fee that names none
    figures: BillFigures


def read_bill(path: Path, mapping: Mapping[str, str], zone: ZoneInfo) -> list[BillCharge]:
    """The charge in each row, apart from totals and the rows of days with no use."""
    if unknown := [name for name in mapping if name not in COLUMNS]:
        raise CheckreinError(f"--map {unknown[0]}=...: a provider's table has no such field. Use {listed(COLUMNS)}.")
    table = _named(path, mapping)
    table = replace(table, rows=[row for row in table.rows if _is_charge(row)])
    counts = {name: read_counts(table, name) for name in _COUNTS}
    charges = []
    for index, (row, day, cost) in enumerate(
        zip(table.rows, read_days(table, zone), read_dollars(table, "cost"), strict=True)
    ):
        if (currency := label(row.cells.get("currency")) or "USD").upper() != "USD":
            raise table.error(row, f"the cost is in {currency!r}. Convert the table to US dollars.")
        if cost is None:
            raise table.error(row, "there is no cost. Fill it in, or remove the row.")
        model = (label(row.cells.get("model")) or "").partition(",")[0]  # OpenAI's line items: "gpt-4o, input"
        charges.append(BillCharge(day, model, _figures(cost, {name: counts[name][index] for name in counts})))
    if not any(charge.model for charge in charges):
        raise CheckreinError(
            f"{path} has no row with a model and a cost. Export the costs grouped by model or line item."
        )
    return charges


def _named(path: Path, mapping: Mapping[str, str]) -> Table:
    """The table, with its columns under the names of `COLUMNS`."""
    keys = key_columns({name for needed in _NEEDED for name in COLUMNS[needed]}, mapping)
    table = rename(read_table(path, keys), {name for names in COLUMNS.values() for name in names}, mapping)
    found = {field: name for field, names in COLUMNS.items() for name in reversed((field, *names)) if table.has(name)}
    for needed in _NEEDED:
        if needed not in found:
            raise CheckreinError(
                f"{table.source} has no column for the {needed}. Name it with --map {needed}=COLUMN. "
                f"The columns are {listed(table.columns)}."
            )
    if "input_tokens" in found and "input_tokens" not in mapping and any(map(table.has, _ANTHROPIC_CACHE)):
        found.setdefault("uncached_input_tokens", found.pop("input_tokens"))
    rows = [Row(row.place, {field: row.cells.get(name) for field, name in found.items()}) for row in table.rows]
    return replace(table, rows=rows)


def _is_charge(row: Row) -> bool:
    day, model, cost = (label(row.cells[name]) for name in _NEEDED)
    is_total = any(re.fullmatch(r"(grand |sub)?(totals?|sum):?", text or "", re.IGNORECASE) for text in (day, model))
    return not is_total and bool(model or cost)


def _figures(cost: float, counts: dict[str, int | None]) -> BillFigures:
    read, written = counts["cache_read_tokens"], _sum(counts["cache_write_tokens"], counts["cache_write_1h_tokens"])
    sent = counts["input_tokens"]
    if sent is None and counts["uncached_input_tokens"] is not None:
        sent = _sum(counts["uncached_input_tokens"], read, written)
    return BillFigures(cost, counts["calls"], sent, read, written, counts["output_tokens"])


def _sum(*values: Any) -> Any:
    known = [value for value in values if value is not None]
    return sum(known) if known else None
