"""Okabe and Ito's colours, which colour-blind people can tell apart, on light and dark backgrounds alike."""

import streamlit as st

from ..core.backend import use
from ..core.workspace import current_workspace
from ..evals.run_log import RunLog
from ..evals.trial import RunInfo

BLUE, ORANGE, GREEN, PURPLE, SKY, VERMILION = "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"
GREY = "#8c939d"
SERIES = (SKY, ORANGE, GREEN, VERMILION, PURPLE, BLUE)


def colour_of(key: str, value: str) -> str:
    """A value of a key, such as a version, keeps one colour on every page for as long as the dashboard runs."""
    places = _places(str(current_workspace().home), key)
    return SERIES[places.setdefault(value, len(places)) % len(SERIES)]


def version_of(run: RunInfo) -> str:
    return run.version or run.name


@st.cache_resource(show_spinner=False)
def _places(home: str, key: str) -> dict[str, int]:
    """Versions that have runs come first, oldest first, so they keep their colours after a restart too."""
    known = [version_of(run.info) for run in reversed(use(RunLog).runs())] if key == "version" else []
    return {value: place for place, value in enumerate(dict.fromkeys(known))}
