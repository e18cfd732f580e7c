"""Collecting human labels for a sample of judged answers, one item at a time or through a spreadsheet.

Here a label is a person's own grade of an answer, or their choice between two answers.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...core.backend import use
from ...core.display import shorten
from ...core.errors import CheckreinError, ConflictError, NotFoundError
from ...core.jsontext import to_text
from ...core.spreadsheet import to_importable_csv
from ...core.terminal import progress
from ...tracing.store.service import find_trace
from ...versions.rubrics import BUILT_IN, PASS_FAIL
from ..scorers.llm_judge import JudgedAnswer, JudgedRequest
from ..tables import Source, Table, is_missing, key_columns, label, listed, read_table, rename, score_readings
from ..tables import label as cell_text
from .live import live_question
from .sample_log import LabelSample, SampleLog, SampleSlot
from .samples import population, runs_of

PAIR_CHOICES = ["1", "2", "tie"]
_GAINS = {"1": -1, "a": -1, "2": 1, "b": 1, "tie": 0}
_LONGEST_CELL = 32_000  # a spreadsheet spills longer text into the rows below


@dataclass(frozen=True)
class LabelItem:
    """An answer, or a pair of answers, as it is shown to a person for grading.

    It does not reveal the version, the case or the judge's verdict.
    """

    id: str
    question: JudgedRequest
    answers: list[JudgedAnswer]  # one to grade, or two to choose between, in a random order
    choices: list[str]
    label: str | None  # one of the choices


def next_item(sample: str, skip: Collection[str] = ()) -> LabelItem | None:
    """Return the next item of `sample` for a person to grade.

    That is the first item that has no human label yet, and whose id is not in `skip`. Return None if there is none.
    """
    review, slots = use(SampleLog).load(sample)
    return next(label_items(review, [slot for slot in slots if slot.label is None and slot.id not in skip]), None)


def save_label(sample: str, item: str, label: str | int) -> None:
    """Save a person's grade, `label`, for one item of `sample`, replacing any earlier grade.

    `label` must be one of the item's `choices`.
    """
    review, slots = use(SampleLog).load(sample)
    slot = find_slot(review, {slot.id: slot for slot in slots}, item)
    use(SampleLog).label(sample, {slot.id: read_label(review, slot, label)})


def replace_label(sample: str, seen: LabelItem, label: str) -> None:
    """Save a person's `label` for an item of `sample`. `seen` is the item as it was shown to that person.

    Raise `ConflictError` if the stored label has changed since then, as when somebody else labelled the item first.
    """
    review, slots = use(SampleLog).load(sample)
    slot = find_slot(review, {slot.id: slot for slot in slots}, seen.id)
    old = None if seen.label is None else read_label(review, slot, seen.label)
    if taken := use(SampleLog).replace_label(sample, slot.id, old, read_label(review, slot, label)):
        raise ConflictError(
            f"{taken.labelled_by or 'Somebody'} labelled that item first, as {_label_text(review, taken)}. "
            f"Your label, {label}, was not saved."
        )


def label_items(review: LabelSample, slots: list[SampleSlot]) -> Iterator[LabelItem]:
    """Yield what a person must see to grade each of `slots`: the request, the answers and the grades to choose from.

    `slots` are stored items of the sample `review`. An item is skipped if its grade was set without asking the judge,
    as for a failed task. It is also skipped if its text has been deleted.
    """
    rated = population(review, runs_of(review)) if review.runs else {}
    rubric = BUILT_IN.get(review.score)
    for slot in (slot for slot in slots if not slot.by_rule):
        ratings = rated.get(slot.version, {}).get(slot.case, ())
        if trials := next((rating.trials for rating in ratings if rating.trial == slot.trial), None):
            question, answers = JudgedRequest.of_trial(trials[0]), list(map(JudgedAnswer.of_trial, trials))
        elif not review.runs and (trace := find_trace(slot.case)):
            question, answers = live_question(trace), [JudgedAnswer.of(trace.output, trace)]
        else:
            continue
        if question.request or any(answer.text for answer in answers):
            shown = [answer.shown_for(rubric, in_pair=review.kind == "pairs") for answer in answers]
            yield LabelItem(
                slot.id,
                question,
                shown[::-1] if slot.flipped else shown,
                label_choices(review),
                _label_text(review, slot),
            )


def label_choices(review: LabelSample) -> list[str]:
    """Return the grades or verdicts that a person can choose from when labelling the sample `review`."""
    return PAIR_CHOICES if review.kind == "pairs" else grade_names(review.scale)


def grade_names(scale: tuple[int, int]) -> list[str]:
    return ["fail", "pass"] if scale == PASS_FAIL else [str(grade) for grade in range(scale[0], scale[1] + 1)]


def find_slot(review: LabelSample, slots: dict[str, SampleSlot], item: str | None) -> SampleSlot:
    if (slot := slots.get((item or "").lower())) is None or slot.by_rule:
        raise NotFoundError(
            f"The sample {review.name!r} has no item {item or ''!r}. Check that it is the right sample."
        )
    return slot


def read_label(review: LabelSample, slot: SampleSlot, label: Any) -> float:
    """Convert a `label` that a person entered to the number to store. Raise `CheckreinError` if it is not valid.

    A grade is stored as it is. The two answers of a pair were shown in random order, so the person's choice is
    translated to 1 if the candidate is better, -1 if the baseline is, and 0 for a tie.
    """
    if review.kind == "pairs" and (gain := read_gain(label)) is not None:
        return -gain if slot.flipped else gain
    low, high = review.scale
    if review.kind != "pairs" and (grade := read_grade(label)) is not None and low <= grade <= high:
        return grade
    raise CheckreinError(
        f"The label is {shorten(to_text(label), 40)!r}. Give one of: {', '.join(label_choices(review))}."
    )


def read_gain(cell: Any) -> int | None:
    """Parse a cell that says which of two answers is better.

    Return 1 for the second answer, -1 for the first, 0 for a tie, and None if the cell is invalid.
    """
    text = (cell_text(cell) or "").lower()
    return _GAINS.get(text, _GAINS.get(str(read_grade(cell))) if text[:1].isdecimal() else None)


def read_grade(cell: Any) -> int | None:
    """Parse a whole number, or a word such as "pass". Return None for anything else, or an ambiguous "1,000"."""
    readings = set(score_readings(cell).values())
    return int(grade) if len(readings) == 1 and (grade := readings.pop()).is_integer() else None


def _label_text(review: LabelSample, slot: SampleSlot) -> str | None:
    if slot.label is None:
        return None
    if review.kind == "pairs":
        return {-1: "1", 1: "2", 0: "tie"}[int(-slot.label if slot.flipped else slot.label)]
    return label_choices(review)[int(slot.label) - review.scale[0]]


def write_sheet(sample: str, path: Path) -> int:
    """Write a sample's items and current labels to a new CSV file, and return the number of items."""
    review, slots = use(SampleLog).load(sample)
    rows = []
    with progress("Reading", len(slots)) as advance:
        for item in label_items(review, slots):
            rows.append(_row(item))
            advance()
    if not rows:
        raise CheckreinError(
            f"The sample {sample!r} has no text to label. Draw one from runs that store their outputs."
        )
    shown = [name for name in rows[0] if name == "label" or any(row[name] for row in rows)]
    try:
        with path.open("x", encoding="utf-8-sig", errors="replace", newline="") as file:  # the BOM is for Excel
            file.write(to_importable_csv(shown, ([row[name] for name in shown] for row in rows)))
    except OSError as error:
        raise CheckreinError(
            f"{path} cannot be written: {error.strerror}. Give another path to `checkrein judge samples NAME --out`."
        ) from error
    return len(rows)


def read_sheet(sample: str, source: Source, mapping: Mapping[str, str] | None = None) -> int:
    """Save the labels in a table with the columns `item` and `label`, and return how many were saved.

    Rows with an empty label are skipped. If any other row is invalid, raise `CheckreinError` and save nothing.
    """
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
    """Read a table from `source`, and raise `CheckreinError` if it lacks one of the `needed` columns.

    `others` names optional columns. `mapping` says which of the file's columns to use for any of these names.
    """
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
        suffix = f"_{number}" if len(item.answers) > 1 else ""
        texts |= {f"instructions{suffix}": answer.instructions, f"steps{suffix}": answer.steps}
        texts[f"answer{suffix}"] = answer.text
    cut = {
        name: text if len(text) <= _LONGEST_CELL else text[:_LONGEST_CELL] + " [cut]" for name, text in texts.items()
    }
    return {"item": item.id, **cut, "label": item.label}
