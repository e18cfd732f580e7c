"""Scores in a workspace. They are kept in the catalog, since they are small and can be replaced."""

import dataclasses
from collections.abc import Iterable
from typing import Any

from ...core.catalog import Catalog
from ...core.jsontext import to_json
from ..scores import Score

COLUMNS = ", ".join(field.name for field in dataclasses.fields(Score))
GRADED = "value NOT IN (0, 1) OR low != 0 OR high != 1"


class ScoreTable:
    """The catalog's `scores` table."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def add(self, scores: Iterable[Score]) -> None:
        """Store scores. Each replaces any stored score with the same id."""
        placeholders = ", ".join("?" for _ in dataclasses.fields(Score))
        with self._catalog.write() as db:
            db.executemany(
                f"INSERT OR REPLACE INTO scores ({COLUMNS}) VALUES ({placeholders})", map(dataclasses.astuple, scores)
            )

    def of(self, trace_ids: Iterable[str], conversations: Iterable[str | None]) -> list[Score]:
        """Return the scores of these traces, and the scores of these conversations as a whole, oldest first."""
        among = "IN (SELECT value FROM json_each(?))"
        where = f"trace_id {among} OR (conversation {among} AND trace_id IS NULL)"
        return [Score(*row) for row in self.rows(where, to_json(list(trace_ids)), to_json(list(conversations)))]

    def rows(self, where: str = "true", *parameters: str) -> list[tuple[Any, ...]]:
        """Return the matching scores as tuples in the order of `Score`'s fields, oldest first."""
        with self._catalog.read() as db:
            query = f"SELECT {COLUMNS} FROM scores WHERE {where} ORDER BY time_ns, rowid"
            return [tuple(row) for row in db.execute(query, parameters)]

    def graded_names(self) -> set[str]:
        """Return the names of the scores that are not pass/fail.

        A name is included if any score of that name has a value other than 0 or 1, or declares a range other than 0 to
        1.
        """
        with self._catalog.read() as db:
            return {name for (name,) in db.execute(f"SELECT DISTINCT name FROM scores WHERE {GRADED}")}

    def forget(self, ids: list[str], only_comments: bool) -> None:
        """Delete scores, or only their comments."""
        change = "UPDATE scores SET comment = NULL" if only_comments else "DELETE FROM scores"
        with self._catalog.write() as db:
            db.executemany(f"{change} WHERE id = ?", ((score_id,) for score_id in ids))
