"""The view is the URL's query and nothing else, so every view can be linked to and restored."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any, cast
from urllib.parse import parse_qs, urlencode
from zoneinfo import ZoneInfo

import streamlit as st

from ..core.errors import CheckreinError
from ..core.times import format_timestamp, parse_time_zone

Value = str | int | Sequence[str] | None
Parts = dict[str, Value]

FILTERS = ("q", "since", "until", "run", "status", "where", "score", "failure")
CARRIED = (*FILTERS, "baseline", "candidate")  # from page to page


def get(name: str) -> str:
    return st.query_params.get(name, "")


def get_all(name: str) -> list[str]:
    return [value for value in st.query_params.get_all(name) if value]


def offset() -> int:
    """How many rows of the page's list come before those shown."""
    return int(get("offset")) if get("offset").isdecimal() and len(get("offset")) < 10 else 0


def here(**changes: Value) -> str:
    """The address of this view with some parts changed. None removes a part."""
    return _address({name: get_all(name) for name in st.query_params} | changes)


def to(page: str, /, **parts: Value) -> str:
    """The address of a page, with the filters that are set."""
    return _address({"page": page} | {name: get_all(name) for name in st.query_params if name in CARRIED} | parts)


def to_unfiltered(page: str, /, **parts: Value) -> str:
    return to(page, **(dict.fromkeys(FILTERS) | parts))


def go(address: str) -> None:
    """Follow an address from a widget's callback."""
    st.query_params.from_dict(parse_qs(address.removeprefix("?")))


def choose(
    label: str,
    name: str,
    options: Mapping[str, str],
    *,
    default: str = "",
    resets: Sequence[str] = (),
    typed: bool = False,
) -> str:
    """A select box for one part of the URL. `options` gives each value's text. With `typed`, any other may be typed."""
    value = get(name) or default
    texts = {**options} if value in options else {**options, value: value}
    st.selectbox(
        label,
        list(texts),
        format_func=lambda option: texts.get(option, option),
        accept_new_options=typed,
        key=name,
        on_change=_follow(name, value, resets),
    )
    return value


def type_in(label: str, name: str, placeholder: str) -> str:
    st.text_input(label, key=name, placeholder=placeholder, on_change=_follow(name, get(name), ()))
    return get(name)


def open_page(name: str) -> None:
    """Note which page is being drawn. The memory of any other page is dropped."""
    st.session_state["memory"] = {name: st.session_state.get("memory", {}).get(name, {})}


def page_memory() -> dict[str, Any]:
    """Return a dict that lasts until the visitor reloads, or goes to another page."""
    (memory,) = st.session_state["memory"].values()
    return cast(dict[str, Any], memory)


def zone() -> ZoneInfo:
    """The viewer's time zone."""
    try:
        return parse_time_zone(st.context.timezone or "UTC")
    except CheckreinError:
        return ZoneInfo("UTC")


def moment(time_ns: int) -> str:
    return format_timestamp(time_ns, zone())


def local(time_ns: int) -> datetime:
    """A time as the viewer's clock shows it, for a chart's axis."""
    return datetime.fromtimestamp(time_ns / 1e9, zone()).replace(tzinfo=None)


def between(start_ns: int, end_ns: int) -> Parts:
    """The parts of an address for a stretch of time, which mean the same in any viewer's zone."""
    seconds = {"since": start_ns // 10**9, "until": -(-end_ns // 10**9)}
    return {name: datetime.fromtimestamp(second, zone()).isoformat() for name, second in seconds.items()}


def _follow(name: str, value: str, resets: Sequence[str]) -> Callable[[], None]:
    """Set a widget from the URL, and return the callback that sets the URL from the widget."""
    st.session_state[name] = value
    return lambda: go(here(**dict.fromkeys(["offset", *resets]), **{name: st.session_state[name]}))


def _address(parts: Mapping[str, Value]) -> str:
    return "?" + urlencode({name: value for name, value in parts.items() if value}, doseq=True)
