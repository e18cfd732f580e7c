"""Converting a query's Arrow table to plain values without losing digits, or to a standalone DuckDB file."""

import math
from collections.abc import Iterable
from datetime import date, time
from decimal import Decimal
from pathlib import Path
from typing import Any

import orjson
import pyarrow as pa

from ...core.errors import CheckreinError

_JSON_COLUMNS = frozenset(("metadata", "content", "attributes", "events", "links", "resource"))


def plain_rows(table: pa.Table) -> tuple[list[str], list[tuple[Any, ...]]]:
    """Convert an Arrow table to `(column names, rows)`, made of plain Python values.

    A repeated column name gets a suffix, such as `_1`. NaN and infinity become None, and dates and times become ISO
    8601 text.
    """
    headers: list[str] = []
    columns = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        options = (name, *(f"{name}_{number}" for number in range(1, len(headers) + 1)))
        headers.append(next(option for option in options if option not in headers))
        try:
            columns.append([_plain(value) for value in column.to_pylist(maps_as_pydicts="lossy")])
        except (OverflowError, ValueError, TypeError) as error:
            raise CheckreinError(f"The column {name} cannot be written ({error}). Cast it with ::VARCHAR.") from error
    return headers, list(zip(*columns, strict=True))


def exact_json(value: Any) -> bytes:
    """Encode values from `plain_rows` as JSON, with decimals as numbers."""
    return orjson.dumps(value, default=lambda number: orjson.Fragment(f"{number:f}"))


def is_id_column(name: str) -> bool:
    """Return whether the column `name` of a query's result holds ids, which must be shown without truncation."""
    return name.endswith("_id") or name in ("id", "conversation", "user", "case", "run", "release")


def flat_cell(value: Any) -> Any:
    """Return a value from `plain_rows` as one table cell. A list or an object becomes JSON."""
    return exact_json(value).decode() if isinstance(value, list | dict) else value


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, str | int | Decimal):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, pa.MonthDayNano):
        return f"P{value.months}M{value.days}DT{Decimal(value.nanoseconds) / 10**9:f}S"
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value.hex() if isinstance(value, bytes) else str(value)


def write_database(path: Path, parts: Iterable[tuple[str, pa.Table]]) -> None:
    """Write a DuckDB file that needs no workspace.

    Each item of `parts` is a table's name, and rows to add to that table.
    """
    import duckdb  # the other functions also serve a client of a remote server, which needs no engine

    try:
        with duckdb.connect(path, config={"autoinstall_known_extensions": False}) as db:
            db.execute("SET enable_progress_bar = false")
            for name, rows in parts:
                db.register("part", rows)
                columns = (f'"{c}"::JSON AS "{c}"' if c in _JSON_COLUMNS else f'"{c}"' for c in rows.column_names)
                db.execute(f"CREATE TABLE IF NOT EXISTS {name} AS SELECT {', '.join(columns)} FROM part LIMIT 0")
                db.execute(f"INSERT INTO {name} FROM part")
    except duckdb.IOException as error:
        raise OSError(None, str(error)) from error
