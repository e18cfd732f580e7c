"""Giving columns the names that checkrein looks for."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from ...core.errors import CheckreinError
from ...core.jsontext import parse_or_keep
from .table import Row, Table, fold, listed


def rename(table: Table, fields: Collection[str], mapping: Mapping[str, str]) -> Table:
    """Spell `fields` in lower case, and fill each name of `mapping` from its column or dotted path."""

    def spelled(name: str) -> str:
        plain = "_".join(re.findall(r"\w+", fold(name)))  # "Latency (ms)" is latency_ms
        return plain if plain in fields else name.strip()

    mapping = {spelled(name): path for name, path in mapping.items()}
    taken = {fold(path) for path in mapping.values()} | {fold(name) for name in mapping}
    kept = {name: spelled(name) for name in table.columns if fold(name) not in taken}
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
    """The columns that `keys` are called in the file."""
    paths = [path for name, path in mapping.items() if fold(name) in keys]
    return {*keys, *paths, *(path.partition(".")[0] for path in paths)}


def _follow(value: Any, path: str) -> Any:
    """The value at a path such as `messages.0.content`, through JSON text too. A name may itself hold dots."""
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
