"""The Compare page, which shows how two runs differ.

It compares their metrics, their scores on groups of cases, their answers to single cases, and their prompts.
"""

from typing import Any

import plotly.graph_objects as go
import streamlit as st
from plotly.subplots import make_subplots

from ...core.backend import use
from ...core.display import count, plural, shorten
from ...core.errors import CheckreinError, NotFoundError
from ...evals.comparisons.comparison import Comparison, check_margin, compare
from ...evals.comparisons.pairing import Pairing
from ...evals.comparisons.report import (
    TRIES_LEGEND,
    case_score_text,
    caveats,
    change_cells,
    headline,
    metric_grid,
    table_metrics,
)
from ...evals.comparisons.results import CaseChange, Metric, Slice, change_text, level_text
from ...evals.comparisons.verdicts import score_sample
from ...evals.judges.judge_log import JudgedPair, JudgeLog
from ...evals.runs.run import Run, stored_runs
from ...evals.runs.run_log import RunListing, RunLog
from ...evals.runs.trial import Trial
from ...tracing.store import load_trace
from ...tracing.traces.conversation import first_difference, turns
from ...versions.registry import PromptRegistry
from .. import view
from ..bad_values import beside_box
from ..charts import BLUE, GREY, VERMILION, label, plot, version_of
from ..elements import badge, heading, link, page_header, pager, prompt_diff, table, text_block, version
from ..markup import Content, Html, show, tag
from ..panels import welcome
from ..panels.case_results import reason_line, trial_output, trial_reasons
from ..panels.quality_chart import default_baseline, quality_against_cost
from ..panels.transcript import transcript

QUESTION = "Is the candidate better?"
_TONES = {"better": "good", "worse": "bad"}
ROW_HEIGHT = 50
MIN_HALF_WIDTH = 0.2  # the least half-width of the axis of a ratio or pass rate, so that a tiny change looks tiny
_COLOURS = {"better": BLUE, "worse": VERMILION}
SLICES_AT_EACH_END, MAX_SLICES = 3, 200
PAGE_SIZE = 5
MAX_TURNS = 500
_CHANGE_KINDS = {"worse": "got worse", "better": "got better", "flaky": "flaky"}


def draw() -> None:
    listed = use(RunLog).runs()
    if len(listed) < 2:
        return welcome.first_runs(QUESTION, f"A comparison needs two runs, and there is {'one' if listed else 'none'}.")
    top = st.container()
    comparison = _choose_comparison(listed)
    with top:
        claim, colon, evidence = headline(comparison).partition(": ")
        show(page_header(QUESTION, [claim, colon, tag("span.light", evidence)], _TONES.get(comparison.verdict, "")))
    show(heading("How large is the change?", "Estimates with their 95% intervals, each on its own scale."))
    _draw_forest_plot(comparison)
    notes = [TRIES_LEGEND] * bool(comparison.tries) + caveats(comparison)
    show(_metric_table(comparison), tag("ul.muted", (tag("li", note) for note in notes)))
    if comparison.cases:
        _draw_slices(comparison)
        _draw_changed_cases(comparison)
    _prompt_diff(comparison)
    quality_against_cost(listed, [comparison.baseline, comparison.candidate], comparison.metrics[0].name)
    return None


def _choose_comparison(listed: list[RunListing]) -> Comparison:
    """Draw the selectors for the runs, the score and the margin, and return the comparison that they describe.

    By default, the candidate is the newest run, and the baseline is an older run on the same cases if there is one.
    """
    names = {run.info.name: run.info.name for run in listed}
    columns = st.columns([3, 3, 2, 2])
    with columns[1]:
        default = next(name for name in names if name != view.get("baseline"))
        new = view.select("Candidate", "candidate", names, default=default, resets=["by_score", "open"])
    like = next((run for run in listed if run.info.name == new), listed[0])
    other = default_baseline(like, listed) or like
    with columns[0]:
        old = view.select("Baseline", "baseline", names, default=other.info.name, resets=["by_score", "open"])
    baseline, candidate = stored_runs([old, new])
    shared = {name: name for name in baseline.info.scores if name in candidate.info.scores}
    with columns[2]:
        score = view.select("Primary score", "by_score", shared, default=next(iter(shared), ""))
    with columns[3]:
        typed = view.text_input("Margin (acceptable loss)", "margin", "0.05 is five points")
    with columns[3], beside_box():
        if (margin := _parse_margin(typed)) is not None and score in shared:
            check_margin(margin, score, score_sample(Pairing(baseline, candidate), score).limits)
    return compare(baseline, candidate, margin=margin, score=score or None)


def _parse_margin(text: str) -> float | None:
    try:
        return float(text) if text.strip() else None
    except ValueError as error:
        raise CheckreinError(f"The margin {text!r} is not a number. For five points, give 0.05.") from error


def _metric_table(comparison: Comparison) -> Html:
    grid, runs = metric_grid(comparison, comparison.tries), (comparison.baseline, comparison.candidate)
    metrics = table_metrics(comparison, comparison.tries)
    orders = {"cost": "dearest", "latency": "slowest"}
    rows: list[list[Content]] = []
    for metric, (name, before, after, *change, verdict) in zip(metrics, grid.rows, strict=True):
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


def _draw_forest_plot(comparison: Comparison) -> None:
    """Draw a chart of the change in each metric, with its confidence interval.

    Each metric has its own row and its own scale. In every row, further right means that the candidate is better.
    """
    metrics, names = comparison.metrics, [row[0] for row in metric_grid(comparison).rows]
    figure = make_subplots(rows=len(metrics), cols=1, vertical_spacing=0)
    for row, (metric, name) in enumerate(zip(metrics, names, strict=True), 1):
        margin = comparison.margin if row == 1 else None
        _draw_interval(figure, row, metric, margin)
        figure.update_yaxes(
            tickvals=[0], ticktext=[label(name, 34) + " "], range=[-0.7, 1.3], tickfont_size=14, row=row
        )
    for x, anchor, text in ((0.48, "right", "← candidate worse"), (0.52, "left", "candidate better →")):
        figure.add_annotation(
            x=x, y=1, xref="paper", yref="paper", xanchor=anchor, yanchor="bottom", text=text, showarrow=False
        )
    figure.add_shape(type="line", x0=0.5, x1=0.5, y0=0, y1=1, xref="paper", yref="paper", line_color=GREY, line_width=1)
    figure.update_xaxes(visible=False)
    figure.update_yaxes(showgrid=True, zeroline=False)
    figure.update_layout(showlegend=False, hovermode=False, margin={"l": 0, "r": 0, "t": 24, "b": 0})
    plot(figure, "forest", 24 + ROW_HEIGHT * len(metrics))


def _draw_interval(figure: go.Figure, row: int, metric: Metric, margin: float | None) -> None:
    def position(change: float) -> float:
        gain = change - 1 if metric.scale == "ratio" else change
        return -gain if metric.lower_is_better else gain

    def add(xs: list[float], **style: Any) -> None:
        figure.add_trace(go.Scatter(x=xs, y=[0] * len(xs), **style), row=row, col=1)

    colour = _COLOURS.get(metric.verdict, GREY)
    known = [abs(position(change)) for change in (metric.low, metric.difference, metric.high) if change is not None]
    least = MIN_HALF_WIDTH if metric.scale == "ratio" or metric.pass_fail else 0
    half_width = 1.3 * max(least, margin or 0, *known) or 1
    figure.update_xaxes(range=[-half_width, half_width], row=row)
    if metric.difference is None:
        add([0], mode="text", text=["  unknown"], textposition="top right")
        return
    if metric.low is not None and metric.high is not None:
        add([position(metric.low), position(metric.high)], mode="lines", line={"color": colour, "width": 3})
    middle = position(metric.difference)
    text = f" <b>{change_text(metric, metric.difference)}{' pts' if metric.pass_fail else ''}</b> {metric.verdict} "
    away_from_zero = "top right" if middle >= 0 else "top left"
    add([middle], mode="markers+text", marker={"color": colour, "size": 13}, text=[text], textposition=away_from_zero)
    if margin:
        figure.add_vrect(-margin, margin, fillcolor=GREY, opacity=0.15, line_width=0, row=row, col=1)


def _draw_slices(comparison: Comparison) -> None:
    """Draw a table that compares the runs' primary score within each slice.

    A slice is the group of cases that share one metadata value, such as `topic=refunds`. Each row links to the cases in
    that slice whose score changed.
    """
    every = sorted(comparison.slices, key=lambda each: each.difference)
    if not any(each.difference for each in every):
        return
    is_cut = len(every) > 2 * SLICES_AT_EACH_END + 1 and not view.get("slices")
    shown = every[:SLICES_AT_EACH_END] + every[-SLICES_AT_EACH_END:] if is_cut else every[:MAX_SLICES]
    headers = ["Slice", "Cases", "Baseline", "Candidate", "Change", "95% interval"]
    rest = ["These are the worst and the best. ", link(f"Show all {len(every):,}.", view.here(slices="all")), " "]
    too_few = "A slice with few cases, or with the same change in all, has no interval."
    show(
        heading("Where did it change?", "Exploratory: some slices stand out by chance, so confirm one on new cases."),
        table(headers, (_slice_row(comparison, each) for each in shown), numbers=headers[1:]),
        tag("p.muted", rest if is_cut else None, too_few * any(each.low is None for each in shown)),
    )


def _chosen_slice(comparison: Comparison) -> Slice | None:
    return next((each for each in comparison.slices if _slice_name(each) == view.get("slice")), None)


def _slice_name(part: Slice) -> str:
    return f"{part.key}={part.value}"


def _slice_row(comparison: Comparison, part: Slice) -> list[Content]:
    metric, (change, interval) = comparison.metrics[0], change_cells(comparison.metrics[0], part)
    name = [tag("span.muted", f"{shorten(part.key, 30)} "), shorten(part.value, 50)]
    return [
        link(name, view.here(slice=_slice_name(part), cases=None, offset=None, open=None)),
        count(len(part.cases)),
        level_text(metric, part.baseline),
        level_text(metric, part.candidate),
        tag("span.error" if part.difference < 0 else "span", change),
        interval,
    ]


def _draw_changed_cases(comparison: Comparison) -> None:
    """List the cases whose score changed, with both outputs side by side."""
    part = _chosen_slice(comparison)
    cases = set(part.cases if part else comparison.paired)
    changes = [change for change in comparison.changes if change.case in cases]
    kinds = {
        "worse": [change for change in changes if change.difference < 0],
        "better": [change for change in reversed(changes) if change.difference > 0],
        "flaky": [change for change in comparison.flaky_changes if change.case in cases],
    }
    shown = view.get("cases") if view.get("cases") in kinds else next((kind for kind in kinds if kinds[kind]), "worse")
    listed, start = kinds[shown], view.offset()
    tabs = [
        link(
            f"{len(kinds[kind]):,} {caption}",
            view.here(cases=kind, offset=None, open=None),
            "chip.current" if kind == shown else "chip",
        )
        for kind, caption in _CHANGE_KINDS.items()
        if kind != "flaky" or kinds[kind]
    ]
    same = f"{plural(len(cases) - sum(map(len, kinds.values())), 'case')} stayed the same."
    about_flaky = " A flaky case varies as much between its repeats as between the versions." * (shown == "flaky")
    every_case = view.here(slice=None, offset=None)
    only = link(f"Only {shorten(part.key, 30)} {shorten(part.value, 50)} ✕", every_case, "chip") if part else None
    judged = use(JudgeLog).pairs(comparison.baseline.name, comparison.candidate.name)
    show(
        heading("Which cases changed?", only),
        tag("div.chips", tabs, tag("span.muted", same, about_flaky)),
        (_case_card(comparison, change, judged) for change in listed[start : start + PAGE_SIZE]),
        None if listed else tag("div.card.muted", "There is no such case."),
        pager(len(listed), PAGE_SIZE, start),
    )


def _case_card(comparison: Comparison, change: CaseChange, judged: dict[str, list[JudgedPair]]) -> Html:
    old, new = change.baseline_trial, change.candidate_trial
    is_open = view.get("open") == change.case
    given = {
        "Input": old.input if new.input is None else new.input,
        "Expected": old.expected if new.expected is None else new.expected,
    }
    fields = [[tag("span.muted", name), text_block(value)] for name, value in given.items() if value is not None]
    toggle = link(
        "Show only the outputs" if is_open else "Show where they diverge",
        view.here(open=None if is_open else change.case),
        "end",
    )
    both_traced = bool(old.trace_id and new.trace_id)
    outputs, score = [trial_output(old), trial_output(new)], comparison.metrics[0].name
    remark, bodies = _conversations(old, new) if is_open and both_traced else (None, outputs)
    tones = ("", "") if change.flaky else ("good", "bad") if change.difference < 0 else ("bad", "good")
    before = badge(case_score_text(change.baseline, comparison.metrics[0]), tones[0])
    after = badge(case_score_text(change.candidate, comparison.metrics[0]), tones[1])
    sides = [
        _case_side(comparison.baseline, old, before, [bodies[0], trial_reasons(old, score)]),
        _case_side(comparison.candidate, new, after, [bodies[1], trial_reasons(new, score)]),
    ]
    return tag(
        "div.card",
        tag(
            "div.byline",
            tag("b", f"Case {shorten(change.case, 100)}", title=change.case),
            toggle if both_traced else None,
        ),
        tag("div.fields", fields),
        tag("div.sides", sides),
        (_pair_verdict(rubric, pair, change) for rubric, pairs in judged.items() for pair in pairs),
        tag("div.muted", remark),
    )


def _case_side(run: Run, trial: Trial, score: Html, body: Content) -> Html:
    trace = link("Open trace →", view.to("trace", id=trial.trace_id), "end") if trial.trace_id else None
    name = tag("b", version(version_of(run.info), run.name))
    return tag("div.side", tag("div.byline", name, score, trace), body)


def _pair_verdict(rubric: str, pair: JudgedPair, change: CaseChange) -> Html | None:
    """Return a line that says which of the two answers in `pair` a judge preferred, and why.

    The line belongs on the card of the changed case `change`. Return None if that card shows other answers than the two
    that were judged, or if the judge gave no verdict.
    """
    shown, winner = (change.baseline_trial.trial, change.candidate_trial.trial), pair.verdict.winner
    if (pair.case, pair.trials) != (change.case, shown) or winner is None:
        return None
    verdict = "a tie" if winner == "tie" else f"the {winner} is better"
    return reason_line(f"{rubric}, in pairs", f"{verdict}. {pair.verdict.reasons[0]}")


def _conversations(old: Trial, new: Trial) -> tuple[Content, list[Content]]:
    try:
        traces = [load_trace(trial.trace_id or "") for trial in (old, new)]
    except NotFoundError as error:
        return str(error), [trial_output(old), trial_output(new)]
    transcripts = [list(turns(trace))[:MAX_TURNS] for trace in traces]
    what, divergence = first_difference(transcripts[0], transcripts[1])
    remark = (
        f"The outline marks the first {what} that differs." if any(divergence) else "The conversations are the same."
    )
    steps = link("Diff them step by step →", view.to("diff", id=old.trace_id, other=new.trace_id))
    return [remark, " ", steps], [transcript(*side) for side in zip(traces, transcripts, divergence, strict=True)]
