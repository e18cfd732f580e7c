"""What a person is shown of a sample, and the labels that they give."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from ...core.backend import use
from ...core.display import shorten
from ...core.errors import CheckreinError, ConflictError, NotFoundError
from ...core.jsontext import to_text
from ...harness.prompts.rubric import BUILT_IN, PASS_FAIL
from ...tracing.store.service import find_trace
from ..importers.score_cells import score_readings
from ..tables import label as cell_text
from .exchange import JudgedAnswer, JudgedRequest
from .live import live_question
from .population import population, runs_of
from .review_log import LabelSample, SampleLog, SampleSlot

PAIR_CHOICES = ["1", "2", "tie"]
_GAINS = {"1": -1, "a": -1, "2": 1, "b": 1, "tie": 0}


@dataclass(frozen=True)
class LabelItem:
    """One thing to label. Nothing in it tells the version, the case or the judge's verdict."""

    id: str
    question: JudgedRequest
    answers: list[JudgedAnswer]  # one to grade, or two to choose between, in a random order
    choices: list[str]
    label: str | None  # one of the choices


def next_item(sample: str, skip: Collection[str] = ()) -> LabelItem | None:
    """The first item that has no label and whose id is not in `skip`, or None when there is none."""
    review, slots = use(SampleLog).load(sample)
    return next(items(review, [slot for slot in slots if slot.label is None and slot.id not in skip]), None)


def save_label(sample: str, item: str, label: str | int) -> None:
    """Give an item one of its choices, in place of any earlier label."""
    review, slots = use(SampleLog).load(sample)
    slot = find_slot(review, {slot.id: slot for slot in slots}, item)
    use(SampleLog).label(sample, {slot.id: read_label(review, slot, label)})


def replace_label(sample: str, seen: LabelItem, label: str) -> None:
    """Label an item as it was shown. Raise `ConflictError` if somebody has labelled it since."""
    review, slots = use(SampleLog).load(sample)
    slot = find_slot(review, {slot.id: slot for slot in slots}, seen.id)
    old = None if seen.label is None else read_label(review, slot, seen.label)
    if taken := use(SampleLog).replace_label(sample, slot.id, old, read_label(review, slot, label)):
        raise ConflictError(
            f"{taken.labelled_by or 'Somebody'} labelled that item first, as {_given(review, taken)}. "
            f"Your label, {label}, was not saved."
        )


def items(review: LabelSample, slots: list[SampleSlot]) -> Iterator[LabelItem]:
    """Without those that have nothing to read: a rule decided them, or the text was pruned."""
    rated = population(review, runs_of(review)) if review.runs else {}
    reads_instructions = (
        review.kind != "pairs" and review.score in BUILT_IN and BUILT_IN[review.score].reads_instructions
    )
    for slot in (slot for slot in slots if not slot.by_rule):
        ratings = rated.get(slot.version, {}).get(slot.case, ())
        if trials := next((rating.trials for rating in ratings if rating.trial == slot.trial), None):
            question, answers = JudgedRequest.of_trial(trials[0]), list(map(JudgedAnswer.of_trial, trials))
        elif not review.runs and (trace := find_trace(slot.case)):
            question, answers = live_question(trace), [JudgedAnswer.of(trace.output, trace)]
        else:
            continue
        if question.request or any(answer.text for answer in answers):
            shown = [answer if reads_instructions else answer.without_instructions() for answer in answers]
            yield LabelItem(
                slot.id, question, shown[::-1] if slot.flipped else shown, choices(review), _given(review, slot)
            )


def choices(review: LabelSample) -> list[str]:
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
    if review.kind == "pairs" and (gain := read_gain(label)) is not None:
        return -gain if slot.flipped else gain
    low, high = review.scale
    if review.kind != "pairs" and (grade := read_grade(label)) is not None and low <= grade <= high:
        return grade
    raise CheckreinError(f"The label is {shorten(to_text(label), 40)!r}. Give one of: {', '.join(choices(review))}.")


def read_gain(cell: Any) -> int | None:
    """1 where the second answer is the better, -1 where the first is, and 0 for a tie."""
    text = (cell_text(cell) or "").lower()
    return _GAINS.get(text, _GAINS.get(str(read_grade(cell))) if text[:1].isdecimal() else None)


def read_grade(cell: Any) -> int | None:
    """A whole number, or a word such as pass. "1,000" may be a thousand, and is none."""
    readings = set(score_readings(cell).values())
    return int(grade) if len(readings) == 1 and (grade := readings.pop()).is_integer() else None


def _given(review: LabelSample, slot: SampleSlot) -> str | None:
    if slot.label is None:
        return None
    if review.kind == "pairs":
        return {-1: "1", 1: "2", 0: "tie"}[int(-slot.label if slot.flipped else slot.label)]
    return choices(review)[int(slot.label) - review.scale[0]]
