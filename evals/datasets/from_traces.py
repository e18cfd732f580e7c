"""Adding stored traces to a dataset file as cases, so that production tasks can test the next version."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...core.backend import use
from ...core.errors import CheckreinError
from ...core.files import folder_lock, is_blank, read_bytes, replace_content
from ...core.jsontext import parse_or_keep, to_json, to_text
from ...core.messages import message_text
from ...core.spreadsheet import to_importable_csv
from ...core.terminal import progress
from ...tracing import names
from ...tracing.dialects.crewai import task_in_prompt
from ...tracing.queries.records import Filter, TraceQuery
from ...tracing.store import Store, load_trace
from ...tracing.traces.trace import Trace
from ..tables import Row, Table, parse_table, rename, rewrite_rows
from .dataset import FIELDS, FROM_TRACE, KEYS, Case, Turn, table_cases
from .dataset_file import as_stored, column_of

MAX_TURNS = 100

_COLUMNS = (*FIELDS, FROM_TRACE)


@dataclass(frozen=True)
class AddedCases:
    """The result of `add_traces`: the ids of the traces that became cases, and of those skipped for each reason."""

    added: list[str]  # trace ids, which are also the cases' ids
    present: list[str]  # already in the file
    without_input: list[str]
    updated: list[str]  # those of `present` whose case got the trace's answer as its expected value
    kept: list[str]  # those of `present` whose case was not updated, because it has a different input or expected value


def add_traces(path: Path, trace_ids: Sequence[str], keep_output: bool = False, overwrite: bool = False) -> AddedCases:
    """Append a case for each trace to a JSONL or CSV dataset, creating the file if needed.

    With `keep_output`, each trace's answer becomes its case's expected value. That also updates a case that the file
    already has, with two exceptions:

    - If the case already has a different expected value, it is updated only with `overwrite`.
    - If the case's input was edited, it is never updated, because the trace answers a different question.
    """
    is_csv = path.suffix.lower() == ".csv"
    if not is_csv and path.suffix.lower() != ".jsonl":
        raise CheckreinError(f"{path}: cases are written to a .jsonl or a .csv file. Use one of those extensions.")
    before = read_bytes(path) if path.exists() else b""
    written = parse_table(before, path, KEYS) if not is_blank(before) else None
    table = written and rename(written, FIELDS, {})
    if is_csv and table and (table.header != _COLUMNS or table.delimiter != ","):
        raise CheckreinError(f"{path} does not have the columns {','.join(_COLUMNS)}. Add the cases to a new file.")
    stored = {case.id: (index, case) for index, case in enumerate(table_cases(table) if table and table.rows else [])}
    cases, known, changes, outcome = [], set(), {}, AddedCases([], [], [], [], [])
    load = functools.lru_cache(MAX_TURNS)(load_trace)
    with progress("Reading traces", len(trace_ids)) as advance:
        for trace in map(load, trace_ids):
            if written and trace.trace_id in stored:
                outcome.present.append(trace.trace_id)
                (index, old), expected = stored[trace.trace_id], _expected(trace, keep_output)
                differs = expected is not None and expected != old.expected
                if differs and (overwrite or old.expected is None) and _last_input(old) == _user_input(trace):
                    changes[index] = _expecting(written, written.rows[index], old, expected)
                    outcome.updated.append(trace.trace_id)
                elif differs:
                    outcome.kept.append(trace.trace_id)
            elif trace.trace_id in known:
                outcome.present.append(trace.trace_id)
            elif case := _case(trace, keep_output, load):
                cases.append(case)
                known.add(case.id)
                outcome.added.append(case.id)
            else:
                outcome.without_input.append(trace.trace_id)
            advance()
    edited = rewrite_rows(before, path, KEYS, written, changes) if written and changes else before
    text = _csv(cases, header=table is None) if is_csv else _jsonl(cases)
    addition = _checked_addition(path, edited, text, cases) if cases else b""
    if changes:
        replace_content(path, before, edited + addition)
    elif cases:
        _append(path, addition)
    return outcome


def _expected(trace: Trace, keep_output: bool) -> Any:
    return trace.output if keep_output and trace.output != "" else None


def _last_input(case: Case) -> Any:
    return case.turns[-1].input if case.turns else case.input


def _expecting(table: Table, row: Row, case: Case, expected: Any) -> dict[str, Any]:
    """Return the cells to change in `row`, by column name, so that its `case` has `expected` as its expected value.

    For a conversation, the value is set on the last turn.
    """
    column = column_of(row, "expected")
    cells = {column: expected} if not case.turns or row.cells.get(column) is not None else {}
    if case.turns:
        given = row.cells[column := column_of(row, "turns")]
        turns = [*parse_or_keep(given)[:-1], vars(Turn(_last_input(case), expected))]
        cells[column] = to_json(turns) if isinstance(given, str) else turns
    return as_stored(table, row, cells)


def _case(trace: Trace, keep_output: bool, load: Callable[[str], Trace]) -> Case | None:
    if (asked := _user_input(trace)) is None:
        return None
    expected = _expected(trace, keep_output)
    earlier = [
        Turn(said) for trace_id in _earlier_trace_ids(trace) if (said := _user_input(load(trace_id))) is not None
    ]
    variables = parse_or_keep(trace.top.span.attributes.get(names.VARIABLES))
    return Case(
        trace.trace_id,
        earlier[0].input if earlier else asked,
        expected,
        variables if isinstance(variables, dict) else {},
        trace.top.facts.get("user"),
        {name: value for name, value in trace.metadata.items() if value is not None} | {FROM_TRACE: trace.trace_id},
        [*earlier, Turn(asked, expected)] if earlier else [],
    )


def _user_input(trace: Trace) -> Any:
    """Return what the user asked in a trace, or None if that was not recorded.

    For a trace from checkrein's harness, this is the trace's input. Other frameworks record their whole state as the
    input, so for their traces it is the latest user message.
    """
    asked = trace.input
    if asked is None or trace.top.facts["sender"] != names.SCOPE:
        sent = next((span.input_messages for span in (*trace.model_calls, trace.top) if span.input_messages), [])
        said = (task_in_prompt(message_text(message)) for message in reversed(sent) if message["role"] == "user")
        asked = next(said, asked)
    return asked if asked is not None and to_text(asked).strip() else None


def _earlier_trace_ids(trace: Trace) -> list[str]:
    """Return the ids of the traces that precede this one in its conversation, oldest first."""
    facts = trace.top.facts
    if not facts.get("conversation"):
        return []
    same = {key: [facts.get(key)] for key in ("conversation", "purpose", "run")}
    page = use(Store).traces(TraceQuery(Filter(until_ns=trace.start_ns, where=same), limit=MAX_TURNS - 1))
    return [summary.trace_id for summary in reversed(page.traces)]


def _jsonl(cases: list[Case]) -> str:
    return "".join(to_json(_file_fields(case)) + "\n" for case in cases)


def _csv(cases: list[Case], header: bool) -> str:
    rows = []
    for case in cases:
        metadata = {name: value for name, value in case.metadata.items() if name != FROM_TRACE}
        cells = _file_fields(replace(case, metadata=metadata)) | {FROM_TRACE: case.id}
        rows.append([to_text(cells[name]) if name in cells else None for name in _COLUMNS])
    text = to_importable_csv(_COLUMNS if header else (), rows)
    return "\ufeff" + text if header else text  # Excel misreads UTF-8 without a byte order mark


def _file_fields(case: Case) -> dict[str, Any]:
    """Return the non-empty fields of `case` as a dict, to write to a dataset file.

    For a conversation, `input` and `expected` are left out, because `turns` already holds them.
    """
    fields = {name: getattr(case, name) for name in FIELDS}
    fields |= {"variables": case.variables or None, "metadata": case.metadata or None}
    fields |= {"input": None, "expected": None} if case.turns else {"turns": None}
    return {name: value for name, value in fields.items() if value is not None}


def _checked_addition(path: Path, before: bytes, text: str, cases: list[Case]) -> bytes:
    """Return the bytes to append to a dataset file in order to add `cases`.

    `text` is the serialized form of `cases`, and `before` is the file's content so far. Raise `CheckreinError` if
    `cases` would not read back unchanged, as when a CSV cell would have to hold an object.
    """
    addition = (b"" if is_blank(before) or before.endswith(b"\n") else b"\n") + text.encode()
    table = rename(parse_table(before + addition, path, KEYS), FIELDS, {})
    read_back = {case.id: case for case in table_cases(table)}
    for case in cases:
        if read_back.get(case.id) != case:
            raise CheckreinError(
                f"{path} cannot hold the trace {case.id} exactly: a CSV cell is plain text, not an object, a list "
                "or a number. Write to a .jsonl file."
            )
    return addition


def _append(path: Path, addition: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with folder_lock(path.resolve().parent), path.open("ab") as file:
            file.write(addition)
    except OSError as error:
        raise CheckreinError(f"{path} cannot be written: {error.strerror}. Choose another path.") from error
