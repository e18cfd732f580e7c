"""Cases and datasets, and loading them from a table.

Loading also rejects a dataset with checks that no scorer would apply, because its cases would pass untested.
"""

from __future__ import annotations

import difflib
import hashlib
import json
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from ...core.display import shorten
from ...core.errors import CheckreinError
from ...core.jsontext import parse_or_keep, to_json, to_stable_json, to_text
from ...core.spreadsheet import unescape_cell
from ..tables import Row, Source, Table, fold, key_columns, label, listed, read_table, rename
from .assertions import assertion_column, read_assertions
from .goals import GOAL, take_goal
from .promptfoo import has_promptfoo_checks, mapping_of_variables, promptfoo_table

FIELDS = ("id", "input", "expected", "variables", "user", "metadata", "turns")
KEYS = ("input", "turns")
EXPECTED_DOCUMENTS = "expected_documents"  # the column that the scorers of retrieval read
FROM_TRACE = "from_trace"  # the column that marks a row which `add_traces` wrote
_USUAL_INPUTS = ("question", "prompt", "query", "instruction", "text", "message", "problem", "task")


@dataclass(frozen=True)
class Turn:
    """One turn of a conversation: what the user says, and optionally the expected answer."""

    input: Any
    expected: Any = None


@dataclass(frozen=True)
class Case:
    """One example of a dataset.

    Attributes:
        id: The case's id, unique within its dataset. A row with no id gets one derived from its input.
        input: What the target receives. In a conversation, the first turn's input. None if the case has a goal.
        expected: The correct answer, if known. In a conversation, the expected last answer.
        variables: The values of the prompt template's variables.
        user: The id of the user that the task runs for.
        metadata: The row's other columns, for scorers, setups and slices.
        turns: The turns of a conversation. Empty for any other case.
        goal: What a simulated user wants from the target, in place of `input` or `turns`.
        assertions: The case's own checks, each a dict such as `{"type": "contains", "value": "Paris"}`.
    """

    id: str
    input: Any
    expected: Any = None
    variables: dict[str, Any] = field(default_factory=dict)
    user: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    turns: list[Turn] = field(default_factory=list)
    goal: str | None = None
    assertions: list[dict[str, Any]] = field(default_factory=list)

    @cached_property
    def hash(self) -> str:
        """A hash of everything except the id. It includes the metadata, because a scorer or a setup may read that."""
        metadata = {fold(name): value for name, value in self.metadata.items()}
        optional = [self.goal, self.assertions] if self.goal or self.assertions else []  # stored hashes lack them
        return digest([self.input, self.expected, self.variables, self.user, metadata, self.turns, *optional])


@dataclass(frozen=True)
class Dataset:
    """A named list of cases."""

    cases: list[Case]
    name: str
    hash: str  # of the cases and their ids, regardless of their order

    def __len__(self) -> int:
        return len(self.cases)

    def __iter__(self) -> Iterator[Case]:
        return iter(self.cases)


def load_dataset(source: Source | Dataset, mapping: Mapping[str, str] | None = None) -> Dataset:
    """Load the cases of a file, a list of dicts or a DataFrame.

    `mapping` says which column or dotted path fills a field, such as `{"input": "question.text"}`.
    """
    if isinstance(source, Dataset):
        return source
    rows = list(source) if isinstance(source, Iterator) else source
    _, table = case_table(partial(read_table, rows), partial(promptfoo_table, rows), mapping or {})
    refuse_assertions(table, assertion_column(table))
    cases = cases_with_assertions(table)
    name = Path(source).name if isinstance(source, str | Path) else "cases"
    return Dataset(cases, name, digest(sorted((case.id, case.hash) for case in cases)))


def case_table(
    read: Callable[[Collection[str]], Table],
    read_tests: Callable[[Mapping[str, str]], Table | None],
    mapping: Mapping[str, str],
) -> tuple[Table | None, Table]:
    """Read a table of cases with `read`, or with `read_tests` if the source holds promptfoo's tests.

    Return `(written, renamed)`. `written` is the table with the source's own column names, or None for promptfoo's
    tests. `renamed` is the table with the standard column names, after the user's `mapping` has been applied.

    Three forms are tried in order: a table with inputs, promptfoo's tests, and a table with goals for a simulated user.
    The order matters, because a table with inputs may use the names `vars` and `goal` for something else.
    """
    with suppress(CheckreinError):  # the last line raises it again
        written = read(key_columns(KEYS, mapping))
        is_plain = not has_promptfoo_checks(written, mapping)
        if is_plain and any(map((table := rename(written, FIELDS, mapping)).has, KEYS)):
            return written, table
    if tests := read_tests(mapping):
        return None, rename(tests, FIELDS, mapping_of_variables(mapping))
    written = read(key_columns((*KEYS, GOAL), mapping))
    return written, rename(written, FIELDS, mapping)


def cases_with_assertions(table: Table) -> list[Case]:
    """Convert a table's rows to cases, each with the assertions of its row."""
    if not (column := assertion_column(table)):
        return table_cases(table)
    assertions = read_assertions(table, column)
    cases = table_cases(replace(table, rows=[Row(row.place, row.cells | {column: None}) for row in table.rows]))
    return [replace(case, assertions=own) for case, own in zip(cases, assertions, strict=True)]


def table_cases(table: Table) -> list[Case]:
    """Convert a table's rows to cases. Raise `CheckreinError` if an input is missing or an id is repeated."""
    if table.columns and not any(map(table.has, (*KEYS, GOAL))):
        raise CheckreinError(
            f"{table.source} has no column named 'input'. Its columns are {listed(table.columns)}. Rename the one "
            f"that the agent should get, or name it with --map input={_guess_input_column(table.columns)}."
        )
    if not table.rows:
        raise CheckreinError(f"{table.source} holds no cases. Add a row with an 'input'.")
    cases = _with_ids([_case(table, row) for row in table.rows])
    places = defaultdict(list)
    for case, row in zip(cases, table.rows, strict=True):
        places[case.id].append(row.place)
    if repeated := [f"{name!r} ({', '.join(found[:4])})" for name, found in places.items() if len(found) > 1]:
        more = f" and {len(repeated) - 10:,} more" if len(repeated) > 10 else ""
        raise CheckreinError(
            f"{table.source} has duplicate ids: {', '.join(repeated[:10])}{more}. Give each case its own id."
        )
    return cases


def digest(content: Any) -> str:
    """Return a short hash that does not depend on the file format: the number 4 and the text "4" hash the same."""
    normalized = json.loads(to_json(content), parse_int=str, parse_float=lambda text: text.removesuffix(".0"))
    return hashlib.sha256(to_stable_json(normalized, sort_keys=True).encode()).hexdigest()[:16]


def _case(table: Table, row: Row) -> Case:
    cells = {name: value for name, value in row.cells.items() if value is not None}
    if table.delimiter and FROM_TRACE in cells:
        cells = {name: unescape_cell(value) for name, value in cells.items()}
    variables, metadata = _named_values(table, row, "variables"), _named_values(table, row, "metadata")
    for name, value in cells.items():
        group, dot, inner = name.partition(".")
        if dot and fold(group) == "variables":
            variables[inner] = value
        elif name not in FIELDS:
            metadata[inner if dot and fold(group) in ("meta", "metadata") else name] = value
    given, expected, turns = cells.get("input"), cells.get("expected"), _turns(table, row)
    if turns:
        if given is not None and given != turns[0].input:
            raise table.error(row, "the case has both 'input' and 'turns'. Make the input its first turn.")
        if turns[-1].expected is None:
            turns[-1] = Turn(turns[-1].input, expected)
        given, expected = turns[0].input, turns[-1].expected if expected is None else expected
    goal = take_goal(table, row, metadata) if given is None else None
    if given is None and goal is None:
        lacking = "'input' or 'goal'" if table.has(GOAL) else "'input'"
        raise table.error(row, f"the case has no {lacking}. Fill it in, or remove the row.")
    id, user = label(cells.get("id")) or "", label(cells.get("user"))
    return Case(id, given, expected, variables, user, metadata, turns, goal)


def _named_values(table: Table, row: Row, column: str) -> dict[str, Any]:
    """Return the dict in a row's `variables` or `metadata` cell, which may be JSON text."""
    values = parse_or_keep(row.cells.get(column))
    if values is None or isinstance(values, Mapping):
        return {str(name): value for name, value in (values or {}).items() if value is not None or column != "metadata"}
    if column == "metadata":
        return {column: row.cells[column]}
    raise table.error(
        row,
        f"'variables' is {shorten(to_text(values), 40)!r}, not names with values. "
        'Write it as {"shop": "Acme"}, or use a column named variables.shop.',
    )


def _turns(table: Table, row: Row) -> list[Turn]:
    given = parse_or_keep(row.cells.get("turns"))
    turns = []
    for turn in given if isinstance(given, list | tuple) else [] if given is None else [None]:
        parts = {fold(str(name)): part for name, part in turn.items()} if isinstance(turn, Mapping) else {"input": turn}
        if parts.get("input") is None or set(parts) - {"input", "expected"}:
            raise table.error(
                row,
                f"'turns' is {shorten(to_text(given), 60)!r}. Write it as a list with an input, and optionally "
                'what is expected, for each turn: [{"input": "Hi", "expected": "Hello"}].',
            )
        turns.append(Turn(**parts))
    return turns


def _with_ids(cases: list[Case]) -> list[Case]:
    """Return the cases, with an id generated for each one that lacks it.

    The id is a hash of the case's input, variables and user. It therefore stays the same when rows are added or
    reordered.
    """
    seen: Counter[str] = Counter()

    def named(case: Case) -> Case:
        name = digest([[turn.input for turn in case.turns] or case.goal or case.input, case.variables, case.user])[:8]
        seen[name] += 1
        return replace(case, id=name if seen[name] == 1 else f"{name}-{seen[name]}")

    return [case if case.id else named(case) for case in cases]


def _guess_input_column(columns: list[str]) -> str:
    usual = (name for name in columns if difflib.get_close_matches(fold(name), ("input", *_USUAL_INPUTS), cutoff=0.8))
    return next(usual, "COLUMN")


# The keys of assertions in promptfoo and pydantic-evals files, within a case or at the top level.
_ASSERTIONS = re.compile(r"asserts?|assertions|defaulttest|evaluators|__expected\d*")
# The names that other tools and public datasets use for the correct answer.
_REFERENCES = re.compile(
    r"(expected|reference|gold|golden|correct|ideal|target|right)(_?(answer|output|response|result|value|text)s?)?"
    r"|answers?|outputs?|ground_?truths?|solution|label|expect"
)
_CRITERIA = re.compile(
    r"checks?|criteria|rubric|graders?|expectations|expected_(tools|tool_calls|facts|documents)"
    r"|(must|should)_(not_)?(contain|include|match)"
)


def refuse_assertions(table: Table, read: str | None) -> None:
    """Raise `CheckreinError` if the table has assertions that checkrein would ignore.

    `read` is the name of the one column whose assertions are run, or None. Assertions in any other column, or in a
    top-level key of the file, raise the error.
    """
    filled = [name for name in table.columns if name != read and any(row.cells.get(name) for row in table.rows)]
    for name in (*filled, *table.beside_rows):
        if _ASSERTIONS.fullmatch(normalize_name(name)):
            keep = f"add --map metadata.{name}={name}" if name in filled else "move them into each case's metadata"
            raise CheckreinError(
                f"{table.source} has checks under {name!r}, which checkrein does not run, so cases that should fail "
                f"would pass. Put each case's checks in its `assert` or `expected`, and remove {name!r}. "
                f"Or, for a scorer of your own that reads them, {keep}."
            )


def refuse_unread_answers(dataset: str, metadata: Collection[str]) -> None:
    """Raise `CheckreinError` if the name of a column in `metadata` suggests that it holds the correct answers.

    Nothing would be checked against such a column, so the error tells the user to map it to `expected`. Call this only
    for a dataset that has no `expected` values.
    """
    if name := next((name for name in metadata if _REFERENCES.fullmatch(normalize_name(name))), None):
        raise CheckreinError(
            f"{dataset} has no `expected`, so no answer would be checked against its column {name!r}. "
            f"Add --map {shlex.quote(f'expected={name}')}, or choose a --scorer that needs none, such as completed."
        )


def refuse_unread_criteria(dataset: str, metadata: Collection[str]) -> None:
    """Raise `CheckreinError` if the name of a column in `metadata`, such as `expected_tools`, suggests pass criteria.

    The default scorer would ignore those criteria. Call this only if the user named no scorer.
    """
    if name := next((name for name in metadata if _CRITERIA.fullmatch(normalize_name(name))), None):
        reader = {"expected_tools": "tool_calls", EXPECTED_DOCUMENTS: "recall"}.get(name, "file.py:function")
        raise CheckreinError(
            f"{dataset} has checks in its column {name!r}, which the default scorer does not read. "
            f"Name each scorer that you want, with one that reads them: --scorer {reader}."
        )


def normalize_name(name: str) -> str:
    """Return a column's name in lower case, with underscores between its words."""
    return re.sub(r"[\s-]+", "_", name.strip().lower())
