"""Automatic refresh: a page is redrawn when its data changes, and hidden while the backend is unreachable."""

import time
from collections.abc import Callable
from typing import TypeVar

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from ..core.errors import AccessError, CheckreinError
from . import view
from .access import as_visitor, session_key
from .elements import with_code
from .markup import show, tag

POLL_SECONDS = 3
_CHECKS = "checks"

T = TypeVar("T")


def start() -> DeltaGenerator:
    """Forget the `redraw_when` conditions of the previous script run, and return a placeholder to pass to `watch`."""
    st.session_state[_CHECKS] = []
    return st.empty()


def read_and_watch(read: Callable[[], T]) -> T:
    """Return the result of `read()`, and redraw the page whenever that result changes."""
    seen = read()
    redraw_when(lambda: read() != seen)
    return seen


def redraw_when(is_outdated: Callable[[], bool]) -> None:
    """Redraw the page at the first poll at which `is_outdated()` is true."""
    st.session_state[_CHECKS].append(is_outdated)


def watch(place: DeltaGenerator) -> None:
    """Poll every `POLL_SECONDS` while the page is open, and show any connection problem in `place`.

    The page is redrawn when a `redraw_when` condition becomes true, or when the visitor's API key stops being valid.
    While the backend is unreachable, the page is hidden with CSS instead of being redrawn, so any typed input is kept.
    """
    checks, is_drawing = st.session_state[_CHECKS], True

    @st.fragment(run_every=POLL_SECONDS)
    def poll() -> None:
        try:
            if not is_drawing:
                with as_visitor(session_key()):
                    if any(is_outdated() for is_outdated in checks):
                        st.rerun()
        except AccessError:
            st.rerun()
        except CheckreinError as error:
            title = tag("b", "This page is hidden until it can be brought up to date.")
            show(tag("div.problem.outage", title, tag("div.text", with_code(str(error)))))
        else:  # the style sheet shows this if the connection drops, or the next poll is long overdue
            show(tag("div.silence", f"The dashboard has not answered since {view.format_time(time.time_ns())}."))

    with place.container(key="poll"):
        poll()
    is_drawing = False
