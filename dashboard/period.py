"""The three input boxes that choose a page's time period: a list of recent periods, a "From" box and a "To" box."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from ..core.errors import CheckreinError
from ..core.times import parse_time_zone
from ..tracing.queries.records import Filter
from . import view
from .bad_values import beside_box
from .elements import link
from .link_times import as_instant, link_time, parse_limit, to_datetime
from .markup import Content

ALL_TIME = "all"
PERIODS = {
    ALL_TIME: "All time",
    "1h": "Last hour",
    "24h": "Last 24 hours",
    "7d": "Last 7 days",
    "14d": "Last 14 days",
    "30d": "Last 30 days",
}
_CUSTOM = "custom"
_MINUTE_NS = 60 * 10**9


class PeriodBoxes:
    """The three boxes that choose a time period. Creating this object draws them, one in each of `columns`.

    `label` is the label of the first box, which lists the recent periods. `default` is the key in `PERIODS` to use if
    the URL names no period.
    """

    def __init__(self, label: str, columns: Sequence[DeltaGenerator], default: str) -> None:
        self._chooser, self._start, self._end = columns
        self._since, self._until = since_in_view(default), view.get("until")
        self._is_listed = self._since in PERIODS and not self._until
        options = PERIODS if self._is_listed else PERIODS | {_CUSTOM: "Custom"}
        st.session_state["period"] = self._since if self._is_listed else _CUSTOM
        st.session_state["since"] = "" if self._is_listed or self._since == ALL_TIME else _box_text(self._since)
        st.session_state["until"] = _box_text(self._until)
        start = _box_text(self._listed_start()) if self._is_listed and self._since != ALL_TIME else "YYYY-MM-DD HH:MM"
        self._chooser.selectbox(
            label, list(options), format_func=lambda name: options.get(name, name), key="period", on_change=_choose
        )
        self._start.text_input("From", key="since", placeholder=start, on_change=_type_start)
        self._end.text_input("To", key="until", placeholder="Now", on_change=self._type_end)

    def read(self) -> Filter:
        """Return the chosen period as a filter.

        If a value is invalid, show the error beside its box, and raise CheckreinError so that the rest of the page is
        not drawn.
        """
        zone = view.zone()
        with self._chooser, beside_box():
            parse_time_zone(view.get("tz") or zone.key)
        with self._start, beside_box():
            since_ns = None if self._since == ALL_TIME else parse_limit("since", self._since, zone)
        with self._end, beside_box():
            until_ns = parse_limit("until", self._until, zone) if self._until else None
            if since_ns is not None and until_ns is not None and until_ns < since_ns:
                raise CheckreinError("To is earlier than From.")
        return Filter(since_ns, until_ns, time_zone=zone.key)

    def _listed_start(self) -> str:
        """Return the time at which the selected recent period, such as "24h", begins.

        The time is rounded down to the minute, and formatted for the URL parameter `since`.
        """
        return link_time(parse_limit("since", self._since, view.zone()) // _MINUTE_NS * _MINUTE_NS)

    def _type_end(self) -> None:
        """Put the time that the visitor typed in the "To" box into the URL.

        If a recent period such as "24h" was selected, `since` becomes the exact time at which that period begins. But
        if the typed end is not later than that time, `since` becomes `ALL_TIME`.
        """
        since, until, zone = view.get("since") or self._since, _typed("until"), view.zone()
        if self._is_listed and since == self._since != ALL_TIME:  # the visitor may have just changed From too
            start = self._listed_start()
            with suppress(CheckreinError):  # `read` reports a bad end
                since = start if parse_limit("since", start, zone) < parse_limit("until", until, zone) else ALL_TIME
        view.go(view.here(since=since, until=until, offset=None))


def since_in_view(default: str) -> str:
    """Return the URL's `since` parameter, which gives the start of the page's period.

    If the URL has `until` but no `since`, return `ALL_TIME`. If it has neither, return `default`.
    """
    return view.get("since") or (ALL_TIME if view.get("until") else default)


def zone_note() -> Content:
    """Return a note that names the time zone in which the page shows times.

    If the URL sets a zone other than the browser's, the note has a link that switches to the browser's zone.
    """
    own = view.browser_zone().key
    back = [" · ", link(f"Use {own}", view.here(tz=None))] if view.get("tz") not in ("", own) else None
    return [f"Times in {view.zone().key}", back]


def _choose() -> None:
    if st.session_state["period"] != _CUSTOM:
        view.go(view.here(since=st.session_state["period"], until=None, offset=None))


def _type_start() -> None:
    view.go(view.here(since=_typed("since") or ALL_TIME, offset=None))


def _typed(name: str) -> str:
    return as_instant(name, st.session_state[name], view.zone())


def _box_text(given: str) -> str:
    """Return the text to show in the "From" or "To" box for `given`, the URL's `since` or `until`.

    A time is shown in the page's time zone. Its UTC offset is shown only if the local time occurs twice, as it does
    when the clocks go back. An age such as 24h, or text that is not a time, is returned unchanged.
    """
    try:
        datetime.fromisoformat(given)
        moment = to_datetime(parse_limit("since", given, view.zone()), view.zone())
    except ValueError:
        return given
    if moment.replace(fold=0).utcoffset() == moment.replace(fold=1).utcoffset():
        moment = moment.replace(tzinfo=None)
    return moment.isoformat(" ", "auto" if moment.second or moment.microsecond else "minutes")
