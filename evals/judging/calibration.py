"""How far a judge can be trusted, and what its scores say once people's labels have corrected them."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import StatisticsError, correlation, fmean
from typing import Any

from ...core.display import plural
from ..report import Report
from ..reported import Reported
from ..statistics.decisions import Verdict, verdict
from ..statistics.estimate import ALPHA
from ..statistics.judges import Kappa, corrected_mean, kappa, length_slope
from ..tables import Source
from .asking import gain_of
from .labelling import grade_names
from .population import PAIRS, JudgeRating
from .preference import PositionBias, position_bias
from .ratings import Ratings, sample_ratings, table_ratings

MIN_LABELS = 30  # for a verdict, and for a test of length bias
PAIR_LABELS = ["baseline", "tie", "candidate"]

_CaseScores = tuple[
    float, float | None, float | None
]  # the judge's mean, and of the labelled trial its score and the label


@dataclass(frozen=True)
class Agreement:
    items: int
    agreed: int
    share: float
    kappa: Kappa | None
    weighted_kappa: Kappa | None  # for more than two grades
    labels: list[str]
    table: list[list[int]]  # people's labels down, and the judge's across
    sensitivity: float | None  # of what people pass, the share that the judge passes
    specificity: float | None


@dataclass(frozen=True)
class LengthBias:
    """What twice the length adds to the judge's score where people's is the same."""

    per_doubling: float
    low: float
    high: float
    p_value: float
    biased: bool


@dataclass(frozen=True)
class CorrectedMean:
    """A mean or a difference over all the judged cases. It is unknown with fewer than two labels."""

    name: str
    cases: int
    labelled: int
    judge_only: float
    value: float | None = None
    low: float | None = None
    high: float | None = None
    p_value: float | None = None  # of a difference, as is the verdict
    verdict: Verdict | None = None


@dataclass(frozen=True)
class LabelledAnswer:
    version: str
    case: str
    human: str
    judge: str
    reason: str | None
    trace_ids: list[str]


@dataclass(frozen=True, repr=False)
class Calibration(Reported):
    name: str
    scale: tuple[int, int]
    pairwise: bool
    agreement: Agreement | None  # None with no labels
    by_order: dict[str, Agreement]  # of pairs: "original" and "swapped" against people, and "between" the two
    position_bias: PositionBias | None
    length_bias: LengthBias | None
    length_correlation: float | None  # with the judge's score. Longer answers may be better, so this is no bias.
    estimates: list[CorrectedMean]  # of each version's mean grade
    difference: CorrectedMean | None  # candidate less baseline; of pairs, the share won less the share lost
    labelled: list[LabelledAnswer]  # the widest disagreements first
    notes: list[str]

    @property
    def disagreements(self) -> list[LabelledAnswer]:
        return [each for each in self.labelled if each.human != each.judge]

    def to_dict(self) -> dict[str, Any]:
        figures = {name: value for name, value in vars(self).items() if name != "labelled"}
        return figures | {"disagreements": self.disagreements}

    def report(self) -> Report:
        from .calibration_report import calibration_report

        return calibration_report(self)


def calibrate(sample: str, score: str | None = None) -> Calibration:
    """From a stored sample's labels so far."""
    return _calibration(sample_ratings(sample, score))


def calibrate_table(source: Source, mapping: Mapping[str, str] | None = None) -> Calibration:
    """From a table of any judge's verdicts, with people's labels on some rows or all."""
    return _calibration(table_ratings(source, mapping or {}))


def _calibration(ratings: Ratings) -> Calibration:
    low, names = ratings.scale[0], PAIR_LABELS if ratings.pairwise else grade_names(ratings.scale)
    placed = [
        (version, case, rating)
        for version, cases in ratings.versions.items()
        for case, trials in cases.items()
        for rating in trials
        if not rating.by_rule
    ]
    judged = [rating for _, _, rating in placed]
    labelled = [rating for rating in judged if rating.human is not None]
    listed = [
        LabelledAnswer(version, case, names[int(r.human) - low], names[int(r.judge) - low], r.reason, r.trace_ids)
        for version, case, r in placed
        if r.human is not None
    ]
    estimates, difference = _corrections(ratings)
    every = (rating for cases in ratings.versions.values() for trials in cases.values() for rating in trials)
    ruled = sum(rating.by_rule and rating.human is not None for rating in every)
    about_rules = f"Counted as labelled, since the agent failed or both answers are the same: {plural(ruled, 'item')}."
    return Calibration(
        name=ratings.name,
        scale=ratings.scale,
        pairwise=ratings.pairwise,
        agreement=_agreement([(rating.human, rating.judge) for rating in labelled], low, names),
        by_order=_by_order(judged),
        position_bias=position_bias(r.verdict for r in judged if r.verdict) if ratings.pairwise else None,
        length_bias=_length_bias(labelled),
        length_correlation=_length_correlation(judged),
        estimates=estimates,
        difference=difference,
        labelled=sorted(listed, key=lambda each: -abs(names.index(each.human) - names.index(each.judge))),
        notes=ratings.notes + [about_rules] * bool(ruled),
    )


def _agreement(pairs: Sequence[tuple[float | None, float | None]], low: int, names: list[str]) -> Agreement | None:
    counts, grades = Counter(pairs), range(low, low + len(names))
    table = [[counts[human, judge] for judge in grades] for human in grades]
    if not (items := sum(map(sum, table))):
        return None
    agreed = sum(counts[grade, grade] for grade in grades)
    rates = [row[place] / sum(row) if sum(row) and len(names) == 2 else None for place, row in enumerate(table)]
    used = [place for place, row in enumerate(table) if sum(row) or any(other[place] for other in table)]
    plain = kappa([[table[row][column] for column in used] for row in used])
    weighted = kappa(table, weighted=True) if len(names) > 2 and names != PAIR_LABELS else None
    return Agreement(items, agreed, agreed / items, plain, weighted, names, table, rates[-1], rates[0])


def _by_order(judged: list[JudgeRating]) -> dict[str, Agreement]:
    rows = [(rating.human, *map(gain_of, rating.verdict.orders)) for rating in judged if rating.verdict]
    sides = {"original": (0, 1), "swapped": (0, 2), "between": (1, 2)}
    found = {name: _agreement([(row[a], row[b]) for row in rows], -1, PAIR_LABELS) for name, (a, b) in sides.items()}
    return {name: agreement for name, agreement in found.items() if agreement}


def _length_bias(labelled: list[JudgeRating]) -> LengthBias | None:
    rows = [(rating.judge, rating.human, rating.log_length) for rating in labelled if rating.log_length is not None]
    if len(rows) < MIN_LABELS or (slope := length_slope(*zip(*rows, strict=True))) is None:
        return None
    value, low, high = (math.log(2) * each for each in (slope.value, slope.low, slope.high))
    return LengthBias(value, low, high, slope.p_value, slope.p_value < ALPHA)


def _length_correlation(judged: list[JudgeRating]) -> float | None:
    rows = [(rating.judge, rating.log_length) for rating in judged if rating.log_length is not None]
    try:
        return correlation([score for score, _ in rows], [length for _, length in rows])
    except StatisticsError:  # too few, or all the same
        return None


def _corrections(ratings: Ratings) -> tuple[list[CorrectedMean], CorrectedMean | None]:
    versions = {version: [_case(cases[case]) for case in sorted(cases)] for version, cases in ratings.versions.items()}
    if ratings.pairwise:
        return [], _corrected("wins less losses", versions[PAIRS], (0, 1), is_difference=True)
    estimates = [_corrected(version, cases, ratings.scale) for version, cases in versions.items()]
    if len(versions) < 2:
        return estimates, None
    gains = [_gain(old, new) for old, new in zip(*versions.values(), strict=True)]
    width = ratings.scale[1] - ratings.scale[0]
    return estimates, _corrected(" less ".join(reversed(versions)), gains, (0, width), is_difference=True)


def _case(trials: list[JudgeRating]) -> _CaseScores:
    judge, human = next(((rating.judge, rating.human) for rating in trials if rating.human is not None), (None, None))
    return fmean(rating.judge for rating in trials), judge, human


def _gain(old: _CaseScores, new: _CaseScores) -> _CaseScores:
    judge, human = (None if a is None or b is None else b - a for a, b in zip(old[1:], new[1:], strict=True))
    return new[0] - old[0], judge, human


def _corrected(
    name: str, cases: list[_CaseScores], scale: tuple[int, int], is_difference: bool = False
) -> CorrectedMean:
    low, width = scale[0], scale[1] - scale[0]
    both = [((h - low) / width, (j - low) / width) for _, j, h in cases if j is not None and h is not None]
    bare = (name, len(cases), len(both), fmean(case[0] for case in cases))
    if len(both) < 2:
        return CorrectedMean(*bare, verdict="inconclusive" if is_difference else None)
    others = [(mean - low) / width for mean, _, human in cases if human is None]
    found = corrected_mean([human for human, _ in both], [judge for _, judge in both], others)
    floor = -1 if is_difference else 0
    value, least, most = (low + width * min(max(each, floor), 1) for each in (found.value, found.low, found.high))
    if not is_difference:
        return CorrectedMean(*bare, value, least, most)
    decided = verdict(found.value, found.p_value, found) if len(both) >= MIN_LABELS else "inconclusive"
    return CorrectedMean(*bare, value, least, most, found.p_value, decided)
