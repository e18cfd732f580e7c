"""A DuckDB file that needs no workspace."""

from collections.abc import Iterable
from pathlib import Path

import duckdb
import pyarrow as pa

_JSON_COLUMNS = frozenset(("metadata", "content", "attributes", "events", "links", "resource"))


def write_database(path: Path, parts: Iterable[tuple[str, pa.Table]]) -> None:
    """Each part is some rows of the table that it names."""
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
