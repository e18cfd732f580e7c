"""Colours and common settings for the plotly charts.

The palette is Okabe and Ito's, which colour-blind people can tell apart on both light and dark backgrounds.
"""

from collections.abc import Callable
from html import escape
from typing import Any

import plotly.graph_objects as go
import streamlit as st
from plotly.colors import hex_to_rgb

from ..core.backend import use
from ..core.display import shorten
from ..core.workspace import current_workspace
from ..evals.runs.run_log import RunLog
from ..evals.runs.trial import RunInfo

BLUE, ORANGE, GREEN, PURPLE, SKY, VERMILION = "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"
GREY = "#8c939d"
SERIES = (SKY, ORANGE, GREEN, VERMILION, PURPLE, BLUE)


def colour_of(version: str) -> str:
    """Return a version's colour, which is the same on every page for as long as the dashboard runs."""
    indexes = _colour_indexes(str(current_workspace().home))
    return SERIES[indexes.setdefault(version, len(set(indexes.values()))) % len(SERIES)]


def translucent(colour: str) -> str:
    return f"rgba{(*hex_to_rgb(colour), 0.2)}"


def version_of(run: RunInfo) -> str:
    """Return the name by which to look up a run's colour in charts.

    That is the name of the run's version. A run that has no version uses its own name.
    """
    return run.version or run.name


@st.cache_resource(show_spinner=False)
def _colour_indexes(home: str) -> dict[str, int]:
    """Return the dict from versions and run names to palette indexes, for the workspace folder `home`.

    All visitors share the dict, and `colour_of` adds to it. It starts with the versions that have runs, oldest first,
    so those keep their colours after a restart. A run's name maps to the same index as the run's version, because the
    traces of an imported run record the run's name but no version.
    """
    indexes: dict[str, int] = {}
    for run in reversed(use(RunLog).runs()):
        indexes.setdefault(run.info.name, indexes.setdefault(version_of(run.info), len(set(indexes.values()))))
    return indexes


def label(text: str, width: int = 40) -> str:
    """Shorten `text` to `width` characters and escape it, for display in a chart.

    Without escaping, Plotly would interpret HTML tags and %{...} templates in users' text.
    """
    return escape(shorten(text, width), quote=False).replace("%{", "%&#123;")


def plot(
    drawn: go.Figure | dict[str, Any], key: str, height: int, on_click: Callable[[Any], None] | None = None
) -> None:
    """Draw a chart. `on_click` is called with the `customdata` of the clicked point or bar."""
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
