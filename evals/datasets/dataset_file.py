"""`DatasetFile`: the cases of one file, for a person to look at, edit and remove."""

from __future__ import annotations

import functools
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ...core.errors import CheckreinError, NotFoundError
from ...core.files import is_blank, is_gzip, read_bytes, replace_content
from ...core.jsontext import parse_or_keep, to_indented_json, to_text
from ...core.spreadsheet import escape_formula, unescape_cell
from ..tables import Row, Table, parse_table, rewrite_rows, standard_name
from .dataset import FIELDS, FROM_TRACE, KEYS, Case, case_table, cases_with_assertions
from .goals import GOAL
from .promptfoo import promptfoo_table

_KEYS = (*KEYS, GOAL)


@dataclass(frozen=True, eq=False)
class DatasetFile:
    """A dataset file as it was when it was read. A change is refused if the file has changed since.

    Attributes:
        table: The rows as they are written, one for each case. None for promptfoo's tests.
    """

    path: Path
    content: bytes
    table: Table | None
    cases: list[Case]

    @cached_property
    def read_only(self) -> str | None:
        """Why the file cannot be changed safely, or None if it can."""
        if self.table is None:
            return "It holds promptfoo's tests, where one test can make several cases."
        if self.table.layout is None:
            return "Saving it could lose its comments, formatting or types."
        return "It is compressed." if is_gzip(self.path) else None

    def case(self, case_id: str) -> Case:
        """Return the case with that id, or raise `NotFoundError`."""
        return self.cases[self._index(case_id)]

    def search(self, text: str) -> list[Case]:
        """Return the cases that have `text` in their id or in any value, ignoring case."""
        if not (wanted := text.strip().casefold()):
            return self.cases
        return [case for case, words in zip(self.cases, self._words, strict=True) if wanted in words]

    def fields(self, case_id: str) -> dict[str, str]:
        """Return a case's cells by column, as text to edit. An object, a list or a number is written as JSON.

        A JSON record that lacks `expected` gets an empty one, so that it can be filled in.
        """
        table, case = self._writable_table(), self.case(case_id)
        row = table.rows[self._index(case_id)]
        cells = row.cells | ({} if table.header or case.turns else {column_of(row, "expected"): case.expected})
        if _is_escaped(table, row):
            cells = {name: value and unescape_cell(value) for name, value in cells.items()}
        return {name: _editable(value) for name, value in cells.items()}

    def edit(self, case_id: str, texts: Mapping[str, str]) -> Case | None:
        """Save those of `texts` that differ from the case's `fields`. A blank text empties its cell.

        Return the changed case, or None if no text differs. A case with no `id` gets another id if its input changes.
        Raise `ConflictError` if the file has changed, and `CheckreinError` if the case would be invalid.
        """
        table, index, shown = self._writable_table(), self._index(case_id), self.fields(case_id)
        row = table.rows[index]
        cells = {
            name: _typed(name, _plain_lines(text), row.cells.get(name), table.layout == "json")
            for name, text in texts.items()
            if _plain_lines(text) != _plain_lines(shown.get(name, ""))
        }
        if not cells:
            return None
        content = rewrite_rows(self.content, self.path, _KEYS, table, {index: as_stored(table, row, cells)})
        cases = _parse(self.path, content).cases
        if len(cases) != len(self.cases):
            raise CheckreinError(f"{self.path} would not read back as the same cases. Make the change in an editor.")
        replace_content(self.path, self.content, content)
        return cases[index]

    def remove(self, case_id: str) -> None:
        """Remove a case from the file. Raise `ConflictError` if the file has changed."""
        changed = rewrite_rows(self.content, self.path, _KEYS, self._writable_table(), {self._index(case_id): None})
        try:
            if not is_blank(changed):
                _parse(self.path, changed)
        except CheckreinError as error:
            raise CheckreinError(f"{self.path} could not be read without this case. Change it in an editor.") from error
        replace_content(self.path, self.content, changed)

    def _writable_table(self) -> Table:
        if self.table is None or self.read_only:
            raise CheckreinError(f"{self.path} cannot be changed. {self.read_only}")
        return self.table

    def _index(self, case_id: str) -> int:
        if (index := next((index for index, case in enumerate(self.cases) if case.id == case_id), None)) is None:
            raise NotFoundError(f"{self.path.name} has no case {case_id!r}.")
        return index

    @cached_property
    def _words(self) -> list[str]:
        return [_words_in(list(given_fields(case).values())).casefold() for case in self.cases]


def read_dataset_file(path: Path) -> DatasetFile:
    """Read a dataset file, and no file outside its folder, even if promptfoo's `file://` names one.

    The file is parsed again only if it has changed, or if it holds promptfoo's tests and its folder has changed.
    """
    content = read_bytes(path)
    if is_blank(content):
        return DatasetFile(path, content, Table(str(path), [], layout="json"), [])
    if (file := _parse(path, content)).table is not None:
        return file
    statuses = [(each, each.stat()) for each in sorted(path.parent.rglob("*.*")) if each.is_file()]
    return _parse(path, content, tuple((each, status.st_mtime_ns, status.st_size) for each, status in statuses))


@functools.lru_cache(maxsize=4)
def _parse(path: Path, content: bytes, _folder_state: object = None) -> DatasetFile:
    read, tests = functools.partial(parse_table, content, path), functools.partial(promptfoo_table, path, confined=True)
    written, table = case_table(read, tests, {})
    is_emptied = not table.rows and (not table.columns or any(map(table.has, _KEYS)))
    return DatasetFile(path, content, written, [] if is_emptied else cases_with_assertions(table))


def given_fields(case: Case) -> dict[str, Any]:
    """Return the fields that `case` has, by name. `turns` takes the place of the first input."""
    fields = {
        "id": case.id,
        "input": None if case.turns else case.input,
        "turns": [{name: part for name, part in vars(turn).items() if part is not None} for turn in case.turns] or None,
        "goal": case.goal,
        "expected": case.expected,
        "assert": case.assertions or None,
        "variables": case.variables or None,
        "user": case.user,
        "metadata": case.metadata or None,
    }
    return {name: value for name, value in fields.items() if value is not None}


def column_of(row: Row, field: str) -> str:
    """Return the name under which `row` has a case's `field`, such as "Expected", or else `field` itself."""
    names = [name for name in row.cells if standard_name(name, FIELDS) == field]
    return max(names, key=lambda name: row.cells[name] is not None, default=field)


def as_stored(table: Table, row: Row, cells: Mapping[str, Any]) -> dict[str, Any]:
    """Return new `cells` for `row`, with formulas escaped if the row is read back without that escape."""
    is_escaped = _is_escaped(table, row)
    return {
        name: escape_formula(cell) if is_escaped and isinstance(cell, str) else cell for name, cell in cells.items()
    }


def _is_escaped(table: Table, row: Row) -> bool:
    return bool(table.delimiter and row.cells.get(FROM_TRACE))


def _editable(value: Any) -> str:
    return "" if value is None else value if isinstance(value, str) else to_indented_json(value, 2)


def _plain_lines(text: str) -> str:
    """Return `text` with the line ends that a browser's text box gives it."""
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _typed(column: str, text: str, old: Any, is_json_file: bool) -> Any:
    """Convert the edited `text` of a cell to a value. Text stays text, and what was shown as JSON is read as JSON.

    In a JSON file, a list or an object that is typed into an empty cell is read as JSON too.
    """
    if not text.strip():
        return None
    if old is None and is_json_file and isinstance(parsed := parse_or_keep(text), dict | list):
        return parsed
    if not isinstance(old, dict | list):
        return text if isinstance(old, str | None) else parse_or_keep(text)
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise CheckreinError(f"{column!r} is not valid JSON: {error}. Put double quotes around plain text.") from error


def _words_in(value: Any) -> str:
    """Return the values inside `value` as lines of text, without the keys of its objects."""
    if isinstance(value, dict | list):
        return "\n".join(map(_words_in, value.values() if isinstance(value, dict) else value))
    return to_text(value)
