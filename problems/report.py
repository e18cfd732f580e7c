"""Describing problems in words, for `checkrein problems`, the dashboard and alerts."""

from ..core.commit import abbreviate_commit
from ..core.display import dollars, plural
from .records import Problem, ProblemReport, ScoreContrast, Trend


def scope_sentence(report: ProblemReport) -> str:
    """Say how many problems were found in how many tasks, and how many of the tasks have a bad score."""
    purposes = " or ".join(filter(None, report.filter.where.get("purpose", ())))
    text = f"{plural(report.total, 'problem')} in {plural(report.tasks, f'{purposes} task'.strip())}."
    if report.bad and report.scored_tasks:
        text += f" Of the {report.scored_tasks:,} with a score, {report.bad_tasks:,} have {report.bad}."
    return text


def caveats(report: ProblemReport) -> list[str]:
    """Return notes on the limits of a report, such as tasks with no recorded input, or problems that are left out."""
    notes = []
    if report.without_content:
        notes.append(
            f"{plural(report.without_content, 'task')} had no recorded input. Without content, the search finds only "
            "errors, limits, cut-off answers and costs."
        )
    if report.unexplained_tasks:
        notes.append(f"No problem accounts for {report.unexplained_tasks:,} of the tasks with {report.bad}.")
    if report.units < report.scored_tasks:
        notes.append(
            f"The scored tasks come from {plural(report.units, 'case or user', 'cases or users')}. Each counts once as "
            "evidence of what goes with the score."
        )
    if report.closed:
        notes.append(f"Left out {plural(report.closed, 'dismissed or fixed problem')}.")
    return notes


def figures(problem: Problem, all_tasks: int) -> list[str]:
    """Return a problem's size, cost, trend and first release, each as a short phrase."""
    share = problem.tasks / all_tasks
    phrases = [
        f"{plural(problem.tasks, 'task')} ({f'{share:.0%}' if share >= 0.01 else 'under 1%'})",
        problem.users and plural(problem.users, "user"),
        (problem.cost_usd is not None or problem.unpriced_calls) and problem_cost_text(problem),
        trend_text(problem.trend),
        problem.first_release and f"first in release {abbreviate_commit(problem.first_release)}",
        problem.state != "open" and problem.state,
    ]
    return [phrase for phrase in phrases if isinstance(phrase, str)]


def problem_cost_text(problem: Problem) -> str:
    """Format what a problem's tasks cost, with the caveats that apply."""
    suffix = f" ({', '.join(problem.cost_caveats)})" if problem.cost_caveats else ""
    return dollars(problem.cost_usd, problem.unpriced_calls) + suffix


def trend_text(trend: Trend) -> str:
    return "no clear trend" if trend.direction == "unclear" else trend.direction


def finding_lines(problem: Problem, report: ProblemReport) -> list[str]:
    """Return the lines that describe a problem's findings.

    The first line is about the finding that defines the problem, and says how often its tasks have a bad score. That
    line is left out if none of those tasks has a score. Each further finding has a line that begins with "Also".
    """
    first, *others = problem.findings
    lines = [f"{_contrast(first.contrast, report)}."] if first.contrast else []
    for finding in others:
        if finding.contrast and finding.contrast.q_value is not None:
            lines.append(f"Also, {finding.title}. {_contrast(finding.contrast, report)}.")
        else:
            overlap = f", {finding.shared:,} of them in this problem" if finding.shared < finding.tasks else ""
            lines.append(f"Also, {finding.title} ({plural(finding.tasks, 'task')}{overlap}).")
    return lines


def _contrast(counts: ScoreContrast, report: ProblemReport) -> str:
    text = f"{report.bad} in {counts.bad:,} of {plural(counts.tasks, 'such task')}"
    if counts.other_tasks:
        text += f", against {counts.other_bad / counts.other_tasks:.0%} of the rest"
    if counts.q_value is not None:
        text += f" (false discovery rate {f'{counts.q_value:.1%}' if counts.q_value >= 0.001 else 'under 0.1%'})"
    return text
