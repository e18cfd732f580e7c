"""What every plotly chart shares."""

from collections.abc import Callable
from html import escape
from typing import Any

import plotly.graph_objects as go
import streamlit as st

from ..core.display import shorten


def label(text: str, width: int = 40) -> str:
    """Users' text for a chart, which would otherwise read tags, and %{...} as a template."""
    return escape(shorten(text, width), quote=False).replace("%{", "%&#123;")


def plot(
    drawn: go.Figure | dict[str, Any], key: str, height: int, on_click: Callable[[Any], None] | None = None
) -> None:
    """Draw a chart. `on_click` is given the `customdata` of the mark that was clicked."""
    figure = drawn if isinstance(drawn, go.Figure) else go.Figure(drawn)
    figure.update_layout(height=height, hoverlabel_namelength=-1, dragmode=False, font_size=13)
    if figure.layout.margin.t is None:
        figure.update_layout(margin={"l": 0, "r": 0, "t": 10, "b": 0})
    figure.update_xaxes(fixedrange=True)
    figure.update_yaxes(fixedrange=True)
    config = {"displayModeBar": False}
    if on_click is None:
        st.plotly_chart(figure, key=key, config=config)
        return

    def clicked() -> None:
        for point in st.session_state[key].selection.points[:1]:
            on_click(point["customdata"])

    st.plotly_chart(figure, key=key, config=config, on_select=clicked, selection_mode="points")
