"""Tables whose cells are typed values: JSON, JSONL, Parquet, DataFrames and lists of dicts."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from datetime import date, time
from decimal import Decimal
from pathlib import Path
from typing import Any

from ...core.display import shorten
from ...core.errors import CheckreinError
from ...core.jsontext import json_documents
from .table import NoTableError, Row, Table, fold


def json_table(text: str, path: Path, keys: Collection[str]) -> Table:
    """Parse `text` as a table, from either one JSON document with all the rows, or JSONL with one row per line."""
    documents = [(f"line {line}", value) for line, value in json_documents(text, path, object_pairs_hook=_unique_keys)]
    if len(documents) != 1 or (".jsonl" in path.suffixes and isinstance(documents[0][1], dict)):
        return _table(str(path), documents)
    return document_table(documents[0][1], path, keys)


def _unique_keys(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    """Build a dict, raising on a duplicate key. The JSON parser would silently keep only the last value."""
    merged = dict(pairs)
    if len(merged) < len(pairs):
        names = [name for name, _ in pairs]
        raise ValueError(f"one record has the key {next(name for name in names if names.count(name) > 1)!r} twice")
    return merged


def document_table(document: Any, path: Path, keys: Collection[str]) -> Table:
    """Return the rows of a document, which is a list of rows, an object that contains such a list, or a single row."""
    beside: tuple[str, ...] = ()
    if isinstance(document, dict):
        if _names_a_key(document, keys):
            is_row = not all(_is_column(value) for value in document.values())
            lists = [[document]] if is_row else []
        else:
            lists = [value for value in document.values() if isinstance(value, list) and _holds_records(value)]
            lists = [rows for rows in lists if _names_a_key(rows[0], keys)] or lists
            beside = tuple(str(key) for key, value in document.items() if value)
        document = lists[0] if len(lists) == 1 else None
    if not isinstance(document, list):
        raise NoTableError(
            f'{path} does not hold one list of rows. Write it as [{{"{min(keys)}": ...}}, ...], '
            "which from pandas is to_json(orient='records')."
        )
    return replace(listed_table(str(path), document), beside_rows=beside)


def listed_table(source: str, records: Iterable[Any], unit: str = "item") -> Table:
    return _table(source, ((f"{unit} {number}", record) for number, record in enumerate(records, 1)))


def parquet_table(content: bytes, path: Path) -> Table:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        records = pq.ParquetFile(pa.BufferReader(content)).read().to_pylist(maps_as_pydicts="strict")
    except (pa.ArrowException, OSError, KeyError, ValueError) as error:
        raise CheckreinError(f"{path}: the Parquet data is damaged ({error}). Copy or save it again.") from error
    for record in records:
        record.pop("__index_level_0__", None)  # the row numbers that pandas adds
        record.update({name: _parquet_cell(name, value) for name, value in record.items()})
    return listed_table(str(path), records, "row")


def _parquet_cell(column: str, value: Any) -> Any:
    """Convert a Parquet value to what a JSON file would give. For example, a date or a decimal becomes a string."""
    if isinstance(value, date | time | Decimal):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, dict) and fold(column) == "variables":  # Parquet adds nulls for other rows' keys
        return {name: given for name, given in value.items() if given is not None}
    return value


def frame_table(frame: Any) -> Table:
    frame = frame.reset_index(drop=not any(frame.index.names))
    if frame.columns.has_duplicates:
        twice = frame.columns[frame.columns.duplicated()][0]
        raise CheckreinError(f"the DataFrame: several columns are named {twice!r}. Rename all but one.")
    return listed_table("the DataFrame", frame.astype(object).where(frame.notna(), None).to_dict("records"), "row")


def _table(source: str, records: Iterable[tuple[str, Any]]) -> Table:
    rows = []
    for place, record in records:
        if record is not None and not isinstance(record, Mapping):
            raise NoTableError(
                f"{source}, {place}: {shorten(repr(record), 40)} has no named fields. "
                'Write each row as {"name": value, ...}.'
            )
        cells = {str(name).strip(): _cell(value) for name, value in (record or {}).items()}
        if any(value is not None for value in cells.values()):
            rows.append(Row(place, cells))
    return Table(source, rows)


def _cell(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value  # NumPy's arrays and numbers
    return None if isinstance(value, float) and math.isnan(value) else value


def _names_a_key(record: dict[Any, Any], keys: Collection[str]) -> bool:
    return any(fold(str(name)) in keys for name in record)


def _holds_records(values: list[Any]) -> bool:
    return bool(values) and isinstance(values[0], dict)


def _is_column(value: Any) -> bool:
    if isinstance(value, dict):
        return all(str(key).isdigit() for key in value)
    return isinstance(value, list) and not _holds_records(value)
