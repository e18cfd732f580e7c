"""The Overview's small charts. They share one time line, with the period before and the version changes on each."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import streamlit as st

from ...core.display import count, dollars, duration, shorten
from ...evals.reports.figures import score_text
from ...tracing.health import Figures, Health, ScoreMean
from .. import view
from ..charts import plot
from ..colours import BLUE, GREY, SKY, VERMILION, colour_of
from ..markup import show, tag

SCORES_SHOWN, HEIGHT = 5, 170


@dataclass(frozen=True)
class Timeline:
    title: str
    series: dict[str, Callable[[Figures], float | None]]  # the first is also drawn for the period before
    text: Callable[[Any], str]
    axis: dict[str, Any]
    leads_to: view.Parts = field(default_factory=dict)
    colour: str = BLUE
    bars: bool = False


def _draw_timelines(health: Health, scope: view.Parts) -> None:
    known = [chart for chart in _timelines(health.now) if next(iter(chart.series.values()))(health.now) is not None]
    across = 2 if len(known) == 4 else 3
    columns = (column for _ in known[::across] for column in st.columns(across, gap="medium"))
    for number, (chart, column) in enumerate(zip(known, columns, strict=False)):
        with column:
            show(tag("b", chart.title))
            plot(_figure(chart, health, scope), f"timeline-{number}", HEIGHT, lambda clicked: view.go(clicked[0]))


def _timelines(whole: Figures) -> list[Timeline]:
    marks = ["priced calls only"] * bool(whole.unpriced_calls) + ["inexact"] * whole.inexact
    marks += ["simulated"] * whole.simulated
    return [
        Timeline("Tasks", {"tasks": lambda f: f.tasks}, count, {}, colour=SKY, bars=True),
        Timeline(
            "Share that failed",
            {"failed": lambda f: f.failure_rate},
            lambda rate: score_text(rate, True),
            {"tickformat": ".1~%"} | ({} if whole.failed else {"range": [-0.05, 1]}),
            {"status": "failed"},
            VERMILION,
        ),
        Timeline(
            "Latency, p95 and p50",
            {"p95": lambda f: _seconds(f.p95_ms), "p50": lambda f: _seconds(f.p50_ms)},
            lambda seconds: duration(seconds * 1000),
            {"ticksuffix": " s"},
            {"order": "slowest"},
        ),
        Timeline(
            "Spend" + f" ({', '.join(marks)})" * bool(marks),
            {"spend": lambda f: f.cost_usd},
            dollars,
            {"tickformat": "$,~r"},
            {"order": "dearest"},
            SKY,
            bars=True,
        ),
        *(_score_timeline(name, score) for name, score in list(whole.scores.items())[:SCORES_SHOWN]),
    ]


def _score_timeline(name: str, score: ScoreMean) -> Timeline:
    return Timeline(
        f"Score: {shorten(name, 30)}",
        {"mean": lambda figures: figures.scores[name].mean if name in figures.scores else None},
        lambda mean: score_text(mean, score.pass_fail),
        {"tickformat": ".0%", "range": [-0.05, 1.05]} if score.pass_fail else {},
        {"score": f"{name}<1"} if score.pass_fail else {},
    )


def _seconds(milliseconds: float | None) -> float | None:
    return None if milliseconds is None else milliseconds / 1000


def _figure(chart: Timeline, health: Health, scope: view.Parts) -> dict[str, Any]:
    slots = health.slots
    shared = {
        "x": [view.local((slot.start_ns + slot.end_ns) // 2) for slot in slots],
        "hoverinfo": "text",
    }
    addresses = [[view.to("traces", **scope | chart.leads_to | view.between(s.start_ns, s.end_ns))] for s in slots]
    marks: list[dict[str, Any]] = []
    for place, (name, read) in enumerate(chart.series.items()):
        if not place and health.before and health.before.tasks:
            line = {"color": GREY, "dash": "dot", "width": 1.5}
            before = {"type": "scatter", "mode": "lines", "y": [read(slot.before) for slot in slots], "line": line}
            marks.append(shared | before | {"hoverinfo": "skip"})
        values, colour = [read(slot.now) for slot in slots], SKY if place else chart.colour
        texts = [
            f"{view.moment(slot.start_ns)[:-3]}<br>{name} {'-' if value is None else chart.text(value)}"
            for slot, value in zip(slots, values, strict=True)
        ]
        style = (
            {"type": "bar", "width": [0.8 * (s.end_ns - s.start_ns) / 1e6 for s in slots], "marker": {"color": colour}}
            if chart.bars
            else {
                "type": "scatter",
                "mode": "lines+markers",
                "marker": {"color": colour, "size": 6},
                "cliponaxis": False,
            }
        )
        marks.append(shared | style | {"y": values, "hovertext": texts, "customdata": addresses})
    changes = [
        {
            "type": "line",
            **dict.fromkeys(("x0", "x1"), view.local(change.time_ns)),
            **{"y0": 0, "y1": 1, "yref": "paper"},
            "line": {"color": colour_of(change.version), "width": 2, "dash": "dash"},
        }
        for change in health.changes
    ]
    ends = slots[0].start_ns, slots[-1].end_ns
    layout = {
        "showlegend": False,
        "shapes": changes,
        "xaxis": {"type": "date", "nticks": 5, "tickangle": 0, "range": [*map(view.local, ends)]},
        "yaxis": {"rangemode": "tozero", "nticks": 5} | chart.axis,
    }
    return {"data": marks, "layout": layout}
