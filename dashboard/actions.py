"""Changing things. Every change goes through `perform`, which asks for the admin scope and says what came of it."""

import secrets
from collections.abc import Callable

import streamlit as st

from ..core.errors import CheckreinError
from . import view
from .access import require
from .markup import Content, show, tag

_NOTICE = "notice"


def perform(change: Callable[[str], Content]) -> None:
    """`change` is given who is acting, and returns what to tell them. The page is then drawn again."""
    try:
        style, words = "done", change(require("admin"))
    except CheckreinError as error:
        style, words = "problem", str(error)
    close = tag("summary", "✕", title="Close")
    # The id makes a second notice with the same words a new element, so that it shows again.
    said = tag(f"details.notice.{style}", close, tag("div.text", words), open=True, id=f"n{secrets.token_hex(4)}")
    st.session_state[_NOTICE] = view.here(), said
    st.rerun()


def notice() -> None:
    """What came of the latest change, for as long as the view stays."""
    address, said = st.session_state.get(_NOTICE, (None, None))
    if address != view.here():
        st.session_state.pop(_NOTICE, None)
        said = None
    with st.container(key=_NOTICE):
        show(said)
