"""Calibrating a judge against human labels: its agreement with them, its biases, and its bias-corrected scores."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import StatisticsError, correlation, fmean
from typing import Any

from ...core.display import plural, shorten
from ...versions.rubrics import PASS_FAIL
from ..reports.blocks import Grid, Paragraph, Report
from ..reports.figures import p_text
from ..reports.reported import Reported
from ..scorers.llm_judge import gain_of
from ..statistics.agreement import Kappa, corrected_mean, kappa, length_slope
from ..statistics.early_stopping import Sampling, estimate_for, t_sequence
from ..statistics.estimates import ALPHA, Estimate, Verdict, verdict
from ..tables import Source
from .labels import grade_names
from .pairwise import SHOWN_CASES, TONES, PositionBias, position_bias
from .ratings import Ratings, sample_ratings, table_ratings
from .samples import PAIRS, JudgeRating

MIN_LABELS = 30  # human labels needed to give a verdict, or to test for length bias
PAIR_LABELS = ["baseline", "tie", "candidate"]
_ORDERS = {"original": "baseline first", "swapped": "candidate first", "between": "one order against the other"}
_CaseScores = tuple[float, float | None, float | None]  # (the judge's mean, its score of the labelled trial, the label)


@dataclass(frozen=True)
class Agreement:
    """How often a judge's verdicts match human labels."""

    items: int
    agreed: int
    share: float
    kappa: Kappa | None
    weighted_kappa: Kappa | None  # for more than two grades
    labels: list[str]
    table: list[list[int]]  # the confusion matrix: human labels in rows, the judge's in columns
    sensitivity: float | None  # the share of human passes that the judge passes too
    specificity: float | None


@dataclass(frozen=True)
class LengthBias:
    """An estimate of how much a judge favours longer or shorter answers.

    `per_doubling` is the change in the judge's score when an answer is twice as long but has the same human label.
    `low` and `high` are its 95% confidence interval.
    """

    per_doubling: float
    low: float
    high: float
    p_value: float
    biased: bool


@dataclass(frozen=True)
class CorrectedMean:
    """A judge's mean grade, or the difference between two versions' mean grades, corrected for the judge's bias.

    The bias is measured on the cases that also have a human label, by a method called prediction-powered inference.
    `judge_only` is the uncorrected figure over all judged cases. `value` is the corrected figure, or None if fewer than
    two cases have labels.
    """

    name: str
    cases: int
    labelled: int
    judge_only: float
    value: float | None = None
    low: float | None = None
    high: float | None = None
    p_value: float | None = None  # this and the verdict are set only for a difference
    verdict: Verdict | None = None


@dataclass(frozen=True)
class LabelledAnswer:
    """One labelled item, with both the human label and the judge's verdict."""

    version: str
    case: str
    human: str
    judge: str
    reason: str | None
    trace_ids: list[str]


@dataclass(frozen=True, repr=False)
class Calibration(Reported):
    """The result of checking a judge against human labels. Printing it shows the report."""

    name: str
    scale: tuple[int, int]
    pairwise: bool
    agreement: Agreement | None  # None with no labels
    by_order: dict[str, Agreement]  # for pairs: "original" and "swapped" against people, and "between" orders
    position_bias: PositionBias | None
    length_bias: LengthBias | None
    length_correlation: float | None  # with the judge's score; not proof of bias, as longer may be better
    estimates: list[CorrectedMean]  # each version's mean grade
    difference: CorrectedMean | None  # candidate minus baseline; for pairs, share won minus share lost
    labelled: list[LabelledAnswer]  # largest disagreement first
    notes: list[str]

    @property
    def disagreements(self) -> list[LabelledAnswer]:
        return [each for each in self.labelled if each.human != each.judge]

    def to_dict(self) -> dict[str, Any]:
        figures = {name: value for name, value in vars(self).items() if name != "labelled"}
        return figures | {"disagreements": self.disagreements}

    def report(self) -> Report:

        return calibration_report(self)


def calibrate(sample: str, score: str | None = None) -> Calibration:
    """Measure how well a judge agrees with the human labels collected so far in the stored sample named `sample`.

    `score` names the judge's score to check. It defaults to the score that the sample was drawn for.
    """
    return _calibration(sample_ratings(sample, score))


def calibrate_table(source: Source, mapping: Mapping[str, str] | None = None) -> Calibration:
    """Calibrate any judge from a table of its verdicts, with human labels on some or all rows."""
    return _calibration(table_ratings(source, mapping or {}))


def _calibration(ratings: Ratings) -> Calibration:
    low, names = ratings.scale[0], PAIR_LABELS if ratings.pairwise else grade_names(ratings.scale)
    located = [
        (version, case, rating)
        for version, cases in ratings.versions.items()
        for case, trials in cases.items()
        for rating in trials
        if not rating.by_rule
    ]
    judged = [rating for _, _, rating in located]
    labelled = [rating for rating in judged if rating.human is not None]
    listed = [
        LabelledAnswer(version, case, names[int(r.human) - low], names[int(r.judge) - low], r.reason, r.trace_ids)
        for version, case, r in located
        if r.human is not None
    ]
    estimates, difference = _corrections(ratings)
    every = (rating for cases in ratings.versions.values() for trials in cases.values() for rating in trials)
    by_rule = sum(rating.by_rule and rating.human is not None for rating in every)
    rule_note = (
        f"{plural(by_rule, 'item')} counted as labelled, because the agent failed or both answers were the same."
    )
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
        notes=ratings.notes + [rule_note] * bool(by_rule),
    )


def _agreement(pairs: Sequence[tuple[float | None, float | None]], low: int, names: list[str]) -> Agreement | None:
    counts, grades = Counter(pairs), range(low, low + len(names))
    table = [[counts[human, judge] for judge in grades] for human in grades]
    if not (items := sum(map(sum, table))):
        return None
    agreed = sum(counts[grade, grade] for grade in grades)
    rates = [row[index] / sum(row) if sum(row) and len(names) == 2 else None for index, row in enumerate(table)]
    used = [index for index, row in enumerate(table) if sum(row) or any(other[index] for other in table)]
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
    except StatisticsError:  # too few values, or all the same
        return None


def _corrections(ratings: Ratings) -> tuple[list[CorrectedMean], CorrectedMean | None]:
    """Correct the judge's results using the human labels, and return `(means, difference)`.

    `means` has each version's corrected mean grade, and is empty if the judge compared pairs of answers. `difference`
    is the candidate's corrected advantage over the baseline, or None if only one version was graded.
    """
    versions = {version: [_case(cases[case]) for case in sorted(cases)] for version, cases in ratings.versions.items()}
    if ratings.pairwise:
        return [], _corrected("wins less losses", versions[PAIRS], (0, 1), ratings.sampling, is_difference=True)
    estimates = [_corrected(version, cases, ratings.scale, ratings.sampling) for version, cases in versions.items()]
    if len(versions) < 2:
        return estimates, None
    gains = [_gain(old, new) for old, new in zip(*versions.values(), strict=True)]
    width = ratings.scale[1] - ratings.scale[0]
    return estimates, _corrected(
        " less ".join(reversed(versions)), gains, (0, width), ratings.sampling, is_difference=True
    )


def _case(trials: list[JudgeRating]) -> _CaseScores:
    judge, human = next(((rating.judge, rating.human) for rating in trials if rating.human is not None), (None, None))
    return fmean(rating.judge for rating in trials), judge, human


def _gain(old: _CaseScores, new: _CaseScores) -> _CaseScores:
    judge, human = (None if a is None or b is None else b - a for a, b in zip(old[1:], new[1:], strict=True))
    return new[0] - old[0], judge, human


def _corrected(
    name: str, cases: list[_CaseScores], scale: tuple[int, int], sampling: Sampling, is_difference: bool = False
) -> CorrectedMean:
    low, width = scale[0], scale[1] - scale[0]
    both = [((h - low) / width, (j - low) / width) for _, j, h in cases if j is not None and h is not None]
    known = (name, len(cases), len(both), fmean(case[0] for case in cases))
    if len(both) < 2:
        return CorrectedMean(*known, verdict="inconclusive" if is_difference else None)
    others = [(mean - low) / width for mean, _, human in cases if human is None]

    def at_level(alpha: float) -> Estimate:
        fixed = corrected_mean([human for human, _ in both], [judge for _, judge in both], others, alpha)
        return t_sequence(fixed, len(both), alpha) if sampling == "stopped" else fixed

    found = estimate_for(sampling, at_level)
    floor = -1 if is_difference else 0
    value, least, most = (low + width * min(max(each, floor), 1) for each in (found.value, found.low, found.high))
    if not is_difference:
        return CorrectedMean(*known, value, least, most)
    decided = verdict(found.value, found.p_value, found) if len(both) >= MIN_LABELS else "inconclusive"
    return CorrectedMean(*known, value, least, most, found.p_value, decided)


def calibration_report(found: Calibration) -> Report:
    report: Report = _agreement_blocks(found, found.agreement) if found.agreement else [_no_labels(found)]
    if found.by_order:
        rows = [[_ORDERS[name], *_agreement_cells(each)] for name, each in found.by_order.items()]
        report.append(Grid(["order", "agreed", "kappa (95% interval)"], rows, ["agreed"]))
    if found.position_bias:
        report.append(found.position_bias.paragraph())
    report += [_length_paragraph(found), *_corrected_blocks(found)]
    if shown := found.disagreements[:SHOWN_CASES]:
        several = len(found.estimates) > 1
        rows = [
            [
                f"{each.case} of {each.version}" if several else each.case,
                each.human,
                each.judge,
                shorten(each.reason or "", 200),
            ]
            for each in shown
        ]
        report.append(Grid(["largest disagreements", "people", "judge", "the judge's reason"], rows))
    return [*report, *(Paragraph(note, "note") for note in found.notes)]


def _no_labels(found: Calibration) -> Paragraph:
    return Paragraph(f"{found.name}: nothing is labelled yet, so the judge cannot be checked.", "heading")


def _agreement_blocks(found: Calibration, agreement: Agreement) -> Report:
    counted = f"{agreement.agreed:,} of {plural(agreement.items, 'pair' if found.pairwise else 'answer')}"
    figures = [f"Cohen's kappa is {_kappa_text(agreement.kappa)}, where 0 is chance and 1 is full agreement."]
    if agreement.weighted_kappa:
        figures.append(
            f"Weighted kappa, which gives partial credit for near misses, is {_kappa_text(agreement.weighted_kappa)}."
        )
    if agreement.sensitivity is not None:
        figures.append(f"The judge passes {agreement.sensitivity:.0%} of the answers that people pass (sensitivity).")
    if agreement.specificity is not None:
        figures.append(f"It fails {agreement.specificity:.0%} of the answers that people fail (specificity).")
    headers = [f"judge: {name}" for name in agreement.labels]
    rows = [[name, *map(str, row)] for name, row in zip(agreement.labels, agreement.table, strict=True)]
    return [
        Paragraph(f"{found.name}: the judge agrees with people on {counted} ({agreement.share:.0%}).", "heading"),
        Paragraph(" ".join(figures)),
        Grid(["people", *headers], rows, headers),
    ]


def _agreement_cells(agreement: Agreement) -> list[str]:
    return [f"{agreement.agreed:,} of {agreement.items:,}", _kappa_text(agreement.kappa)]


def _kappa_text(kappa: Kappa | None) -> str:
    return (
        f"{kappa.value:z.2f} ({kappa.low:z.2f} to {kappa.high:z.2f})"
        if kappa
        else "undefined (only one label was used)"
    )


def _length_paragraph(found: Calibration) -> Paragraph:
    if bias := found.length_bias:
        favoured = "longer" if bias.per_doubling > 0 else "shorter"
        finding = f"Length bias: the judge favours {favoured} answers" if bias.biased else "No length bias found"
        value, low, high = (
            _format_value(found, each, signed=True) for each in (bias.per_doubling, bias.low, bias.high)
        )
        return Paragraph(
            f"{finding} (p {p_text(bias.p_value)}). Between answers with the same human label, doubling the "
            f"length changes the judge's score by {value} ({low} to {high})."
        )
    text = f"Length bias was not tested: that needs {MIN_LABELS} labelled answers that vary in label and length."
    if found.length_correlation is not None:
        text += (
            f" The correlation of score and length is {found.length_correlation:z.2f}, "
            "but longer answers may really be better."
        )
    return Paragraph(text)


def _corrected_blocks(found: Calibration) -> Report:
    def row(each: CorrectedMean) -> list[str]:
        values = (each.judge_only, each.value, each.low, each.high)
        judge, value, low, high = (_format_value(found, value, signed=each is found.difference) for value in values)
        interval = "-" if each.value is None else f"{low} to {high}"
        compared = ["wins", "losses"] if found.pairwise else [version.name for version in reversed(found.estimates)]
        name = " minus ".join(compared) if each is found.difference else each.name
        return [name, f"{each.cases:,}", f"{each.labelled:,}", judge, value, interval]

    headers = ["", "cases", "labelled", "judge alone", "corrected", "95% interval"]
    report: Report = [Grid(headers, [row(each) for each in (*found.estimates, found.difference) if each], headers[1:])]
    if (difference := found.difference) is None:
        return report
    if difference.labelled < MIN_LABELS:
        text = f"Inconclusive: a verdict needs {MIN_LABELS} labelled cases, and there are {difference.labelled}."
    elif difference.verdict == "inconclusive":
        text = f"Inconclusive after correction (p {p_text(difference.p_value)}). More labels would narrow the interval."
    else:
        candidate = found.estimates[-1].name if found.estimates else "the candidate"
        text = f"After correction by the labels, {candidate} is {difference.verdict} (p {p_text(difference.p_value)})."
    return [*report, Paragraph(text, TONES.get(difference.verdict, "heading"))]


def _format_value(found: Calibration, value: float | None, signed: bool) -> str:
    kind = ".1%" if found.pairwise or found.scale == PASS_FAIL else ".2f"
    return "-" if value is None else format(value, ("+z" if signed else "z") + kind)
