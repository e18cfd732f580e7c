"""Safe HTML. All HTML is built with `tag`, which escapes everything that is not `Html` already.

Streamlit interprets Markdown in nearly every label and message. So there are only three safe ways to show text that
users wrote: with this module, as an option of a select box, or with `charts.label`.
"""

from collections.abc import Iterable
from html import escape
from typing import TypeAlias

import streamlit as st


class Html(str):
    """Markup that `tag` built, and that is not escaped again."""


Content: TypeAlias = "str | Iterable[Content] | None"


def tag(selector: str, *content: Content, **attributes: str | bool | None) -> Html:
    """Build an HTML element, as in `tag("a.chip", text, href=address)`.

    `selector` is the element's name and its CSS classes, joined by dots. It is not fully escaped, so it must never hold
    text that users wrote.
    """
    name, *classes = selector.split(".")
    given = {"class": " ".join(filter(None, classes))} | attributes
    written = "".join(f' {key.replace("_", "-")}="{escape(str(value))}"' for key, value in given.items() if value)
    return Html(f"<{name}{written}>{_join(content)}</{name}>")


def show(*content: Content) -> None:
    """Draw content on the page."""
    st.html(tag("div.cr", content))


def _join(content: Content) -> str:
    if content is None:
        return ""
    if isinstance(content, str):
        return content if isinstance(content, Html) else escape(content.encode(errors="replace").decode())
    return "".join(map(_join, content))
