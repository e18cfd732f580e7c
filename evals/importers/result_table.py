"""Reading a table of results from any tool: a `case` column, an optional `trial` column, and a column per score."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...core.errors import CheckreinError
from ..runs.trial import Trial
from ..tables import (
    NoTableError,
    Table,
    column_numbers,
    fold,
    is_missing,
    key_columns,
    label,
    listed,
    parse_table,
    rename,
    score_readings,
)
from .results import Results, run_info

_TEXTS = ("input", "expected", "output", "error")
_AMOUNTS = ("cost_usd", "latency_ms")
_FIELDS = ("case", "trial", *_TEXTS, *_AMOUNTS)
_NEVER_SCORES = re.compile(r"(.*[ _])?id|index|row|#|№|n[or]\.?|unnamed: \d+|seed|timestamp|meta\..*")
_SUMS = re.compile(
    r"(grand |sub)?totals?|sum|mean|median|average|avg|overall|std|st(d ?)?dev"
    r"|summe|gesamt(ergebnis)?|mittelwert|moyenne|promedio|totale|итого|合计|合計|平均"
)
_KINDS = "a trace file, a saved run, a tau-bench, tau2 or Inspect log, or a table with a 'case' column"


def read_result_table(content: bytes, path: Path, mapping: Mapping[str, str]) -> Results:
    table = _table(content, path, mapping)
    others = [name for name in table.columns if name not in _FIELDS]
    scored = [name for name in others if _holds_scores(table, name)]
    kept = [name for name in others if name not in scored]
    empty = [name for name in scored if all(is_missing(row.cells.get(name)) for row in table.rows)]
    if scored == empty:
        raise CheckreinError(
            f"{table.source} has no column of scores among {listed(table.columns)}. "
            "Add one that holds numbers, or true and false."
        )
    scored.sort(key=empty.__contains__)  # the first is the primary score
    if twice := [name for name in scored if sum(fold(other) == fold(name) for other in scored) > 1]:
        raise CheckreinError(f"{table.source}: {listed(twice)} name the same score. Spell it in one way.")
    numbers = column_numbers(table, [*scored, *_AMOUNTS])
    trials: list[Trial] = []
    places: dict[tuple[str, int], str] = {}
    for row, trial, values in zip(table.rows, _trial_numbers(table), numbers, strict=True):
        if (case := label(row.cells.get("case"))) is None:
            raise table.error(row, "the row has no 'case'. Fill it in, or remove the row.")
        if (first := places.setdefault((case, trial), row.place)) != row.place:
            raise table.error(
                row,
                f"the case {case!r} is in {first} too. Remove the duplicate, or if these are repeats, "
                "give each its own number in a column named 'trial'.",
            )
        if negative := [name for name in _AMOUNTS if (values[name] or 0) < 0]:
            raise table.error(row, f"{negative[0]!r} is below 0. Fix it, or empty it if it is unknown.")
        given = {name: cell for name, cell in row.cells.items() if cell is not None}
        fields: dict[str, Any] = {name: given.get(name) for name in _TEXTS} | {name: values[name] for name in _AMOUNTS}
        fields["error"] = label(fields["error"])
        metadata = {re.sub(r"(?i)^meta\.", "", name): given[name] for name in kept if name in given}
        trials.append(Trial(case, trial, {fold(name): values[name] for name in scored}, metadata=metadata, **fields))
    notes = [f"{path.name}: kept as metadata, not as scores: {listed(kept)}."] if kept else []
    if empty:
        notes.append(
            f"{path.name}: these columns are empty, so they were read as missing scores: {listed(empty)}. "
            f"The primary score is {fold(scored[0])!r}."
        )
    return Results(run_info(path, map(fold, scored)), trials, notes)


def _table(content: bytes, path: Path, mapping: Mapping[str, str]) -> Table:
    try:
        table = parse_table(content, path, key_columns(["case"], mapping))
    except NoTableError as error:
        raise CheckreinError(f"{error} `import` takes {_KINDS}.") from error
    table = rename(table, _FIELDS, mapping)
    if table.columns and not table.has("case"):
        raise CheckreinError(
            f"{table.source} is not {_KINDS}. Its columns are {listed(table.columns)}. "
            "If one of them names the case, say which with --map case=COLUMN."
        )
    if not table.rows:
        raise CheckreinError(f"{table.source} holds no results. Check that it was saved completely.")
    for row in (table.rows[0], table.rows[-1]):
        if (case := label(row.cells.get("case"))) and _SUMS.fullmatch(case.lower().rstrip(":")):
            raise table.error(row, f"{case!r} looks like a row of sums. Remove it, or rename the case.")
    return table


def _holds_scores(table: Table, column: str) -> bool:
    """Return whether `column` is a column of scores: at least half of its filled cells are numbers or pass/fail words.

    Half is enough so that a stray word among the scores is later reported as an error, and does not silently turn the
    column into metadata. A column with a name such as `id` or `seed` never counts.
    """
    if _NEVER_SCORES.fullmatch(fold(column)):
        return False
    cells = [cell for row in table.rows if not is_missing(cell := row.cells.get(column))]
    return 2 * sum(bool(score_readings(cell)) for cell in cells) >= len(cells)


def _trial_numbers(table: Table) -> list[int]:
    """Return each row's trial number, from the table's `trial` column.

    If the column holds only whole numbers, they are used as they are. Otherwise its distinct values are numbered in
    order of appearance, so "a", "b", "a" gives 0, 1, 0.
    """
    labels = [(label(row.cells.get("trial")) or "0").removesuffix(".0") for row in table.rows]
    if all(text.isdecimal() and len(text) < 10 for text in labels):
        return [int(text) for text in labels]
    order = {text: number for number, text in enumerate(dict.fromkeys(labels))}
    return [order[text] for text in labels]
