"""Scores in a workspace. They are kept in the catalog, since they are small and can be replaced."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

from ...core.catalog import Catalog
from ...core.jsontext import to_json
from ..scores import Score

COLUMNS = ", ".join(field.name for field in dataclasses.fields(Score))
GRADED = "value NOT IN (0, 1) OR low != 0 OR high != 1"


class ScoreTable:
    """The catalog's `scores` table."""

    _write_order = "rowid"  # the column that orders scores of the same time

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
        return self._select(f"{where} ORDER BY time_ns, {self._write_order}", parameters)

    def first(self, limit: int, where: str, *parameters: str | int) -> list[Score]:
        """Return the first `limit` matching scores, in the order of their times and then of their ids."""
        return [Score(*row) for row in self._select(f"{where} ORDER BY time_ns, id LIMIT {limit:d}", parameters)]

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

    def _select(self, clauses: str, parameters: Sequence[str | int]) -> list[tuple[Any, ...]]:
        """Return the rows that a query selects. `clauses` is the SQL that follows its WHERE."""
        with self._catalog.read() as db:
            return [tuple(row) for row in db.execute(f"SELECT {COLUMNS} FROM scores WHERE {clauses}", parameters)]
