"""The report of a comparison: a headline, a table of metrics, caveats, the cases that got worse, and the slices.

The terminal, report files and the dashboard all use this wording.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from ...core.display import count, plural, shorten
from ...core.jsontext import to_text
from ..reports.blocks import Fields, Grid, Paragraph, Report, Tone
from ..reports.figures import cost_suffix, cost_text, p_text, score_text
from ..runs.notes import reuse_notes, stopping_notes
from ..runs.trial import Trial
from .fairness import explain_scoring_mismatch, score_command, scorer_ref
from .results import (
    COST_EXACT_FROM,
    EXACT_METHODS,
    MIN_CASES,
    CaseChange,
    ComparisonResult,
    Metric,
    Slice,
    change_text,
    level_text,
    size_text,
    stalled_shares,
)

NOTED_STALL = 0.05  # the share of a run's latency


def headline(comparison: ComparisonResult) -> str:
    """Return one sentence with the verdict, the size of the change, its confidence interval and the change in cost."""
    metric, old, new = comparison.metrics[0], comparison.baseline.name, comparison.candidate.name
    if not metric.cases:
        return f"{new} cannot be compared with {old}: no case has a {metric.name} score in both."
    if metric.verdict == "equivalent" and comparison.margin:
        claim = f"{new} is as good as {old}, to within {size_text(metric, comparison.margin)}"
    elif metric.verdict == "inconclusive":
        claim = f"There is no clear difference between {new} and {old}"
    else:
        claim = f"{new} is {metric.verdict} than {old}"
    if metric.fragile:
        claim += ", though the missing results could change that"
    return f"{claim}: {_score_clause(metric)}{_cost_clause(comparison)}."


def caveats(comparison: ComparisonResult) -> list[str]:
    """Return notes on what was left out, what weakens the result, and how many cases a clear answer needs."""
    primary, runs = comparison.metrics[0], (comparison.baseline, comparison.candidate)
    notes = [
        *stopping_notes(comparison.sampling, len(comparison.skipped), len(runs[0].cases | runs[1].cases)),
        *(note for run in runs for note in reuse_notes(run.info, run.counted_trials)),
        *_code_notes(comparison),
        *_scorer_notes(comparison),
        *_left_out_notes(comparison),
        *_failure_notes(comparison),
        *_sample_size_notes(comparison),
    ]
    costs = {run.name: cost for run in (comparison.baseline, comparison.candidate) if (cost := run.user_cost)}
    if spent := [f"{cost_text(cost.total_usd, cost.notes)} in {name}" for name, cost in costs.items()]:
        notes.append(f"Simulated user's cost, counted apart: {' and '.join(spent)}.")
    if comparison.candidate.info.stopped_against == comparison.baseline.name:
        notes.append(f"{comparison.candidate.name} was stopped early by --stop-on-harm, so the loss may be overstated.")
    if max(stalled_shares(*runs)) >= NOTED_STALL:
        notes.append(
            "The machine was busy and kept one process waiting longer, so the interval for latency is widened."
        )
    for metric in comparison.metrics:
        if metric.cases and (metric.missing_baseline or metric.missing_candidate):
            notes.append(
                f"Missing {metric.name} results: {metric.missing_baseline:,} in {comparison.baseline.name} and "
                f"{metric.missing_candidate:,} in {comparison.candidate.name}; {plural(metric.cases, 'case')} compared."
                + (" The verdict is fragile: it depends on the missing results." if metric.fragile else "")
            )
        if metric.method == "ratio_of_totals" and 1 < metric.cases < COST_EXACT_FROM:
            notes.append(f"The interval for cost is approximate below {COST_EXACT_FROM} cases.")
    if comparison.margin and not primary.limits:
        notes.append(
            f"{primary.name} has no declared range, so the test of the margin "
            "cannot allow for rare, large drops that these cases missed."
        )
    if any(metric.p_value != metric.adjusted_p_value for metric in comparison.metrics):
        notes.append("P-values are adjusted for multiple comparisons (Holm's method). Intervals are not.")
    return notes


def _score_clause(metric: Metric) -> str:
    before, after = level_text(metric, metric.baseline), level_text(metric, metric.candidate)
    cases = plural(metric.cases, "case")
    if not metric.difference:
        moved = f"on {cases}, {metric.name} stayed at {after}"
    else:
        moved = f"on {cases}, {metric.name} {'rose' if metric.difference > 0 else 'fell'} from {before} to {after}"
    if _too_few(metric):
        return f"{moved} (too few cases for a verdict)"
    uniform = "by the same amount in every case" if metric.difference else "no case changed"
    if metric.low is None or metric.high is None:
        return f"{moved} ({uniform})"
    unit = " points" if metric.pass_fail else ""
    low, high = change_text(metric, metric.low), change_text(metric, metric.high)
    if low == high:
        return f"{moved} ({uniform})"
    return f"{moved} (95% confidence interval for the change: {low} to {high}{unit})"


def _cost_clause(comparison: ComparisonResult) -> str:
    cost = next((metric for metric in comparison.metrics if metric.kind == "cost"), None)
    if cost is None:
        return ""
    runs = comparison.baseline, comparison.candidate
    if cost.difference is None:
        unknown = [f"{run.name} is unpriced" for run in runs if "unpriced" in run.cost.notes] or [
            "it was not recorded for both"
        ]
        return f", and the change in cost is unknown because {' and '.join(unknown)}"
    suffix = cost_suffix(sorted({note for run in runs for note in run.cost.notes}))
    change = change_text(cost, cost.difference)
    if not change.strip("+-$0.%"):
        return f", and cost{suffix} is the same"
    amount = change[1:] + (" per task" if cost.scale == "difference" else "")
    moved = f"{'down' if change.startswith('-') else 'up'} {amount}"
    return f", and cost{suffix} is {moved}" + (", which may be chance" if cost.verdict == "inconclusive" else "")


def left_out_causes(comparison: ComparisonResult) -> list[tuple[str, list[str]]]:
    """Return `(reason, case ids)` for each possible reason why cases were left out of the comparison.

    The reason is worded to follow "3 cases", as in "whose content differs between the runs".
    """
    left, old, new = comparison.left_out, comparison.baseline.name, comparison.candidate.name
    return [
        ("whose content differs between the runs", left.changed),
        (f"that only {old} has", left.only_baseline),
        (f"that only {new} has", left.only_candidate),
        (f"with no score in {old}", left.unscored_baseline),
        (f"with no score in {new}", left.unscored_candidate),
    ]


def _code_notes(comparison: ComparisonResult) -> list[str]:
    old, new = comparison.baseline.info.code, comparison.candidate.info.code
    if not (old and new):
        return []
    notes = []
    if old.label and new.label and (old.digest != new.digest or old.revision or new.revision):
        notes.append(
            f"Commits: {old.label} for {comparison.baseline.name}, and {new.label} for {comparison.candidate.name}."
        )
    elif old.digest and new.digest and old.digest != new.digest:
        notes.append("The code was changed between the two runs.")
    if changes := old.package_changes(new):
        notes.append(f"Packages that differ: {shorten(', '.join(changes), 300)}.")
    return notes


def _scorer_notes(comparison: ComparisonResult) -> list[str]:
    runs = comparison.baseline, comparison.candidate
    notes = [f"Left out {name}. {explain_scoring_mismatch(name, *runs)}" for name in comparison.scored_differently]
    for name in (metric.name for metric in comparison.metrics if metric.kind == "score"):
        for run, other in (runs, runs[::-1]):
            if name not in run.info.scoring and name in other.info.scoring and other.info.scoring[name].code:
                notes.append(
                    f"{run.name} does not record which scorer code produced {name}. If that code has changed since, "
                    f"run `{score_command(run, scorer_ref(other.info, name))}`."
                )
    return notes


def _left_out_notes(comparison: ComparisonResult) -> list[str]:
    notes = [
        f"Left out {plural(len(cases), 'case')} {cause}: {shorten(', '.join(cases), 80)}"
        for cause, cases in left_out_causes(comparison)
        if cases
    ]
    old_scores, new_scores = comparison.baseline.info.scores, comparison.candidate.info.scores
    if unshared := sorted(set(old_scores) ^ set(new_scores)):
        notes.append(f"Left out {plural(len(unshared), 'score')} that only one run has: {', '.join(unshared)}")
    return notes


def _failure_notes(comparison: ComparisonResult) -> list[str]:
    notes = []
    for run in (comparison.baseline, comparison.candidate):
        if errors := Counter(trial.error or "no cause recorded" for trial in run.trials if trial.outcome == "failed"):
            cause = shorten(errors.most_common(1)[0][0], 120)
            failed = f"{errors.total():,} of {len(run.counted_trials):,} trials"
            notes.append(f"{failed} of {run.name} failed. Most common error: {cause}")
    return notes


def _sample_size_notes(comparison: ComparisonResult) -> list[str]:
    metric, plan = comparison.metrics[0], comparison.plan
    notes = [f"A verdict on {metric.name} needs at least {MIN_CASES} cases."] if _too_few(metric) else []
    if plan is None:
        return notes
    effect = size_text(metric, plan.effect)
    if plan.cases > metric.cases:
        aim = (
            f"showing that an equally good version is no more than {effect} worse"
            if comparison.margin
            else f"detecting a change of {effect}"
        )
        advice = f"For a clear answer, run about {plan.cases:,} new cases. That gives an 80% chance of {aim}."
        if plan.detectable:
            advice += (
                f" The current {metric.cases:,} could miss a change smaller than {size_text(metric, plan.detectable)}."
            )
    elif comparison.margin:
        advice = f"This many cases are usually enough for a margin of {effect}, so the versions may differ slightly."
    else:
        advice = (
            f"This many cases would probably have detected a change of {effect}. "
            f"To test whether the versions are equivalent, add --margin {plan.effect:.2g}."
        )
    return [*notes, advice]


def _too_few(metric: Metric) -> bool:
    return metric.method not in EXACT_METHODS and 0 < metric.cases < MIN_CASES


TRACE_PREFIX = 12
TRIES_LEGEND = "pass@k: at least one of k trials passes. pass^k: all k trials pass."
_TONES: dict[str, Tone] = {"better": "good", "worse": "bad"}


@dataclass(frozen=True)
class ReportSize:
    """How much detail a report shows."""

    cases: int  # of each kind: worse, better and flaky
    slices: int
    width: int  # characters of each of a case's texts
    is_page: bool = False  # a page also lists the flaky and the improved cases, and keeps line breaks


SCREEN, PAGE = ReportSize(10, 20, 140), ReportSize(200, 200, 4000, is_page=True)


def comparison_report(comparison: ComparisonResult, tries: list[Metric], size: ReportSize = SCREEN) -> Report:
    """Build the report. `tries` holds the pass@k and pass^k metrics; a terminal shows only those of the largest k."""
    report: Report = [Paragraph(headline(comparison), _TONES.get(comparison.verdict, "heading"))]
    tries = tries if size.is_page else tries[-2:]
    report.append(metric_grid(comparison, tries))
    if notes := [TRIES_LEGEND] * bool(tries) + caveats(comparison):
        report.append(Paragraph("\n".join(notes), "note"))
    if comparison.cases:
        report += _cases(comparison, size) + _slices(comparison, size)
    return report


def table_metrics(comparison: ComparisonResult, tries: Sequence[Metric]) -> list[Metric]:
    """Return the metrics in the order in which the report's table lists them.

    The primary score comes first, then `tries` (the pass@k and pass^k metrics), and then the other metrics.
    """
    return [comparison.metrics[0], *tries, *comparison.metrics[1:]]


def metric_grid(comparison: ComparisonResult, tries: Sequence[Metric] = ()) -> Grid:
    """Return the report's table of metrics, with one row for each metric that `table_metrics` returns."""
    metrics = table_metrics(comparison, tries)
    headers = ["metric", "baseline", "candidate", "change", "95% interval", "p", "verdict"]
    return Grid(headers, [_metric_row(comparison, metric) for metric in metrics], headers[1:-1])


def change_cells(metric: Metric, change: Metric | Slice) -> list[str]:
    """Return the texts of the "change" and "95% interval" columns for one row of a table.

    The numbers come from `change`, which is a metric or a slice. `metric` determines their format.
    """
    unit = " pts" if metric.pass_fail and change.difference is not None else ""
    interval = f"{change_text(metric, change.low)} to {change_text(metric, change.high)}"
    return [change_text(metric, change.difference) + unit, "-" if change.low is None else interval]


def _metric_row(comparison: ComparisonResult, metric: Metric) -> list[str]:
    notes = sorted({*comparison.baseline.cost.notes, *comparison.candidate.cost.notes} - {"unpriced"})
    name = {"score": metric.name, "cost": ", ".join(["cost per task", *notes]), "latency": "typical latency"}[
        metric.kind
    ]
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


def _slices(comparison: ComparisonResult, size: ReportSize) -> Report:
    metric, every = comparison.metrics[0], comparison.slices
    if not any(each.difference for each in every):
        return []
    worst = sorted(every, key=lambda each: each.difference)[: size.slices]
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
    warning = f"Slices are exploratory: some stand out by chance, so confirm a finding on new cases.{some}"
    return [
        Paragraph(f"{metric.name} by slice", "heading"),
        Grid(headers, rows, headers[1:]),
        Paragraph(warning, "note"),
    ]


def _cases(comparison: ComparisonResult, size: ReportSize) -> Report:
    def listed(changes: list[CaseChange], key: str) -> Report:
        shown: Report = [case_fields(change, comparison.metrics[0], size) for change in changes[: size.cases]]
        more = Paragraph(f"And {len(changes) - size.cases:,} more, which --json lists under `{key}`.", "note")
        return [*shown, more] if len(changes) > size.cases else shown

    worse = [change for change in comparison.changes if change.difference < 0]
    better, flaky = comparison.changes[len(worse) :][::-1], comparison.flaky_changes
    same = comparison.cases - len(comparison.changes) - len(flaky)
    flaky_clause = f", {len(flaky):,} {'is' if len(flaky) == 1 else 'are'} flaky" if flaky else ""
    changed = f"{plural(len(worse), 'case')} got worse, {len(better):,} got better{flaky_clause}"
    report: Report = [Paragraph(f"{changed} and {same:,} stayed the same.", "heading"), *listed(worse, "regressed")]
    about_flaky = "Flaky cases, whose repeats differ as much as the versions do"
    if flaky and size.is_page:
        report += [Paragraph(about_flaky, "heading"), *listed(flaky, "flaky")]
    elif flaky:
        report.append(Paragraph(f"{about_flaky}: {shorten(', '.join(comparison.flaky), size.width)}", "note"))
    if better and size.is_page:
        report += [Paragraph("Got better", "heading"), *listed(better, "improved")]
    return report


def case_score_text(value: float, metric: Metric) -> str:
    """Format `value`, one case's score in one run.

    The result of a single pass/fail trial is shown as "pass" or "fail". Any other value is shown as a number or a
    percentage.
    """
    once = metric.method in EXACT_METHODS and metric.pass_fail and value in (0, 1)
    return ("pass" if value else "fail") if once else score_text(value, metric.pass_fail)


def case_fields(change: CaseChange, metric: Metric, size: ReportSize = SCREEN) -> Fields:
    """Return the block of a report that shows one case whose score changed.

    It has the case's input and expected value, the baseline's and the candidate's answers, the scorer's reason and the
    trace ids.
    """

    def truncate(text: str) -> str:
        return text[: size.width] + "…" * (len(text) > size.width) if size.is_page else shorten(text, size.width)

    before, after = (case_score_text(value, metric) for value in (change.baseline, change.candidate))
    old, new = change.baseline_trial, change.candidate_trial
    traces = " → ".join((trial.trace_id or "none")[:TRACE_PREFIX] for trial in (old, new))
    details = {
        "input": old.input if new.input is None else new.input,
        "expected": old.expected if new.expected is None else new.expected,
        "baseline": _answer(old),
        "candidate": _answer(new),
        "reason": new.reasons.get(metric.name),
        "baseline's reason": old.reasons.get(metric.name) if change.difference > 0 else None,
        "traces": traces if old.trace_id or new.trace_id else None,
    }
    title = f"{shorten(change.case, SCREEN.width)}: {before} → {after}" + (", flaky" if change.flaky else "")
    return Fields(title, fields={key: truncate(to_text(value)) for key, value in details.items() if value is not None})


def _answer(trial: Trial) -> object:
    return f"({trial.outcome}) {trial.error}" if trial.error and trial.outcome != "completed" else trial.output
