"""Reading and changing the current view: which page is shown, with which filters and selections.

The view is held entirely in the URL's query string, so every view can be linked to and restored.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, cast
from urllib.parse import parse_qs, urlencode
from zoneinfo import ZoneInfo

import streamlit as st

from ..core.errors import CheckreinError
from ..core.times import format_timestamp, parse_time_zone
from .link_times import link_time, pin_times

Value = str | int | Sequence[str] | None
Parts = dict[str, Value]

FILTERS = ("q", "since", "until", "run", "status", "where", "score", "failure", "problem")
CARRIED = (*FILTERS, "tz", "baseline", "candidate")  # parameters that links keep from page to page
LINKED_PROJECT = "linked-project"  # in the session state: the project that links name, or None for the default one


def get(name: str) -> str:
    return st.query_params.get(name, "")


def get_all(name: str) -> list[str]:
    return [value for value in st.query_params.get_all(name) if value]


def offset() -> int:
    """Return the number of rows to skip in the page's list."""
    return int(get("offset")) if get("offset").isdecimal() and len(get("offset")) < 10 else 0


def here(**changes: Value) -> str:
    """Return the URL of the current view with some parameters changed. None removes a parameter."""
    return _address({name: get_all(name) for name in st.query_params} | changes)


def to(page: str, /, **parts: Value) -> str:
    """Return the URL of a page, keeping the current filters."""
    carried = {name: get_all(name) for name in st.query_params if name in CARRIED}
    return _address({"page": page, "project": st.session_state.get(LINKED_PROJECT)} | carried | parts)


def to_unfiltered(page: str, /, **parts: Value) -> str:
    """Return the URL of a page, without the current filters."""
    return to(page, **(dict.fromkeys(FILTERS) | parts))


def go(address: str) -> None:
    """Navigate to a URL from a widget's callback."""
    st.query_params.from_dict(pin_times(parse_qs(address.removeprefix("?")), browser_zone()))


def pin_address() -> None:
    """Rewrite the current URL if it would select different tasks in a browser with another time zone.

    A visitor can then share the URL with anyone. `pin_times` describes the changes.
    """
    parameters = parse_qs(here().removeprefix("?"))
    if pin_times(parameters, browser_zone()) != parameters:
        go(here())


def select(
    label: str,
    name: str,
    options: Mapping[str, str],
    *,
    default: str = "",
    resets: Sequence[str] = (),
    typed: bool = False,
) -> str:
    """Draw a select box that is bound to the URL parameter `name`, and return its value.

    Args:
        label: The box's label.
        name: The URL parameter.
        options: The caption of each value.
        default: The value when the URL has none.
        resets: Other parameters to remove when the choice changes.
        typed: Whether a value that is not among the options may be typed.
    """
    value = get(name) or default
    texts = {**options} if value in options else {**options, value: value}
    st.selectbox(
        label,
        list(texts),
        format_func=lambda option: texts.get(option, option),
        accept_new_options=typed,
        key=name,
        on_change=_bind_widget(name, value, resets),
    )
    return value


def text_input(label: str, name: str, placeholder: str) -> str:
    """Draw a text input that is bound to the URL parameter `name`, and return its value."""
    st.text_input(label, key=name, placeholder=placeholder, on_change=_bind_widget(name, get(name), ()))
    return get(name)


def open_page(name: str) -> None:
    """Record that the page `name` is being drawn, and discard what other pages stored in `page_memory()`."""
    st.session_state["memory"] = {name: st.session_state.get("memory", {}).get(name, {})}


def page_memory() -> dict[str, Any]:
    """Return a dict in which the current page can keep state from one redraw to the next.

    The dict is discarded when the visitor reloads, or goes to another page.
    """
    (memory,) = st.session_state["memory"].values()
    return cast(dict[str, Any], memory)


def zone() -> ZoneInfo:
    """Return the page's time zone, which is the URL's `tz` or else the browser's."""
    with suppress(CheckreinError):
        if get("tz"):
            return parse_time_zone(get("tz"))
    return browser_zone()


def browser_zone() -> ZoneInfo:
    try:
        return parse_time_zone(st.context.timezone or "UTC")
    except CheckreinError:
        return ZoneInfo("UTC")


def format_time(time_ns: int) -> str:
    """Format a time in the page's zone, as "YYYY-MM-DD HH:MM:SS"."""
    return format_timestamp(time_ns, zone())


def between(start_ns: int, end_ns: int) -> Parts:
    """Return the URL parameters `since` and `until` that select the period from `start_ns` to `end_ns`."""
    return {"since": exact_time(start_ns), "until": exact_time(end_ns)}


def exact_time(time_ns: int) -> str:
    """Format `time_ns` for the URL parameter `since` or `until`, to the microsecond."""
    return link_time(time_ns)


def _bind_widget(name: str, value: str, resets: Sequence[str]) -> Callable[[], None]:
    """Set the widget whose key is `name` to `value`, and return an `on_change` callback for that widget.

    The callback writes the widget's new value to the URL parameter `name`. It also removes `offset` and the parameters
    in `resets` from the URL.
    """
    st.session_state[name] = value
    return lambda: go(here(**dict.fromkeys(["offset", *resets]), **{name: st.session_state[name]}))


def _address(parts: Mapping[str, Value]) -> str:
    return "?" + urlencode({name: value for name, value in parts.items() if value}, doseq=True)
