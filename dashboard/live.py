"""Pages that follow what is going on, with no reload."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import streamlit as st

from ..core.errors import CheckreinError

POLL_SECONDS = 3

T = TypeVar("T")


def followed(read: Callable[[], T]) -> T:
    """What `read` gives now. The page is drawn again whenever that changes."""
    seen, is_drawing = read(), True

    @st.fragment(run_every=POLL_SECONDS)
    def poll() -> None:
        with suppress(CheckreinError):  # a server that is away may come back
            if not is_drawing and read() != seen:
                st.rerun()

    with st.container(key="poll"):
        poll()
    is_drawing = False
    return seen
