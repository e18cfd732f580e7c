"""A comparison laid out: the sentence, the table, the cases that got worse, then the slices."""

from dataclasses import dataclass

from ...core.display import count, plural, shorten
from ...core.jsontext import to_text
from ..figures import change_text, level_text, p_text, score_text
from ..report import Fields, Grid, Paragraph, Report, Tone
from ..trial import Trial
from .changes import CaseChange
from .comparison import Comparison
from .metric import Metric, Slice
from .words import caveats, headline

TRACE_PREFIX = 12
_TONES: dict[str, Tone] = {"better": "good", "worse": "bad"}


@dataclass(frozen=True)
class ReportSize:
    """How much a report has room for."""

    cases: int  # of each kind
    slices: int
    width: int  # of a case's texts
    is_page: bool = False  # which also shows the flaky and the improved cases, and keeps their lines


SCREEN, PAGE = ReportSize(10, 20, 140), ReportSize(200, 200, 4000, is_page=True)


def comparison_report(comparison: Comparison, room: ReportSize = SCREEN) -> Report:
    report: Report = [Paragraph(headline(comparison), _TONES.get(comparison.verdict, "heading"))]
    tries = comparison.tries if room.is_page else comparison.tries[-2:]
    report.append(_grid(comparison, [comparison.metrics[0], *tries, *comparison.metrics[1:]]))
    legend = ["pass@k: at least one of k tries passes. pass^k: all of them do."] if tries else []
    if notes := legend + caveats(comparison):
        report.append(Paragraph("\n".join(notes), "note"))
    if comparison.cases:
        report += _cases(comparison, room) + _slices(comparison, room)
    return report


def metric_grid(comparison: Comparison) -> Grid:
    return _grid(comparison, comparison.metrics)


def _grid(comparison: Comparison, metrics: list[Metric]) -> Grid:
    headers = ["metric", "baseline", "candidate", "change", "95% interval", "p", "verdict"]
    return Grid(headers, [_metric_row(comparison, metric) for metric in metrics], headers[1:-1])


def change_cells(metric: Metric, change: Metric | Slice) -> list[str]:
    unit = " pts" if metric.pass_fail and change.difference is not None else ""
    interval = f"{change_text(metric, change.low)} to {change_text(metric, change.high)}"
    return [change_text(metric, change.difference) + unit, "-" if change.low is None else interval]


def _metric_row(comparison: Comparison, metric: Metric) -> list[str]:
    notes = sorted({*comparison.baseline.cost.notes, *comparison.candidate.cost.notes} - {"unpriced"})
    name = {"score": metric.name, "cost": ", ".join(["cost a task", *notes]), "latency": "typical latency"}[metric.kind]
    old_notes, new_notes = (
        [note for note in run.cost.notes if note == "unpriced"] for run in (comparison.baseline, comparison.candidate)
    )
    return [
        name,
        level_text(metric, metric.baseline, old_notes),
        level_text(metric, metric.candidate, new_notes),
        *change_cells(metric, metric),
        p_text(metric.adjusted_p_value),
        metric.verdict + (", fragile" if metric.fragile else ""),
    ]


def _slices(comparison: Comparison, room: ReportSize) -> Report:
    metric, every = comparison.metrics[0], comparison.slices
    if not any(each.difference for each in every):
        return []
    worst = sorted(every, key=lambda each: each.difference)[: room.slices]
    headers = ["slice", "cases", "baseline", "candidate", "change", "95% interval"]
    rows = [
        [
            shorten(f"{each.key} = {each.value}", 60),
            count(len(each.cases)),
            *(level_text(metric, level) for level in (each.baseline, each.candidate)),
            *change_cells(metric, each),
        ]
        for each in every
        if each in worst
    ]
    some = f" These are the {len(rows)} worst of {len(every):,}." if len(rows) < len(every) else ""
    warning = f"Exploratory: among many slices some stand out by chance, so confirm one on fresh cases.{some}"
    return [
        Paragraph(f"{metric.name} by slice", "heading"),
        Grid(headers, rows, headers[1:]),
        Paragraph(warning, "note"),
    ]


def _cases(comparison: Comparison, room: ReportSize) -> Report:
    def listed(changes: list[CaseChange], key: str) -> Report:
        shown: Report = [case_fields(change, comparison.metrics[0], room) for change in changes[: room.cases]]
        more = Paragraph(f"And {len(changes) - room.cases:,} more, which --json lists under `{key}`.", "note")
        return [*shown, more] if len(changes) > room.cases else shown

    worse = [change for change in comparison.changes if change.difference < 0]
    better, flaky = comparison.changes[len(worse) :][::-1], comparison.flaky_changes
    same = comparison.cases - len(comparison.changes) - len(flaky)
    unsteady = f", {len(flaky):,} {'is' if len(flaky) == 1 else 'are'} flaky" if flaky else ""
    tally = (
        f"{plural(len(worse), 'case')} got worse, {len(better):,} got better{unsteady} and {same:,} stayed the same."
    )
    report: Report = [Paragraph(tally, "heading"), *listed(worse, "regressed")]
    about_flaky = "Flaky, with repeats that disagree as much as the versions do"
    if flaky and room.is_page:
        report += [Paragraph(about_flaky, "heading"), *listed(flaky, "flaky")]
    elif flaky:
        report.append(Paragraph(f"{about_flaky}: {shorten(', '.join(comparison.flaky), room.width)}", "note"))
    if better and room.is_page:
        report += [Paragraph("Got better", "heading"), *listed(better, "improved")]
    return report


def case_score_text(value: float, metric: Metric) -> str:
    once = metric.method == "mcnemar"
    return ("pass" if value else "fail") if once else score_text(value, metric.pass_fail)


def case_fields(change: CaseChange, metric: Metric, room: ReportSize = SCREEN) -> Fields:
    def fitted(text: str) -> str:
        return text[: room.width] + "…" * (len(text) > room.width) if room.is_page else shorten(text, room.width)

    before, after = (case_score_text(value, metric) for value in (change.baseline, change.candidate))
    old, new = change.baseline_trial, change.candidate_trial
    traces = " → ".join((trial.trace_id or "none")[:TRACE_PREFIX] for trial in (old, new))
    details = {
        "input": old.input if new.input is None else new.input,
        "expected": old.expected if new.expected is None else new.expected,
        "baseline": _answer(old),
        "candidate": _answer(new),
        "reason": new.reasons.get(metric.name),
        "traces": traces if old.trace_id or new.trace_id else None,
    }
    title = f"{shorten(change.case, SCREEN.width)}: {before} → {after}" + (", flaky" if change.flaky else "")
    return Fields(title, fields={key: fitted(to_text(value)) for key, value in details.items() if value is not None})


def _answer(trial: Trial) -> object:
    return f"({trial.outcome}) {trial.error}" if trial.error and trial.outcome != "completed" else trial.output
