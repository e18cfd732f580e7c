"""Detecting a table's format, from its content if possible and otherwise from its file name."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from ...core.errors import CheckreinError
from ...core.files import decode_text, read_bytes
from .delimited import delimited_table
from .records import frame_table, json_table, listed_table, parquet_table
from .table import Table, fold

if TYPE_CHECKING:
    import pandas as pd

Source: TypeAlias = "str | Path | Iterable[Mapping[str, Any]] | pd.DataFrame"

_YAML_START = re.compile(r"(?:\s*#.*\n)*+\s*(?:---|-\s+\S+:|\w+:\s*\n\s*-\s)")
_JSON_START = re.compile(r'\s*(?:\{|\[\s*[\[\]{"])')


def read_table(source: Source, keys: Collection[str]) -> Table:
    """Read a table from a file, a DataFrame or a list of dicts.

    `keys` are column names that the table is expected to have. They tell its header from any title lines above it.
    """
    if isinstance(source, str | Path):
        return parse_table(read_bytes(Path(source)), Path(source), keys)
    if hasattr(source, "iterrows"):
        return frame_table(source)
    if isinstance(source, Mapping) or not isinstance(source, Iterable):
        raise CheckreinError(f"A {type(source).__name__} is not a table. Give a path, a list of dicts or a DataFrame.")
    return listed_table("the list", list(source))


def parse_table(content: bytes, path: Path, keys: Collection[str]) -> Table:
    """Parse a file's content as a table. `keys` are as for `read_table`."""
    keys = {fold(key) for key in keys}
    if content.startswith(b"PK\x03\x04"):
        from .workbook import workbook_table

        return workbook_table(content, path, keys)
    if content.startswith(b"PAR1"):
        return parquet_table(content, path)
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise CheckreinError(f"{path} is an old .xls workbook, or has a password. Save it as a plain .xlsx or as CSV.")
    text = decode_text(content, path).replace("\r\n", "\n")
    if not text.strip():
        raise CheckreinError(f"{path} is empty. Check that it was saved.")
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in (".yaml", ".yml") or _YAML_START.match(text):
        from .yaml_records import yaml_table

        return yaml_table(text, path, keys)
    if suffix in (".json", ".jsonl", ".ndjson") or _JSON_START.match(text):
        return replace(json_table(text, path, keys), layout="json")
    return delimited_table(text, path, keys)
