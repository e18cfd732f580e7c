"""Joining a judge's scores to human labels, from a stored sample or from a table."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ...core.backend import use
from ...core.display import plural, shorten
from ...core.errors import CheckreinError
from ...core.jsontext import to_text
from ...versions.rubrics import MAX_GRADES
from ..comparisons.pairing import joint_sampling
from ..scorers.llm_judge import WINNERS, PairVerdict
from ..statistics.early_stopping import Sampling
from ..tables import Row, Source, Table, is_missing, label, listed
from .labels import read_gain, read_grade, table_with
from .sample_log import SampleLog
from .samples import GAINS, PAIRS, JudgeRating, Population, log_length, population, runs_of, scale_of

_OPTIONAL = ("case", "version", "output", "judge_swapped", "output_1", "output_2")


@dataclass(frozen=True)
class Ratings:
    """All of a judge's ratings of some runs or production traces, with human labels on a random subset of them."""

    name: str
    scale: tuple[int, int]
    pairwise: bool
    versions: Population  # at most one rating per case has a label
    notes: list[str] = field(default_factory=list)
    sampling: Sampling = "fixed"


def sample_ratings(sample: str, score: str | None = None) -> Ratings:
    """Return the judge's ratings for the stored sample named `sample`, joined to the human labels collected so far.

    By default, the ratings are of the score that the sample was drawn for. Pass another `score` to check a different
    judge against the same labels.
    """
    review, slots = use(SampleLog).load(sample)
    runs = runs_of(review)
    rated = population(replace(review, score=score or review.score), runs)
    values = {rating.judge for cases in rated.values() for ratings in cases.values() for rating in ratings}
    if not values:
        raise CheckreinError(
            f"The runs or traces of the sample {sample!r} have no {score or review.score} score. Check the name."
        )
    if not values <= set(range(review.scale[0], review.scale[1] + 1)):
        raise CheckreinError(
            f"The score {score or review.score} has values outside the sample's scale, {review.scale[0]} to "
            f"{review.scale[1]}. Draw a sample for it."
        )
    # Items graded without the judge, such as failed tasks, count as labelled automatically. Include them only as far
    # into the sample as people have labelled, or they would be overrepresented.
    last = max((index for index, slot in enumerate(slots) if slot.label is not None), default=-1)
    reached = next((index for index, slot in enumerate(slots) if index > last and not slot.by_rule), len(slots))
    for slot in slots[:reached]:
        ratings = rated[slot.version].get(slot.case, [])
        for index, rating in enumerate(ratings):
            if rating.trial == slot.trial:
                ratings[index] = replace(rating, human=rating.judge if slot.by_rule else slot.label)
    notes = []
    if skipped := sum(slot.label is None and not slot.by_rule for slot in slots[:reached]):
        notes.append(
            f"Skipped in the sample: {plural(skipped, 'item')}. If they were the hard ones, agreement is overstated."
        )
    name = f"{score or review.score} on {' and '.join(review.runs) or 'live traces'}"
    return Ratings(name, review.scale, review.kind == "pairs", rated, notes, joint_sampling(runs))


def table_ratings(source: Source, mapping: Mapping[str, str]) -> Ratings:
    """Read a judge's ratings and the human labels from a table with the columns `judge` and `human`.

    If the table also has a `judge_swapped` column, each row is a comparison of two answers instead of a grade. That
    column holds the judge's verdict with the answers shown in the opposite order.
    """
    table = table_with(source, ("human", "judge"), _OPTIONAL, mapping)
    pairwise = table.has("judge_swapped")
    if table.has("version") and not table.has("case"):
        raise CheckreinError(f"{table.source} has versions and no cases. Add a column 'case' to pair them by.")
    versions: Population = {}
    places: dict[tuple[str, str], str] = {}
    for row in table.rows:
        version = PAIRS if pairwise else label(row.cells.get("version")) or "all"
        case = label(row.cells.get("case")) or row.place
        if (first := places.setdefault((version, case), row.place)) != row.place:
            raise table.error(row, f"the case {case!r} is in {first} too. Keep one row for each case and version.")
        cases = versions.setdefault(version, {})
        if rating := _pair(table, row) if pairwise else _grade(table, row):
            cases[case] = [rating]
    if len(versions) > 2:
        raise CheckreinError(f"{table.source} has the versions {listed(versions)}. Keep two of them.")
    shared = {
        version: {case: ratings for case, ratings in cases.items() if all(case in each for each in versions.values())}
        for version, cases in versions.items()
    }
    kept = [ratings[0] for cases in shared.values() for ratings in cases.values()]
    if not kept:
        raise CheckreinError(f"{table.source} has no case with a judge's verdict for each version. Fill in 'judge'.")
    grades = {grade for rating in kept for grade in (rating.judge, rating.human) if grade is not None}
    if (scale := GAINS if pairwise else scale_of(grades)) is None:
        raise CheckreinError(
            f"{table.source} has grades from {min(grades):g} to {max(grades):g}. Give 2 to {MAX_GRADES} grades."
        )
    notes = []
    if left_out := len(table.rows) - len(kept):
        notes.append(f"Left out {plural(left_out, 'row')} whose case lacks a verdict from the judge.")
    if any(rating.human is None for rating in kept):
        notes.append("The corrected figures are valid only if the labelled rows were drawn at random.")
    return Ratings(table.source, scale, pairwise, shared, notes)


def _grade(table: Table, row: Row) -> JudgeRating | None:
    wanted = "a whole grade, pass or fail"
    judge, human = (_cell(table, row, name, read_grade, wanted) for name in ("judge", "human"))
    return None if judge is None else JudgeRating(judge, _log_length(row, "output"), human=human)


def _pair(table: Table, row: Row) -> JudgeRating | None:
    names = ("judge", "judge_swapped", "human")
    first, second, human = (_cell(table, row, name, read_gain, "1, 2 or tie") for name in names)
    if first is None or second is None:
        return None
    verdict = PairVerdict((WINNERS[first], WINNERS[second]))
    return JudgeRating(verdict.gain or 0, _log_length(row, "output_1", "output_2"), verdict, human=human)


def _cell(table: Table, row: Row, name: str, read: Callable[[Any], int | None], wanted: str) -> int | None:
    if is_missing(cell := row.cells.get(name)):
        return None
    if (value := read(cell)) is None:
        shown = shorten(to_text(cell), 40)
        raise table.error(row, f"{name!r} is {shown!r}. Give {wanted}, or leave it empty if it is missing.")
    return value


def _log_length(row: Row, *columns: str) -> float | None:
    return log_length(*(None if (text := row.cells.get(name)) is None else len(to_text(text)) for name in columns))
