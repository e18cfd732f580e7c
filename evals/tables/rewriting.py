"""Changing or removing single rows in the content of a JSON, JSONL, CSV or TSV file.

The table is never serialized again as a whole. Only the characters of a changed cell or a removed row are replaced, so
the rest of the file keeps its order, spelling, quotes, line ends and byte order mark.
"""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...core.display import shorten
from ...core.errors import CheckreinError
from ...core.jsontext import replace_surrogate_escapes
from .delimited import DELIMITERS
from .reader import parse_table
from .records import listed_table
from .table import CsvLayout, NoTableError, Row, Table, fold

RowChanges = Mapping[int, Mapping[str, Any] | None]  # by a row's index: its new cells by column, or None to remove it
_Splice = tuple[int, int, str]  # the start and the end of the text to replace, and the new text

_LINE_END = re.compile(r"\r{0,2}\n|\r")  # what the readers count as one line end
_REST_OF_LINE = re.compile(rf"[ \t]*(?:{_LINE_END.pattern})?")
_BETWEEN_VALUES = re.compile(r"[\s\ufeff,:]*")
_NEEDS_QUOTES = re.compile(rf'["\r\n{DELIMITERS}]|^\s|\s$')
_DECODER = json.JSONDecoder()


def rewrite_rows(content: bytes, path: Path, keys: Collection[str], table: Table, changes: RowChanges) -> bytes:
    """Return a file's `content` with `changes` made to its rows.

    `table` must be the result of `parse_table(content, path, keys)`. `changes` maps a row's index to its new cells, or
    to None to remove the row. A cell that is set to None becomes empty.

    As a check, the new content is parsed again. Raise `CheckreinError` if its rows are not exactly those of `table`
    with the changes made.
    """
    if table.layout is None:
        raise CheckreinError(f"{path} cannot be changed, because it is not a JSON, JSONL, CSV or TSV file.")
    text = content.decode()
    splices = _json_splices(text, table, changes) if table.layout == "json" else _csv_splices(text, table, changes)
    pieces, position = [], 0
    for start, end, new in sorted(splices, key=lambda splice: splice[:2]):
        pieces += [text[position:start], new]
        position = end
    changed = "".join([*pieces, text[position:]]).encode(errors="replace")
    wanted = [
        _filled({**row.cells, **cells})
        for index, row in enumerate(table.rows)
        if (cells := changes.get(index, {})) is not None
    ]
    if wanted and wanted != [_filled(row.cells) for row in parse_table(changed, path, keys).rows]:
        raise CheckreinError(f"{path} would not read back with exactly this change. Make the change in an editor.")
    return changed


def _filled(cells: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in cells.items() if value is not None}


def _csv_splices(text: str, table: Table, changes: RowChanges) -> Iterator[_Splice]:
    layout = table.layout
    assert isinstance(layout, CsvLayout)
    line_starts = [0, *(found.end() for found in _LINE_END.finditer(text))]
    for index, cells in changes.items():
        row = table.rows[index]
        spans = list(_cell_spans(text, line_starts[int(row.place.removeprefix("line ")) - 1], layout))
        row_end = _end_of(_REST_OF_LINE, text, spans[-1][1])
        if cells is None:
            yield spans[0][0], row_end, ""
            continue
        new = {fold(name): _checked_cell(table, row, name, value) for name, value in cells.items()}
        for title, (start, end) in zip(layout.titles, spans, strict=False):
            if fold(title) in new:
                yield start, end, _csv_cell(new[fold(title)], text[start:end], _line_end(text), layout)


def _cell_spans(text: str, start: int, layout: CsvLayout) -> Iterator[tuple[int, int]]:
    """Yield the start and the end of each cell of the CSV row that begins at `start`."""
    cell = re.compile(" *" * layout.spaced + rf'"(?:[^"]|"")*+"|[^\r\n{layout.delimiter}]*')
    while True:
        yield start, (end := _end_of(cell, text, start))
        if not text.startswith(layout.delimiter, end):
            return
        start = end + 1


def _checked_cell(table: Table, row: Row, column: str, value: Any) -> str:
    """Return `value` as the text of a CSV cell. Raise `CheckreinError` if a CSV file cannot hold it safely."""
    if not isinstance(value, str | None):
        raise table.error(row, "a CSV cell is plain text, not an object, a list or a number. Use a .jsonl file.")
    if value and _is_formula(value) and not _is_formula(row.cells.get(column) or ""):
        raise table.error(
            row,
            f"a spreadsheet would run {shorten(value, 40)!r} as a formula. "
            "Start it with another character, or use a .jsonl file.",
        )
    return value or ""


def _is_formula(text: str) -> bool:
    """Return whether a spreadsheet could run `text` as a formula. Harmless text such as "-5" or "@Ann" gives False."""
    return bool(re.match(r"\s*(=|[-+@].*[(|])", text, re.DOTALL))


def _csv_cell(value: str, old: str, line_end: str, layout: CsvLayout) -> str:
    """Return `value` as the text of a CSV cell, with the quoting and spacing of `old`, the text that it replaces.

    Quotes are added if `value` needs them.
    """
    bare = old.lstrip(" ") if layout.spaced else old
    if bare.startswith('"') or _NEEDS_QUOTES.search(value):
        value = '"' + value.replace('"', '""').replace("\n", _line_end(old, line_end)) + '"'
    return old.removesuffix(bare) + value


@dataclass(frozen=True)
class _JsonValue:
    """A parsed JSON value, and where it is in the text."""

    value: Any
    start: int
    end: int


def _json_splices(text: str, table: Table, changes: RowChanges) -> Iterator[_Splice]:
    readable = replace_surrogate_escapes(text)  # as the reader sees it; the length is the same
    records, rows = _records(readable, table)
    is_ascii = text.isascii() and "\\u" in text
    for index, cells in changes.items():
        place = int(rows[index].place.removeprefix("item ")) - 1
        if cells is None:
            yield _removal(text, records, place)
        else:
            yield from _member_splices(readable, records[place], cells, is_ascii)


def _values(text: str, start: int) -> list[_JsonValue]:
    """Parse consecutive JSON values in `text`, from the position `start`, and return them with their positions.

    Parsing stops at the end of the enclosing list or object, or at the end of `text`. Within an object, the keys are
    returned too, each before its value.
    """
    values = []
    while (start := _end_of(_BETWEEN_VALUES, text, start)) < len(text) and text[start] not in "]}":
        value, end = _DECODER.raw_decode(text, start)
        values.append(_JsonValue(value, start, end))
        start = end
    return values


def _records(text: str, table: Table) -> tuple[list[_JsonValue], list[Row]]:
    """Find where the rows of `table` are in the JSON `text`, and return `(records, rows)`.

    `records` are the JSON values that the table was read from. `rows` are the table's rows, each with a `place` such as
    "item 3", which means the third of `records`.
    """

    def candidates() -> Iterator[list[_JsonValue]]:
        yield (documents := _values(text, 0))
        top = documents[0]
        members = _values(text, top.start + 1) if isinstance(top.value, dict) else [top]
        yield from (_values(text, member.start + 1) for member in members if isinstance(member.value, list))

    for records in candidates():
        with suppress(NoTableError):
            rows = listed_table(table.source, (record.value for record in records)).rows
            if [row.cells for row in rows] == [row.cells for row in table.rows]:
                return records, rows
    raise CheckreinError(f"{table.source}: its rows cannot be located. Make the change in an editor.")


def _removal(text: str, records: list[_JsonValue], place: int) -> _Splice:
    """Return the splice that removes `records[place]` from `text`.

    If commas separate the records, one comma is removed too. Otherwise, as in JSONL, the record's line end is removed.
    """
    record = records[place]
    if place + 1 < len(records) and "," in text[record.end : records[place + 1].start]:
        return record.start, records[place + 1].start, ""
    if place and "," in text[records[place - 1].end : record.start]:
        return records[place - 1].end, record.end, ""
    return record.start, _end_of(_REST_OF_LINE, text, record.end), ""


def _member_splices(text: str, record: _JsonValue, cells: Mapping[str, Any], is_ascii: bool) -> Iterator[_Splice]:
    """Yield the splices that set the keys of the JSON object `record` to the values in `cells`.

    A key that the object lacks is added at its end, unless the new value is None.
    """
    parts = _values(text, record.start + 1)
    members = {key.value.strip(): value for key, value in zip(parts[::2], parts[1::2], strict=True)}
    colon, opening = text[parts[0].end : parts[1].start], text[record.start + 1 : parts[0].start]
    space = " " * colon.endswith(" ")
    margin = opening if _LINE_END.search(opening) else ""  # the line end and the indent before a key

    def written(value: Any, is_indented: bool = False) -> str:
        if is_indented:
            return json.dumps(value, ensure_ascii=is_ascii, indent=2).replace("\n", margin)
        return json.dumps(value, ensure_ascii=is_ascii, separators=(f",{space}", f":{space}"))

    for name, value in cells.items():
        if old := members.get(name):
            yield old.start, old.end, written(value, bool(margin and _LINE_END.search(text, old.start, old.end)))
        elif value is not None:
            yield parts[-1].end, parts[-1].end, f",{margin or space}{written(name)}{colon}{written(value)}"


def _line_end(text: str, default: str = "\n") -> str:
    return found[0] if (found := _LINE_END.search(text)) else default


def _end_of(pattern: re.Pattern[str], text: str, start: int) -> int:
    """Return where the match of `pattern` at `start` ends. The pattern must also match empty text."""
    found = pattern.match(text, start)
    assert found
    return found.end()
