"""Download buttons. A file can be fetched only by visitors of the project whose page made it.

Streamlit serves a file to anyone who knows its URL. So each file's digest is noted here with its project, and `gate`
refuses every other file.
"""

import hashlib
from collections.abc import Callable
from typing import Any

import streamlit as st

from ..core.access import current_caller
from .access import as_visitor, session_key
from .sessions import ExpiringValues

_projects = ExpiringValues[set[str]](limit=2_000)  # by the digest of a file


def download_button(label: str, content: str | Callable[[], str], name: str, mime: str, **options: Any) -> None:
    """Draw a button that downloads `content` as the file `name`. A function is called on the click, as the visitor."""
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
