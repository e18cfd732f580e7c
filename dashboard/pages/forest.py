"""A comparison's intervals, one row a metric. Each has its own scale, turned so that right is always better."""

from typing import Any

import plotly.graph_objects as go
from plotly.subplots import make_subplots

from ...evals.comparisons.comparison import Comparison
from ...evals.comparisons.report import metric_grid
from ...evals.comparisons.results import Metric, change_text
from ..charts import label, plot
from ..colours import BLUE, GREY, VERMILION

ROW_HEIGHT = 50
MIN_REACH = 0.2  # of a ratio or a pass rate, so that a tiny change looks tiny
_COLOURS = {"better": BLUE, "worse": VERMILION}


def forest(comparison: Comparison) -> None:
    metrics, names = comparison.metrics, [row[0] for row in metric_grid(comparison).rows]
    figure = make_subplots(rows=len(metrics), cols=1, vertical_spacing=0)
    for row, (metric, name) in enumerate(zip(metrics, names, strict=True), 1):
        margin = comparison.margin if row == 1 else None
        _draw_row(figure, row, metric, margin)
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


def _draw_row(figure: go.Figure, row: int, metric: Metric, margin: float | None) -> None:
    def placed(change: float) -> float:
        gain = change - 1 if metric.scale == "ratio" else change
        return -gain if metric.lower_is_better else gain

    def add(xs: list[float], **style: Any) -> None:
        figure.add_trace(go.Scatter(x=xs, y=[0] * len(xs), **style), row=row, col=1)

    colour = _COLOURS.get(metric.verdict, GREY)
    known = [abs(placed(change)) for change in (metric.low, metric.difference, metric.high) if change is not None]
    least = MIN_REACH if metric.scale == "ratio" or metric.pass_fail else 0
    reach = 1.3 * max(least, margin or 0, *known) or 1
    figure.update_xaxes(range=[-reach, reach], row=row)
    if metric.difference is None:
        add([0], mode="text", text=["  unknown"], textposition="top right")
        return
    if metric.low is not None and metric.high is not None:
        add([placed(metric.low), placed(metric.high)], mode="lines", line={"color": colour, "width": 3})
    middle = placed(metric.difference)
    text = f" <b>{change_text(metric, metric.difference)}{' pts' if metric.pass_fail else ''}</b> {metric.verdict} "
    away_from_zero = "top right" if middle >= 0 else "top left"
    add([middle], mode="markers+text", marker={"color": colour, "size": 13}, text=[text], textposition=away_from_zero)
    if margin:
        figure.add_vrect(-margin, margin, fillcolor=GREY, opacity=0.15, line_width=0, row=row, col=1)
