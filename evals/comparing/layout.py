"""A comparison laid out: the sentence, the table, then the cases that got worse."""

from ...core.display import plural, shorten
from ...core.jsontext import to_text
from ..figures import change_text, level_text, p_text, score_text
from ..report import Grid, Paragraph, Report, Tone
from ..trial import Trial
from .comparison import CaseChange, Comparison
from .metric import Metric
from .words import caveats, headline

CASES_SHOWN = 10
TEXT_WIDTH = 140
TRACE_PREFIX = 12
_TONES: dict[str, Tone] = {"better": "good", "worse": "bad"}


def comparison_report(comparison: Comparison) -> Report:
    report: Report = [Paragraph(headline(comparison), _TONES.get(comparison.verdict, "heading"))]
    report.append(metric_grid(comparison))
    if notes := caveats(comparison):
        report.append(Paragraph("\n".join(notes), "note"))
    if comparison.cases:
        report += _regressions(comparison)
    return report


def metric_grid(comparison: Comparison) -> Grid:
    headers = ["metric", "baseline", "candidate", "change", "95% interval", "p", "verdict"]
    return Grid(headers, [_metric_row(comparison, metric) for metric in comparison.metrics], headers[1:-1])


def _metric_row(comparison: Comparison, metric: Metric) -> list[str]:
    unit = " pts" if metric.pass_fail and metric.difference is not None else ""
    interval = f"{change_text(metric, metric.low)} to {change_text(metric, metric.high)}"
    notes = sorted({*comparison.baseline.cost.notes, *comparison.candidate.cost.notes} - {"unpriced"})
    name = {"score": metric.name, "cost": ", ".join(["cost a task", *notes]), "latency": "typical latency"}[metric.kind]
    old_notes, new_notes = (
        [note for note in run.cost.notes if note == "unpriced"] for run in (comparison.baseline, comparison.candidate)
    )
    return [
        name,
        level_text(metric, metric.baseline, old_notes),
        level_text(metric, metric.candidate, new_notes),
        change_text(metric, metric.difference) + unit,
        "-" if metric.low is None else interval,
        p_text(metric.adjusted_p_value),
        metric.verdict + (", fragile" if metric.fragile else ""),
    ]


def _regressions(comparison: Comparison) -> Report:
    worse, better = len(comparison.regressed), len(comparison.improved)
    same = comparison.cases - worse - better
    tally = f"{plural(worse, 'case')} got worse, {better:,} got better and {same:,} stayed the same."
    report: Report = [Paragraph(tally, "heading")]
    report += [_case(change, comparison.metrics[0]) for change in comparison.changes[: min(worse, CASES_SHOWN)]]
    if worse > CASES_SHOWN:
        report.append(Paragraph(f"And {worse - CASES_SHOWN:,} more, which --json lists under `regressed`.", "note"))
    return report


def case_score_text(value: float, metric: Metric) -> str:
    once = metric.method == "mcnemar"
    return ("pass" if value else "fail") if once else score_text(value, metric.pass_fail)


def _case(change: CaseChange, metric: Metric) -> Paragraph:
    before, after = (case_score_text(value, metric) for value in (change.baseline, change.candidate))
    old, new = change.baseline_trial, change.candidate_trial
    traces = " → ".join((trial.trace_id or "none")[:TRACE_PREFIX] for trial in (old, new))
    details = {
        "input": old.input if new.input is None else new.input,
        "expected": old.expected if new.expected is None else new.expected,
        "baseline": _answer(old),
        "candidate": _answer(new),
        "traces": traces if old.trace_id or new.trace_id else None,
    }
    lines = [f"{shorten(change.case, TEXT_WIDTH)}: {before} → {after}"]
    lines += [f"  {key:<10} {shorten(to_text(v), TEXT_WIDTH)}" for key, v in details.items() if v is not None]
    return Paragraph("\n".join(lines))


def _answer(trial: Trial) -> object:
    return f"({trial.outcome}) {trial.error}" if trial.error and trial.outcome != "completed" else trial.output
