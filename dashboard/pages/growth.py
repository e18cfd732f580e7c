"""How a trace's context grew, and for our own agents, what filled it."""

from typing import Any

import plotly.graph_objects as go

from ...core.display import count, plural
from ...core.jsontext import parse_or_keep
from ...tracing import names
from ...tracing.conversation import has_turn
from ...tracing.trace import Trace, TraceSpan
from .. import view
from ..charts import plot
from ..colours import BLUE, GREEN, GREY, ORANGE, PURPLE, SKY
from ..markup import show
from ..parts import heading

MOST_BARS = 300
MIN_BARS = 12  # so that two bars do not fill the chart
_PARTS = {"system": PURPLE, "tools": ORANGE, "memory": GREEN, "history": SKY}


def context_growth(trace: Trace) -> None:
    turns = (span for span in trace.model_calls if has_turn(span, trace))
    calls = [span for span in turns if span.usage.input_tokens][:MOST_BARS]
    if len(calls) < 2:
        return
    first, last = calls[0].usage.input_tokens, calls[-1].usage.input_tokens
    estimated = " (estimated)" if any(span.usage.estimated for span in calls) else ""
    remark = f"From {count(first)} to {count(last)} input tokens{estimated} over {plural(len(calls), 'model call')}."
    splits = [_split(span) for span in calls]
    totals = [
        ("input tokens", GREY if all(splits) else SKY, [span.usage.input_tokens for span in calls]),
        ("of those, read from cache", BLUE, [span.usage.cache_read_tokens for span in calls]),
    ]
    bars, dots = totals, []
    if all(splits):
        bars, dots = [(part, colour, [each[part] for each in splits]) for part, colour in _PARTS.items()], totals
        remark += f" The window is {count(window)}." if isinstance(window := splits[-1].get("window"), int) else ""
        remark += " The parts are estimates." if any(each.get("estimated") for each in splits) else ""
    show(heading("How the context grew", remark))
    ids, steps = [[span.span.span_id] for span in calls], [span.step for span in calls]
    each_step = {"x": steps, "customdata": ids, "hovertemplate": "step %{x}: %{y:,}"}
    figure = go.Figure(
        [go.Bar(y=y, name=name, marker_color=colour, **each_step) for name, colour, y in bars if any(y)]
        + [go.Scatter(y=y, name=name, mode="markers", marker_color=c, **each_step) for name, c, y in dots if any(y)]
    )
    figure.update_layout(barmode="stack" if dots else "overlay", yaxis_title="input tokens")
    figure.update_xaxes(title="step", type="category", range=[-0.5, max(len(calls), MIN_BARS) - 0.5])
    plot(figure, "context", 220, lambda clicked: view.go(view.here(span=clicked[0])))


def _split(span: TraceSpan) -> dict[str, Any]:
    """Empty where the sender recorded none."""
    split = parse_or_keep(span.span.attributes.get(names.CONTEXT))
    return split if isinstance(split, dict) and all(isinstance(split.get(part), int) for part in _PARTS) else {}
