"""A calibration in words and tables."""

from ...core.display import plural, shorten
from ...harness.prompts.rubric import PASS_FAIL
from ..figures import p_text
from ..report import Grid, Paragraph, Report
from ..statistics.judges import Kappa
from .calibration import MIN_LABELS, Agreement, Calibration, CorrectedMean
from .preference import SHOWN_CASES, TONES

_ORDERS = {"original": "baseline first", "swapped": "candidate first", "between": "one order with the other"}


def calibration_report(found: Calibration) -> Report:
    report: Report = _agreement_blocks(found, found.agreement) if found.agreement else [_no_labels(found)]
    if found.by_order:
        rows = [[_ORDERS[name], *_agreement_cells(each)] for name, each in found.by_order.items()]
        report.append(Grid(["order", "agreed", "kappa (95% interval)"], rows, ["agreed"]))
    if found.position_bias:
        report.append(found.position_bias.paragraph())
    report += [_length(found), *_corrected_blocks(found)]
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
        report.append(Grid(["widest disagreements", "people", "judge", "the judge's reason"], rows))
    return [*report, *(Paragraph(note, "note") for note in found.notes)]


def _no_labels(found: Calibration) -> Paragraph:
    return Paragraph(f"{found.name}: nothing is labelled yet, so the judge cannot be checked.", "heading")


def _agreement_blocks(found: Calibration, agreement: Agreement) -> Report:
    counted = f"{agreement.agreed:,} of {plural(agreement.items, 'pair' if found.pairwise else 'answer')}"
    figures = [f"Kappa is {_kappa(agreement.kappa)}: 0 is chance and 1 is full agreement."]
    if agreement.weighted_kappa:
        figures.append(f"With near misses counted as near, it is {_kappa(agreement.weighted_kappa)}.")
    if agreement.sensitivity is not None:
        figures.append(f"The judge passes {agreement.sensitivity:.0%} of what people pass (sensitivity).")
    if agreement.specificity is not None:
        figures.append(f"It fails {agreement.specificity:.0%} of what they fail (specificity).")
    headers = [f"judge: {name}" for name in agreement.labels]
    rows = [[name, *map(str, row)] for name, row in zip(agreement.labels, agreement.table, strict=True)]
    return [
        Paragraph(f"{found.name}: the judge agrees with people on {counted} ({agreement.share:.0%}).", "heading"),
        Paragraph(" ".join(figures)),
        Grid(["people", *headers], rows, headers),
    ]


def _agreement_cells(agreement: Agreement) -> list[str]:
    return [f"{agreement.agreed:,} of {agreement.items:,}", _kappa(agreement.kappa)]


def _kappa(kappa: Kappa | None) -> str:
    return f"{kappa.value:z.2f} ({kappa.low:z.2f} to {kappa.high:z.2f})" if kappa else "unknown, with one label in use"


def _length(found: Calibration) -> Paragraph:
    if bias := found.length_bias:
        favoured = "longer" if bias.per_doubling > 0 else "shorter"
        finding = f"Length bias: the judge favours {favoured} answers" if bias.biased else "No length bias found"
        value, low, high = (_figure(found, each, signed=True) for each in (bias.per_doubling, bias.low, bias.high))
        return Paragraph(
            f"{finding} (p {p_text(bias.p_value)}). Where people's label is the same, twice the length changes "
            f"the judge's score by {value} ({low} to {high})."
        )
    text = f"Length bias is not known: it takes {MIN_LABELS} labelled answers, of varied labels and lengths."
    if found.length_correlation is not None:
        text += f" Score and length correlate at {found.length_correlation:z.2f}, which may be deserved."
    return Paragraph(text)


def _corrected_blocks(found: Calibration) -> Report:
    def row(each: CorrectedMean) -> list[str]:
        values = (each.judge_only, each.value, each.low, each.high)
        judge, value, low, high = (_figure(found, value, signed=each is found.difference) for value in values)
        interval = "-" if each.value is None else f"{low} to {high}"
        return [each.name, f"{each.cases:,}", f"{each.labelled:,}", judge, value, interval]

    headers = ["", "cases", "labelled", "judge alone", "corrected", "95% interval"]
    report: Report = [Grid(headers, [row(each) for each in (*found.estimates, found.difference) if each], headers[1:])]
    if (difference := found.difference) is None:
        return report
    if difference.labelled < MIN_LABELS:
        text = f"Inconclusive: a verdict takes {MIN_LABELS} labelled cases, and there are {difference.labelled}."
    elif difference.verdict == "inconclusive":
        text = f"Inconclusive once corrected (p {p_text(difference.p_value)}). More labels would narrow the interval."
    else:
        candidate = found.estimates[-1].name if found.estimates else "the candidate"
        text = f"Once corrected, {candidate} is {difference.verdict} (p {p_text(difference.p_value)})."
    return [*report, Paragraph(text, TONES.get(difference.verdict, "heading"))]


def _figure(found: Calibration, value: float | None, signed: bool) -> str:
    kind = ".1%" if found.pairwise or found.scale == PASS_FAIL else ".2f"
    return "-" if value is None else format(value, ("+z" if signed else "z") + kind)
