"""Reading the table of costs that a model provider exports.

An ambiguous value is resolved from the other cells in its column. For example, 03/04/2026 is 3 April if another row has
25/04/2026.
"""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from datetime import date, datetime, time, timedelta
from pathlib import Path
from typing import Any, NamedTuple, Self
from zoneinfo import ZoneInfo

from ...core.errors import CheckreinError
from ..tables import Row, Table, is_missing, key_columns, label, listed, read_table, rename, score_readings

# The names that each column may have. The first of them that is in the table is used.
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
_ANTHROPIC_CACHE = ("cache_read_input_tokens", "cache_creation_input_tokens")  # with these, input excludes the cache
_DAY_AND_MONTH = re.compile(r"(\d{1,2})([/.-])(\d{1,2})\2(\d{4}|\d\d)(?:[ ,].*)?")
_DATE_FORMATS = (
    "%Y/%m/%d",
    "%Y-%m-%d",
    "%Y.%m.%d",
    "%b %d %Y",
    "%B %d %Y",
    "%d %b %Y",
    "%d %B %Y",
    "%d-%b-%Y",
    "%d-%b-%y",
)
_DOLLAR_SIGN = re.compile(r"US\$|\$|USD", re.IGNORECASE)


@dataclass(frozen=True)
class BillFigures:
    """The cost, number of calls and token counts of one model on one day.

    The figures come either from the provider's bill or from the traces. A field is None if it is unknown.
    """

    cost_usd: float | None = None
    calls: int | None = None
    input_tokens: int | None = None  # including cached tokens
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    output_tokens: int | None = None

    @classmethod
    def sum(cls, parts: Iterable[Self]) -> Self:
        rows = [vars(part) for part in parts]
        return cls(**{field.name: _sum(*(row[field.name] for row in rows)) for field in fields(cls)})


class BillCharge(NamedTuple):
    day: date
    model: str  # empty for a fee that names no model
    figures: BillFigures


def read_bill(path: Path, mapping: Mapping[str, str], zone: ZoneInfo) -> list[BillCharge]:
    """Read the provider's bill at `path`, and return one `BillCharge` per row.

    Rows that hold totals, and rows for days with no usage, are skipped.
    """
    if unknown := [name for name in mapping if name not in COLUMNS]:
        raise CheckreinError(f"--map {unknown[0]}=...: a provider's table has no such field. Use {listed(COLUMNS)}.")
    table = _read_columns(path, mapping)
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


def _read_columns(path: Path, mapping: Mapping[str, str]) -> Table:
    """Read the table, with its columns renamed to the keys of `COLUMNS`."""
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


def read_days(table: Table, zone: ZoneInfo) -> list[date]:
    """Return the date of each row of a bill.

    A timestamp is converted to the time zone `zone` before its date is taken.
    """
    written = [str(row.cells.get("day") or "").strip() for row in table.rows]
    found = [match for text in written if (match := _DAY_AND_MONTH.fullmatch(text))]
    day_first = any(match[2] == "." or int(match[1]) > 12 for match in found)
    is_known = day_first or any(int(match[3]) > 12 for match in found)
    days, moments = [], []
    for row, text in zip(table.rows, written, strict=True):
        if (match := _DAY_AND_MONTH.fullmatch(text)) and not is_known and int(match[1]) != int(match[3]):
            raise table.error(row, f"{text!r} may have the day or the month first. Write the days as 2026-09-15.")
        try:
            moment = _moment(text, day_first, zone)
            days.append(moment.astimezone(zone).date())
        except (ValueError, OverflowError, OSError) as error:
            raise table.error(row, f"{text[:40]!r} is not a day. Write it as 2026-09-15.") from error
        moments.append(moment)
    if all(moment.time() == time() for moment in moments):  # daily totals, so the days must match `zone`'s
        for row, moment in zip(table.rows, moments, strict=True):
            if moment.astimezone(zone).time() != time():
                raise table.error(
                    row,
                    f"the day begins at {moment.isoformat()}, not at midnight in {zone}. Give its zone with --tz.",
                )
    return days


def _moment(text: str, day_first: bool, zone: ZoneInfo) -> datetime:
    if re.fullmatch(r"\d{10}(\d{3})?(\.0*)?", text):  # Unix time, in seconds or milliseconds
        return datetime.fromtimestamp(int(text[:10]), ZoneInfo("UTC"))
    if re.fullmatch(r"[45]\d{4}", text):  # a spreadsheet's serial date
        return datetime(1899, 12, 30, tzinfo=zone) + timedelta(days=int(text))
    if match := _DAY_AND_MONTH.fullmatch(text):
        day, month = map(int, (match[1], match[3]) if day_first else (match[3], match[1]))
        return datetime(2000 + int(match[4][-2:]), month, day, tzinfo=zone)
    for date_format in _DATE_FORMATS:
        with suppress(ValueError):
            return datetime.strptime(text.replace(",", ""), date_format).replace(tzinfo=zone)
    moment = datetime.fromisoformat(text.replace(" UTC", "Z"))
    return moment.replace(tzinfo=moment.tzinfo or zone)


def read_dollars(table: Table, column: str) -> list[float | None]:
    """Return each row's amount, or None for an empty cell."""
    readings = _readings(table, column)
    marks = {".", ","}.intersection(*filter(None, readings))
    for row, reading in zip(table.rows, readings, strict=True):
        is_unsure = len(marks) == 2 and table.delimiter == ";" and len(set(reading.values())) == 2
        if is_unsure or (not marks and "." not in reading and reading):
            raise table.error(
                row, f"the comma or point in {row.cells[column]!r} can be read in two ways. Write amounts as 1234.50."
            )
    return [reading.get("." if "." in marks else ",") for reading in readings]


def read_counts(table: Table, column: str) -> list[int | None]:
    """Return each row's count, or None for an empty cell. 1,000 and 1.000 both mean a thousand."""
    counts: list[int | None] = []
    for row, reading in zip(table.rows, _readings(table, column), strict=True):
        whole = [int(number) for number in reading.values() if number.is_integer() and number >= 0]
        if reading and not whole:
            raise table.error(row, f"{column} is {row.cells[column]!r}, which is not a count.")
        counts.append(max(whole, default=None))
    return counts


def _readings(table: Table, column: str) -> list[dict[str, float]]:
    readings = []
    for row in table.rows:
        cell = row.cells.get(column)
        readings.append(_number(cell))
        if not readings[-1] and not is_missing(cell):
            raise table.error(row, f"{column} is {str(cell)[:40]!r}, which is not a number of dollars or tokens.")
    return readings


def _number(cell: Any) -> dict[str, float]:
    if not isinstance(cell, str):
        return score_readings(cell)
    text = re.sub(r"^\((.*)\)$", r"-\1", _DOLLAR_SIGN.sub("", cell).strip())  # a credit is written in brackets
    return score_readings(text) if re.search(r"\d", text) and "%" not in text else {}
