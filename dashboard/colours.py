"""Okabe and Ito's colours, which colour-blind people can tell apart, on light and dark backgrounds alike."""

import streamlit as st
from plotly.colors import hex_to_rgb

from ..core.backend import use
from ..core.workspace import current_workspace
from ..evals.runs.run_log import RunLog
from ..evals.runs.trial import RunInfo

BLUE, ORANGE, GREEN, PURPLE, SKY, VERMILION = "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"
GREY = "#8c939d"
SERIES = (SKY, ORANGE, GREEN, VERMILION, PURPLE, BLUE)


def colour_of(version: str) -> str:
    """A version keeps one colour on every page for as long as the dashboard runs."""
    places = _places(str(current_workspace().home))
    return SERIES[places.setdefault(version, len(set(places.values()))) % len(SERIES)]


def translucent(colour: str) -> str:
    return f"rgba{(*hex_to_rgb(colour), 0.2)}"


def version_of(run: RunInfo) -> str:
    return run.version or run.name


@st.cache_resource(show_spinner=False)
def _places(home: str) -> dict[str, int]:
    """Versions that have runs come first, oldest first, so they keep their colours after a restart too.

    A run's name stands for its version, since the traces of an imported run name only the run.
    """
    places: dict[str, int] = {}
    for run in reversed(use(RunLog).runs()):
        places.setdefault(run.info.name, places.setdefault(version_of(run.info), len(set(places.values()))))
    return places
