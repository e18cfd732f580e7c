"""A sample as a spreadsheet to fill in."""

from collections.abc import Mapping
from pathlib import Path

from ...core.backend import use
from ...core.errors import CheckreinError
from ...core.spreadsheet import to_readable_csv
from ...core.terminal import progress
from ..importers.score_cells import is_missing
from ..tables import Source, Table, key_columns, label, listed, read_table, rename
from .labelling import LabelItem, find_slot, items, read_label
from .review_log import SampleLog

_LONGEST_CELL = 32_000  # a spreadsheet spills what is longer into the rows below


def write_sheet(sample: str, path: Path) -> int:
    """Write a sample's items as CSV, with the labels so far, and return their number. No file is written over."""
    review, slots = use(SampleLog).load(sample)
    rows = []
    with progress("Reading", len(slots)) as advance:
        for item in items(review, slots):
            rows.append(_row(item))
            advance()
    if not rows:
        raise CheckreinError(f"The sample {sample!r} has no text to label. Draw one from runs that hold their outputs.")
    shown = [name for name in rows[0] if name == "label" or any(row[name] for row in rows)]
    try:
        with path.open("x", encoding="utf-8-sig", errors="replace", newline="") as file:  # the BOM is for Excel
            file.write(to_readable_csv(shown, ([row[name] for name in shown] for row in rows)))
    except OSError as error:
        raise CheckreinError(
            f"{path} cannot be written: {error.strerror}. Give another path to `checkrein judge samples NAME --out`."
        ) from error
    return len(rows)


def read_sheet(sample: str, source: Source, mapping: Mapping[str, str] | None = None) -> int:
    """Save the labels of a table with `item` and `label`, all or none, and return their number."""
    review, slots = use(SampleLog).load(sample)
    table, by_id = table_with(source, ("item", "label"), (), mapping or {}), {slot.id: slot for slot in slots}
    labels: dict[str, float] = {}
    for row in (row for row in table.rows if not is_missing(row.cells.get("label"))):
        try:
            slot = find_slot(review, by_id, label(row.cells.get("item")))
            given = read_label(review, slot, row.cells["label"])
        except CheckreinError as error:
            raise table.error(row, f"{error} Nothing was saved.") from error
        if labels.setdefault(slot.id, given) != given:
            raise table.error(row, f"{slot.id} has another label above. Keep one. Nothing was saved.")
    if not labels:
        raise CheckreinError(f"{table.source} has nothing in its column 'label'. Fill it in, and save the file.")
    use(SampleLog).label(sample, labels)
    return len(labels)


def table_with(source: Source, needed: tuple[str, ...], others: tuple[str, ...], mapping: Mapping[str, str]) -> Table:
    table = rename(read_table(source, key_columns(needed, mapping)), (*needed, *others), mapping)
    if lacking := [name for name in needed if not table.has(name)]:
        raise CheckreinError(
            f"{table.source} has no column {lacking[0]!r}. Its columns are {listed(table.columns)}. "
            f"Add it, or name another with --map {lacking[0]}=COLUMN."
        )
    return table


def _row(item: LabelItem) -> dict[str, str | None]:
    texts = dict(vars(item.question))
    for number, answer in enumerate(item.answers, 1):
        ending = f"_{number}" if len(item.answers) > 1 else ""
        texts |= {f"instructions{ending}": answer.instructions, f"steps{ending}": answer.steps}
        texts[f"answer{ending}"] = answer.text
    cut = {
        name: text if len(text) <= _LONGEST_CELL else text[:_LONGEST_CELL] + " [cut]" for name, text in texts.items()
    }
    return {"item": item.id, **cut, "label": item.label}
