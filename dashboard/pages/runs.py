"""The latest runs, and quality against cost for those on the same cases."""

import plotly.graph_objects as go

from ...core.display import count
from ...evals.comparison import Comparison
from ...evals.figures import cost_marks, cost_text, score_text
from ...evals.run import Run, load_run
from ...evals.run_log import RunListing
from .. import view
from ..charts import label, plot
from ..colours import colour_of, version_of
from ..markup import Content, show, tag
from ..parts import heading, link, table, version

RUNS_SHOWN = 8


def all_runs(listed: list[RunListing], comparison: Comparison) -> None:
    baseline, metric = comparison.baseline, comparison.metrics[0]
    loaded = {run.name: run for run in (baseline, comparison.candidate)}
    runs = [loaded.get(run.info.name) or load_run(run.info.name) for run in listed[:RUNS_SHOWN]]
    alike = [
        run
        for run in ({run.name: run for run in runs} | loaded).values()
        if run.cases.keys() == baseline.cases.keys() and metric.name in run.scores
    ]
    _quality_against_cost(alike, metric.name, metric.pass_fail)
    remark = f"The latest {RUNS_SHOWN} of {len(listed):,}." if len(listed) > RUNS_SHOWN else None
    headers = ["Run", "Made", "Cases", "Trials", "Score (95% interval)", "Cost a task", ""]
    show(heading("Runs", remark), table(headers, (_row(run, comparison) for run in runs), numbers=headers[2:]))


def _row(run: Run, comparison: Comparison) -> list[Content]:
    roles = {comparison.baseline.name: "baseline", comparison.candidate.name: "candidate"}
    score: Content = "-"
    for name, summary in list(run.scores.items())[:1]:
        mean, low, high = (score_text(v, bool(summary.pass_hat_k)) for v in (summary.mean, summary.low, summary.high))
        score = [f"{name} ", tag("b", mean), None if summary.low is None else tag("span.muted", f" ({low} to {high})")]
    traced = any(trial.trace_id for trial in run.trials)
    as_candidate = view.to("compare", baseline=comparison.baseline.name, candidate=run.name)
    return [
        link(version(version_of(run.info), run.name), view.to_unfiltered("traces", run=run.name) if traced else None),
        view.moment(run.info.created_ns),
        count(len(run.cases)),
        count(len(run.trials)),
        score,
        link(
            cost_text(run.cost.per_trial_usd, run.cost.notes),
            view.to_unfiltered("cost", run=run.name) if traced else None,
        ),
        roles.get(run.name) or link("Compare", as_candidate, "top"),
    ]


def _quality_against_cost(runs: list[Run], score: str, pass_fail: bool) -> None:
    figure, left_out = go.Figure(), []
    for run in runs:
        summary, cost = run.scores[score], run.cost.per_trial_usd
        if cost is None or summary.mean is None or "unpriced" in run.cost.notes:
            left_out.append(run.name)
            continue
        colour = colour_of("version", version_of(run.info))
        reach = {}
        if summary.low is not None and summary.high is not None:
            reach = {
                "array": [summary.high - summary.mean],
                "arrayminus": [summary.mean - summary.low],
                "color": colour,
            }
        point = go.Scatter(
            x=[cost],
            y=[summary.mean],
            error_y=reach,
            name=label(run.name),
            mode="markers",
            marker={"color": colour, "size": 13},
            customdata=[[run.name]],
            hovertemplate=f"{score_text(summary.mean, pass_fail)} for {cost_text(cost, run.cost.notes)}",
        )
        figure.add_trace(point)
    if len(figure.data) < 2:
        return
    remark = "Runs on the same cases. Higher and further left is better."
    show(heading("Quality against cost", remark + (f" Not drawn, as unknown: {', '.join(left_out)}." * bool(left_out))))
    marks = cost_marks(sorted({note for run in runs for note in run.cost.notes} - {"unpriced"}))
    figure.update_xaxes(title=f"cost a task{marks}", tickformat="$~r", rangemode="tozero")
    figure.update_yaxes(title=label(score), tickformat=".0%" if pass_fail else None)
    plot(figure, "quality", 280, lambda clicked: view.go(view.to_unfiltered("traces", run=clicked[0])))
