"""`Table`: rows with named columns, whatever format they were read from, and the renaming of columns."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

from ...core.display import shorten
from ...core.errors import CheckreinError
from ...core.jsontext import parse_or_keep, to_text


class NoTableError(CheckreinError):
    """The content is well formed, but it is not rows with named columns."""


@dataclass(frozen=True)
class Row:
    place: str  # where a person finds the row, such as "line 7"
    cells: dict[str, Any]  # None is an empty cell


@dataclass(frozen=True)
class CsvLayout:
    """How the lines of a CSV or TSV file divide into cells."""

    titles: list[str]  # every cell of the header, including empty and repeated ones
    delimiter: str
    spaced: bool = False  # whether spaces follow each delimiter


@dataclass(frozen=True)
class Table:
    """The rows that were read from one source, which `source` names for error messages."""

    source: str
    rows: list[Row]
    header: tuple[str, ...] = ()  # set only for the formats whose cells are all text: CSV, TSV and xlsx
    delimiter: str | None = None
    beside_rows: tuple[str, ...] = ()  # the non-empty keys of the object that contains the list of rows
    layout: CsvLayout | Literal["json"] | None = None  # set only for the formats that `rewrite_rows` can change

    @cached_property
    def columns(self) -> list[str]:
        return list(self.header or dict.fromkeys(name for row in self.rows for name in row.cells))

    def has(self, name: str) -> bool:
        return fold(name) in map(fold, self.columns)

    def error(self, row: Row, problem: str) -> CheckreinError:
        """Return an error that points to the row."""
        return CheckreinError(f"{self.source}, {row.place}: {problem}")


def fold(name: str) -> str:
    """Normalize a column's name for matching: lower case, with no surrounding whitespace."""
    return name.strip().lower()


def listed(names: Iterable[str], most: int = 12) -> str:
    """Format names as a quoted list for a message, showing at most `most` of them."""
    quoted = [repr(shorten(name, 40)) for name in names]
    return ", ".join(quoted[:most]) + (f" and {len(quoted) - most:,} more" if len(quoted) > most else "")


def label(value: Any) -> str | None:
    """Convert a cell that holds a name or an id to stripped text. Return None if the cell is empty.

    The float 7.0 becomes "7", because pandas turns a column of integers into floats if it has an empty cell.
    """
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return None if value is None else (to_text(value) if isinstance(value, dict | list) else str(value)).strip() or None


def standard_name(column: str, fields: Collection[str]) -> str:
    """Return the name in `fields` that matches `column`, ignoring letter case and punctuation.

    If none matches, return `column` without its surrounding whitespace.
    """
    plain = "_".join(re.findall(r"\w+", fold(column)))
    return plain if plain in fields else column.strip()


def rename(table: Table, fields: Collection[str], mapping: Mapping[str, str]) -> Table:
    """Return the table with its columns renamed to the standard names in `fields`.

    A column whose name differs from a standard name only in case and punctuation is renamed, so "Latency (ms)" becomes
    `latency_ms`. In addition, `mapping` maps a name to the column or dotted path to take its values from, as in
    `{"input": "question.text"}`. Other columns are kept.
    """
    mapping = {standard_name(name, fields): path for name, path in mapping.items()}
    taken = {fold(path) for path in mapping.values()} | {fold(name) for name in mapping}
    kept = {name: standard_name(name, fields) for name in table.columns if fold(name) not in taken}
    rows = []
    for row in table.rows:
        cells: dict[str, Any] = {}
        for name, value in row.cells.items():
            if name in kept and cells.get(kept[name]) is None:
                cells[kept[name]] = value
            elif name in kept and value is not None:
                raise table.error(row, f"{kept[name]!r} is given twice, once as {name!r}. Remove or rename one.")
        rows.append(Row(row.place, cells | {name: _follow(row.cells, path) for name, path in mapping.items()}))
    for name, path in mapping.items():
        if not table.has(path) and all(row.cells[name] is None for row in rows):
            raise CheckreinError(
                f"{table.source}: no row has {path!r}, which --map {name}={path} asks for. "
                f"The columns are {listed(table.columns)}."
            )
    return replace(table, rows=rows, header=table.header and (*kept.values(), *mapping))


def key_columns(keys: Collection[str], mapping: Mapping[str, str]) -> set[str]:
    """Return the column names to look for in a file's header: `keys`, and the columns that `mapping` fills them from.

    For example, the key "input" with the mapping `{"input": "q.text"}` gives "input", "q.text" and "q".
    """
    paths = [path for name, path in mapping.items() if fold(name) in keys]
    return {*keys, *paths, *(path.partition(".")[0] for path in paths)}


def _follow(value: Any, path: str) -> Any:
    """Return the value at a dotted `path` such as `messages.0.content` within `value`, or None if there is none.

    Any JSON string met along the path is parsed. A key that itself contains dots is matched before the path is split.
    """
    value = parse_or_keep(value)
    if isinstance(value, list):
        value = {str(key): item for index, item in enumerate(value) for key in (index, index - len(value))}
    if not isinstance(value, Mapping):
        return None
    if path in value:
        return value[path]
    named = {fold(str(name)): item for name, item in value.items()}
    first, dot, rest = path.partition(".")
    return _follow(named.get(fold(first)), rest) if dot and fold(path) not in named else named.get(fold(path))
