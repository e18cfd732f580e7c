"""The chart of quality against cost, for runs on the same cases."""

import plotly.graph_objects as go

from ...evals.comparisons.fairness import is_scored_alike
from ...evals.reports.figures import cost_suffix, cost_text, score_text
from ...evals.runs.run import Run, stored_runs
from ...evals.runs.run_log import RunListing
from .. import view
from ..charts import colour_of, label, plot, version_of
from ..elements import heading
from ..markup import show

RUNS_SHOWN = 8


def default_baseline(run: RunListing, listed: list[RunListing]) -> RunListing | None:
    """Choose the run in `listed` to compare `run` with by default. Return None if there is no other run.

    Runs on the same cases are preferred, and then runs on a dataset of the same name. Among those, the choice is the
    latest one that was created before `run`, or else the latest of all. `listed` must be sorted newest first.
    """

    def likeness(other: RunListing) -> tuple[bool, ...]:
        is_earlier = other.info.created_ns <= run.info.created_ns
        return _same_cases(run, other), other.info.dataset == run.info.dataset, is_earlier

    return max((other for other in listed if other is not run), key=likeness, default=None)


def quality_against_cost(listed: list[RunListing], loaded: list[Run], score: str) -> None:
    """Draw a chart of `score` against cost, with one point per run.

    It shows the runs in `loaded` and the latest other runs in `listed`. A run is left out unless it has the same cases
    as `loaded[0]` and was scored the same way.
    """
    known = {run.name for run in loaded}
    first = next(run for run in listed if run.info.name == loaded[0].name)
    latest = [run.info.name for run in listed if _same_cases(first, run)][:RUNS_SHOWN]
    runs = loaded + stored_runs(name for name in latest if name not in known)
    alike = [run for run in runs if run.cases.keys() == loaded[0].cases.keys() and score in run.scores]
    alike = [run for run in alike if is_scored_alike(score, run.info, loaded[0].info)]
    _draw(alike, score, all(run.scores[score].pass_hat_k for run in alike))


def _same_cases(one: RunListing, other: RunListing) -> bool:
    return (one.info.dataset_hash, one.cases) == (other.info.dataset_hash, other.cases)


def _draw(runs: list[Run], score: str, pass_fail: bool) -> None:
    figure, left_out = go.Figure(), []
    for run in runs:
        summary, cost = run.scores[score], run.cost.per_trial_usd
        if cost is None or summary.mean is None or "unpriced" in run.cost.notes:
            left_out.append(run.name)
            continue
        colour = colour_of(version_of(run.info))
        error_bar = {}
        if summary.low is not None and summary.high is not None:
            error_bar = {
                "array": [summary.high - summary.mean],
                "arrayminus": [summary.mean - summary.low],
                "color": colour,
            }
        point = go.Scatter(
            x=[cost],
            y=[summary.mean],
            error_y=error_bar,
            name=label(run.name),
            mode="markers",
            marker={"color": colour, "size": 13},
            customdata=[[run.name]],
            hovertemplate=f"{score_text(summary.mean, pass_fail)} for {cost_text(cost, run.cost.notes)}",
        )
        figure.add_trace(point)
    if len(figure.data) < 2:
        return
    remark = "Runs on the same cases, scored alike. Higher and further left is better."
    show(
        heading(
            "Quality against cost",
            remark + (f" Not drawn, because the score or cost is unknown: {', '.join(left_out)}." * bool(left_out)),
        )
    )
    marks = cost_suffix(sorted({note for run in runs for note in run.cost.notes} - {"unpriced"}))
    figure.update_xaxes(title=f"cost per task{marks}", tickformat="$~r", rangemode="tozero")
    figure.update_yaxes(title=label(score), tickformat=".0%" if pass_fail else None)
    plot(figure, "quality", 280, lambda clicked: view.go(view.to("run", name=clicked[0])))
