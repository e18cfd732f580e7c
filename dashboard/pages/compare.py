"""Compare: is the candidate better than the baseline?"""

import streamlit as st

from ...core.backend import use
from ...core.errors import CheckreinError, NotFoundError
from ...evals.comparisons.comparison import Comparison, compare
from ...evals.comparisons.report import caveats, headline, metric_grid
from ...evals.runs.run import stored_runs
from ...evals.runs.run_log import RunListing, RunLog
from ...harness.prompts.registry import PromptRegistry
from .. import view
from ..colours import version_of
from ..markup import Content, Html, show, tag
from ..parts import badge, heading, link, page_header, table, version
from . import welcome
from .changed_cases import changed_cases
from .forest import forest
from .prompts import prompt_diff
from .quality import default_baseline, quality_against_cost
from .slices import slices

QUESTION = "Is the candidate better?"
_TONES = {"better": "good", "worse": "bad"}


def draw() -> None:
    listed = use(RunLog).runs()
    if len(listed) < 2:
        return welcome.first_runs(QUESTION, f"A comparison needs two runs, and there is {'one' if listed else 'none'}.")
    top = st.container()
    comparison = _chosen(listed)
    with top:
        claim, colon, evidence = headline(comparison).partition(": ")
        show(page_header(QUESTION, [claim, colon, tag("span.light", evidence)], _TONES.get(comparison.verdict, "")))
    show(heading("How large is the change?", "Estimates with their 95% intervals, each on its own scale."))
    forest(comparison)
    show(_metric_table(comparison), tag("ul.muted", (tag("li", note) for note in caveats(comparison))))
    if comparison.cases:
        slices(comparison)
        changed_cases(comparison)
    _prompt_diff(comparison)
    quality_against_cost(listed, [comparison.baseline, comparison.candidate], comparison.metrics[0].name)
    return None


def _chosen(listed: list[RunListing]) -> Comparison:
    """By default the newest run, against the newest other one on the same cases."""
    names = {run.info.name: run.info.name for run in listed}
    columns = st.columns([3, 3, 2, 2])
    with columns[1]:
        default = next(name for name in names if name != view.get("baseline"))
        new = view.choose("Candidate", "candidate", names, default=default, resets=["by_score", "open"])
    like = next((run for run in listed if run.info.name == new), listed[0])
    other = default_baseline(like, listed) or like
    with columns[0]:
        old = view.choose("Baseline", "baseline", names, default=other.info.name, resets=["by_score", "open"])
    baseline, candidate = stored_runs([old, new])
    shared = {name: name for name in baseline.info.scores if name in candidate.info.scores}
    with columns[2]:
        score = view.choose("Score that decides", "by_score", shared, default=next(iter(shared), ""))
    with columns[3]:
        margin = view.type_in("Loss that does not matter", "margin", "0.05 is five points")
    return compare(baseline, candidate, margin=_margin(margin), score=score or None)


def _margin(text: str) -> float | None:
    try:
        return float(text) if text.strip() else None
    except ValueError as error:
        raise CheckreinError(f"The margin {text!r} is not a number. For five points, give 0.05.") from error


def _metric_table(comparison: Comparison) -> Html:
    grid, runs = metric_grid(comparison), (comparison.baseline, comparison.candidate)
    orders = {"cost": "dearest", "latency": "slowest"}
    rows: list[list[Content]] = []
    for metric, (name, before, after, *change, verdict) in zip(comparison.metrics, grid.rows, strict=True):
        levels = [
            link(level, view.to_unfiltered("traces", run=run.name, order=orders.get(metric.kind)))
            if any(trial.trace_id for trial in run.trials)
            else level
            for run, level in zip(runs, (before, after), strict=True)
        ]
        rows.append([name, *levels, *change, badge(verdict, _TONES.get(metric.verdict, ""))])
    named = [version(version_of(run.info), run.name) for run in runs]
    headers = ["Metric", *named, "Change", "95% interval", "p", "Verdict"]
    return table(headers, rows, numbers=headers[1:-1])


def _prompt_diff(comparison: Comparison) -> None:
    old, new = comparison.baseline.info.version, comparison.candidate.info.version
    if not old or not new or old == new:
        return
    try:
        diff = prompt_diff(use(PromptRegistry).get(old), use(PromptRegistry).get(new))
    except NotFoundError:  # a draft, or a version of another workspace
        return
    show(heading("What changed in the prompt?", [version(old), " → ", version(new)]), diff)
