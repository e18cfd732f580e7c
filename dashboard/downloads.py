"""Download buttons, and the record of which projects each downloadable file belongs to.

Streamlit serves a file to anyone who knows its URL. So this module records each file's digest, with the project whose
page offered the file. If the dashboard requires sign-in, `gate` uses that record to serve a file only to visitors who
may read that project.
"""

import hashlib
from collections.abc import Callable
from typing import Any

import streamlit as st

from ..core.access import current_caller
from .access import as_visitor, session_key
from .sessions import ExpiringValues

_projects = ExpiringValues[set[str]](limit=2_000)  # the projects that offered each file, by the file's digest


def download_button(label: str, content: str | Callable[[], str], name: str, mime: str, **options: Any) -> None:
    """Draw a button that downloads `content` as the file `name`.

    `content` is the file's text, or a function that returns the text. Such a function is called only when the button is
    clicked, and runs with the visitor's permissions. `options` are passed to `st.download_button`.
    """
    visitor, project = session_key(), current_caller().project

    def note(text: str) -> str:
        digest = _digest(text.encode())
        _projects.add({project, *(_projects.get(digest) or ())}, name=digest)
        return text

    def make() -> str:
        with as_visitor(visitor):
            return note(content if isinstance(content, str) else content())

    st.download_button(
        label, note(content) if isinstance(content, str) else make, name, mime, on_click="ignore", **options
    )


def projects_of(content: bytes) -> set[str]:
    """Return the projects whose pages offered a file with this content."""
    return _projects.get(_digest(content)) or set()


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
