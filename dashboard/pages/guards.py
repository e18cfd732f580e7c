"""A rollout over time: each guard's interval against its margin, and the ramp."""

import time
from typing import Any

import streamlit as st

from ...evals.rollouts import GuardEvidence, RolloutCheck, RolloutStatus
from ...evals.rollouts.words import percent, points
from .. import view
from ..charts import plot
from ..colours import BLUE, GREY, SKY, VERMILION, colour_of, translucent
from ..markup import Html, show, tag
from ..parts import badge, heading

HEIGHT = 170
_VERDICT_TONES = {"safe": "good", "harmful": "bad", "unknown": "warn"}
_COLOURS = {"safe": BLUE, "harmful": VERMILION}


def guards(status: RolloutStatus, history: list[RolloutCheck]) -> None:
    every = status.latest.guards
    if not status.latest.units:
        return show(heading("How much worse is the candidate?", "Nothing has been tested yet."))
    key = "The line is the estimate, in points, and lower is better. "
    key += "The band is a 95% interval that holds however often you look."
    show(heading("How much worse is the candidate?", key))
    across = 2 if len(every) in (2, 4) else 3
    columns = (column for _ in every[::across] for column in st.columns(across, gap="medium"))
    for number, (guard, column) in enumerate(zip(every, columns, strict=False)):
        with column:
            show(_title(guard))
            if guard.difference is not None:
                plot(_figure(guard, history, _time_axis(status)), f"guard-{number}", HEIGHT)
    return None


def ramp(status: RolloutStatus) -> None:
    rollout, shares = status.rollout, status.plan.shares
    show(
        heading("The ramp", f"The share of users who meet the candidate. The plan: {', '.join(map(percent, shares))}.")
    )
    steps = [*((decision.time_ns, decision.share) for decision in status.decisions), (_end_ns(status), rollout.share)]
    line = {
        "type": "scatter",
        "mode": "lines",
        "x": [view.local(moment) for moment, _ in steps],
        "y": [share for _, share in steps],
        "line": {"shape": "hv", "color": colour_of(rollout.candidate_ref)},
        "fill": "tozeroy",
        "fillcolor": translucent(colour_of(rollout.candidate_ref)),
        "hovertemplate": "%{y}<extra></extra>",
    }
    top = max(shares[-1], rollout.share)
    axis = {"tickformat": ".3~%", "tickvals": [*shares, 1], "range": [0, 1.1 * top]}
    plot({"data": [line], "layout": {"yaxis": axis, "xaxis": _time_axis(status)}}, "ramp", HEIGHT)


def _end_ns(status: RolloutStatus) -> int:
    """A little after the last that is known, so that it is not at a chart's edge."""
    rollout = status.rollout
    last = time.time_ns() if rollout.state == "running" else rollout.changed_ns
    return last + (last - rollout.started_ns) // 20


def _time_axis(status: RolloutStatus) -> dict[str, Any]:
    ends = status.rollout.started_ns, _end_ns(status)
    return {"type": "date", "nticks": 5, "tickangle": 0, "range": [*map(view.local, ends)]}


def _title(guard: GuardEvidence) -> Html:
    levels = f"Candidate {percent(guard.candidate)}, baseline {percent(guard.baseline)}"
    interval = "" if guard.low is None else f". Change: {points(guard.low)} to {points(guard.high)} points"
    hint = (
        f"Evidence of harm is {guard.harm:.3g} and decides at {guard.harm_needed:g}. Evidence of safety is "
        f"{guard.safety:.3g} and decides at {guard.safety_needed:g}, which can be before the band clears the margin."
    )
    return tag(
        "div",
        tag("div.byline", tag("b", guard.measure), badge(guard.verdict, _VERDICT_TONES.get(guard.verdict, ""), hint)),
        tag("div.muted", guard.note or ("Not measured yet" if guard.difference is None else levels + interval)),
    )


def _figure(guard: GuardEvidence, history: list[RolloutCheck], time_axis: dict[str, Any]) -> dict[str, Any]:
    seen = [(view.local(c.time_ns), g) for c in history for g in c.guards if g.name == guard.name]
    colour = _COLOURS.get(guard.verdict, SKY)

    def line(name: str, part: str, **style: Any) -> dict[str, Any]:
        values = [getattr(each, part) for _, each in seen]
        ys = [None if value is None else 100 * value for value in values]
        return {"type": "scatter", "name": name, "x": [x for x, _ in seen], "y": ys, "mode": "lines"} | style

    edge, margin = {"width": 1, "color": colour}, 100 * guard.margin
    marks = [
        line("at most", "high", line=edge),
        line("at least", "low", line=edge, fill="tonexty", fillcolor=translucent(colour)),
        line("estimate", "difference", mode="lines+markers", line={"color": colour}, marker={"size": 6}),
    ]
    if guard.low is not None and guard.high is not None:  # one check alone makes no band
        latest = {"x": [seen[-1][0]] * 2, "y": [100 * guard.low, 100 * guard.high], "hoverinfo": "skip"}
        marks.append({"type": "scatter", "mode": "lines", "line": {"color": colour, "width": 3}} | latest)
    across = {"type": "line", "xref": "paper", "x0": 0, "x1": 1}
    label = {"text": f"margin {points(guard.margin)}", "textposition": "start", "yanchor": "bottom"}
    shapes = [
        across | {"y0": 0, "y1": 0, "line": {"color": GREY, "width": 1}},
        across | {"y0": margin, "y1": margin, "line": {"color": GREY, "dash": "dash", "width": 1.5}, "label": label},
    ]
    # The first intervals span everything, so the axis follows the latest.
    ends = [0, margin, *(100 * end for end in (guard.low, guard.difference, guard.high) if end is not None)]
    room = 0.5 * (max(ends) - min(ends))
    axis = {"range": [max(min(ends) - room, -105), min(max(ends) + room, 105)], "nticks": 5, "hoverformat": "+.1f"}
    layout = {"showlegend": False, "hovermode": "x unified", "shapes": shapes, "yaxis": axis}
    return {"data": marks, "layout": layout | {"xaxis": time_axis}}
