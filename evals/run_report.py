"""A run laid out: what it is, its scores, its cost and its errors."""

from collections import Counter

from ..core.display import count, dollars, plural, shorten
from .figures import cost_text, score_text
from .report import Grid, Paragraph, Report
from .run import Run
from .summary import ScoreSummary

ERRORS_SHOWN = 3
HIGHEST_K_SHOWN = 8


def run_report(run: Run) -> Report:
    info = run.info
    origin = {"version": info.version, "target": info.target, "dataset": info.dataset, "imported from": info.source}
    about = ", ".join(f"{label} {value}" for label, value in origin.items() if value)
    title = f"{run.name}: {plural(len(run.cases), 'case')}, {plural(len(run.trials), 'trial')}"
    report: Report = [Paragraph(title + (f" ({about})" if about else ""), "heading")]
    if run.scores:
        headers = ["score", "mean", "95% interval", "missing"]
        report.append(Grid(headers, [_score_row(name, score) for name, score in run.scores.items()], headers[1:]))
    if lines := [*_reliability(run), *_cost(run), *_errors(run), *_unscored(run)]:
        report.append(Paragraph("\n".join(lines)))
    return report


def _score_row(name: str, score: ScoreSummary) -> list[str]:
    mean, low, high = (score_text(value, bool(score.pass_hat_k)) for value in (score.mean, score.low, score.high))
    return [name, mean, "-" if score.low is None else f"{low} to {high}", count(score.missing)]


def _reliability(run: Run) -> list[str]:
    return [
        f"{name}, passing all of k tries: "
        + ", ".join(f"pass^{k} {rate:.3f}" for k, rate in enumerate(score.pass_hat_k[:HIGHEST_K_SHOWN], 1))
        for name, score in run.scores.items()
        if score.pass_hat_k and len(score.pass_hat_k) > 1
    ]


def _cost(run: Run) -> list[str]:
    cost = run.cost
    if cost.total_usd is None:
        return [f"Cost: {cost_text(None, cost.notes)}"] if cost.notes else []
    unknown = f", without {plural(cost.unknown_trials, 'trial')} of unknown cost" if cost.unknown_trials else ""
    return [f"Cost: {cost_text(cost.total_usd, cost.notes)}, or {dollars(cost.per_trial_usd)} a trial{unknown}"]


def _errors(run: Run) -> list[str]:
    errors = Counter(
        (t.outcome, shorten(t.error or "no cause recorded", 120)) for t in run.trials if t.outcome != "completed"
    )
    lines = [
        f"{plural(number, 'trial')} {outcome}: {error}" for (outcome, error), number in errors.most_common(ERRORS_SHOWN)
    ]
    if rest := sum(number for _, number in errors.most_common()[ERRORS_SHOWN:]):
        lines.append(f"{plural(rest, 'more trial')} did not complete, for other causes.")
    return lines


def _unscored(run: Run) -> list[str]:
    causes = Counter(
        (name, shorten(reason, 120)) for t in run.trials for name, reason in t.reasons.items() if t.score(name) is None
    )
    return [
        f"No {name} score for {plural(number, 'trial')}: {reason}"
        for (name, reason), number in causes.most_common(ERRORS_SHOWN)
    ]
