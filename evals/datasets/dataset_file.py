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
    """A snapshot of a dataset file, with methods that edit or remove one case in the file.

    Those methods raise `ConflictError` if the file has changed since the snapshot was read.

    Attributes:
        table: The file's rows with their original column names, one row for each case. None if the file holds
            promptfoo's tests.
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
        """Return the cases whose id or any other value contains `text`. Upper and lower case count as the same."""
        if not (wanted := text.strip().casefold()):
            return self.cases
        return [case for case, words in zip(self.cases, self._words, strict=True) if wanted in words]

    def fields(self, case_id: str) -> dict[str, str]:
        """Return a case's cells by column name, as text for a person to edit.

        An object, a list or a number is written as JSON. If a case in a JSON file has neither `expected` nor `turns`,
        the result has an empty `expected`, so that the person can fill it in.
        """
        table, case = self._writable_table(), self.case(case_id)
        row = table.rows[self._index(case_id)]
        cells = row.cells | ({} if table.header or case.turns else {column_of(row, "expected"): case.expected})
        if _is_escaped(table, row):
            cells = {name: value and unescape_cell(value) for name, value in cells.items()}
        return {name: _editable(value) for name, value in cells.items()}

    def edit(self, case_id: str, texts: Mapping[str, str]) -> Case | None:
        """Save a person's edits of one case to the file, and return the changed case.

        `texts` has the new text of each cell, by column name. Only the texts that differ from what `fields` returns are
        saved, and None is returned if none differs. A blank text empties its cell.

        If the file gives the case no `id`, its id is derived from its input, so editing the input changes the id.

        Raise `ConflictError` if the file has changed since it was read, and `CheckreinError` if the case would be
        invalid.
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
    """Read the dataset file at `path`.

    promptfoo's tests can refer to other files with `file://`. Raise `CheckreinError` if such a file is outside the
    dataset's folder.

    Recent results are cached, and the file is parsed again when its content changes. A file of promptfoo's tests is
    also parsed again when another file in its folder changes.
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
    """Return the fields of `case` that have a value, by name.

    For a conversation, `input` is left out, because `turns` already holds it.
    """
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
    """Return the name of the column in `row` that holds a case's `field`, such as "Expected" for the field "expected".

    Return `field` itself if the row has no such column.
    """
    names = [name for name in row.cells if standard_name(name, FIELDS) == field]
    return max(names, key=lambda name: row.cells[name] is not None, default=field)


def as_stored(table: Table, row: Row, cells: Mapping[str, Any]) -> dict[str, Any]:
    """Return `cells`, the new values for `row`, in the form in which they must be written to the file.

    In a CSV row that was made from a trace, text that a spreadsheet would run as a formula is escaped. Loading the
    dataset removes the escape from those rows only, so the cells of any other row are returned unchanged.
    """
    is_escaped = _is_escaped(table, row)
    return {
        name: escape_formula(cell) if is_escaped and isinstance(cell, str) else cell for name, cell in cells.items()
    }


def _is_escaped(table: Table, row: Row) -> bool:
    return bool(table.delimiter and row.cells.get(FROM_TRACE))


def _editable(value: Any) -> str:
    return "" if value is None else value if isinstance(value, str) else to_indented_json(value, 2)


def _plain_lines(text: str) -> str:
    """Return `text` with each line end changed to a single newline, as a browser's text box does."""
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _typed(column: str, text: str, old: Any, is_json_file: bool) -> Any:
    """Convert the edited `text` of a cell to the value to store. The cell's previous value, `old`, decides the type.

    - Blank text becomes None.
    - If `old` is a string, the text is kept as a string.
    - If `old` is a list or an object, the text must be valid JSON, or `CheckreinError` is raised.
    - If `old` is a number or a boolean, the text is parsed as JSON if possible.
    - If `old` is None, the text is kept as a string. In a JSON file, though, text that spells a list or an object is
      parsed.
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
