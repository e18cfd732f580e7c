"""The filter bar that several pages share. It reads the filters from the URL, and returns a `Filter` for the store."""

from dataclasses import replace

import streamlit as st

from ..core.backend import use
from ..core.display import shorten
from ..core.errors import CheckreinError
from ..core.times import parse_user_time
from ..evals.runs.run_log import RunLog
from ..tracing.queries.records import STATUSES, Filter, ScoreBound, parse_where
from . import view
from .elements import link
from .markup import Html, show, tag
from .problem_search import problem_trace_ids

ALL_TIME = "all"
PERIODS = {ALL_TIME: "All time", "1h": "Last hour", "24h": "Last 24 hours", "7d": "Last 7 days", "30d": "Last 30 days"}


def condition(key: str, value: str | None) -> str:
    """Return `key=value`, for use as the URL's `where` parameter. The syntax is that of the `--where` option."""
    return f"{key}={value or ''}"


def conditions_with(*added: str) -> list[str]:
    """Return the URL's `where` conditions, with `added` replacing any that have the same key."""
    keys = {given.partition("=")[0] for given in added}
    return [*(given for given in view.get_all("where") if given.partition("=")[0] not in keys), *added]


def is_filtered() -> bool:
    return any(view.get(name) and (name, view.get(name)) != ("since", ALL_TIME) for name in view.FILTERS)


def period_filter(label: str, default: str = ALL_TIME) -> Filter:
    """Draw only the time period's selector, and return its filter."""
    return _in_period(_choose_period(label, default))


def filter_bar(default_period: str = ALL_TIME) -> Filter:
    """Draw the filter widgets, and return the `Filter` that they describe.

    The widgets are drawn before their values are parsed. If parsing raises, the visitor can therefore still remove the
    invalid filter.
    """
    search, period, run, status, more = st.columns([3, 2, 2.6, 1.8, 3])
    with search:
        view.text_input("Search", "q", "Text in any message")
    with period:
        since = _choose_period("Time", default_period)
    with run:
        view.select("Run", "run", {"": "Any"} | {run.info.name: run.info.name for run in use(RunLog).runs()})
    with status:
        view.select("Status", "status", {"": "Any"} | {name: name for name in STATUSES})
    with more:
        st.text_input("Add a filter", key="added", placeholder="user=u7  or  score:reward<1", on_change=_add)
    if is_filtered():
        show(tag("div.chips", _chips(), link("Clear filters", view.here(**dict.fromkeys((*view.FILTERS, "offset"))))))
    return _from_view(since)


def _choose_period(label: str, default: str) -> str:
    given = view.get("since")
    own = {given: f"From {_clock_text(given)}"} if given and given not in PERIODS else {}
    return view.select(label, "since", PERIODS | own, default=default, resets=["until"])


def _clock_text(given: str, end_of_day: bool = False) -> str:
    try:
        return view.format_time(parse_user_time(given, view.zone(), end_of_day))[5:-3]
    except (CheckreinError, ValueError, OverflowError):  # `_in_period` reports the error
        return given


def _add() -> None:
    typed, st.session_state["added"] = st.session_state["added"].strip(), ""
    if typed.startswith("score:"):
        view.go(view.here(offset=None, score=[*view.get_all("score"), typed.removeprefix("score:").strip()]))
    elif typed:
        view.go(
            view.here(
                offset=None, where=[*view.get_all("where"), "=".join(part.strip() for part in typed.split("=", 1))]
            )
        )


def _chips() -> list[Html]:
    chips = []
    for name in ("until", "where", "score", "failure", "problem"):
        for given in view.get_all(name):
            texts = {"until": f"until {_clock_text(given, True)}", "where": given + "(none)" * given.endswith("=")}
            text = texts.get(name, f"{name} {given}")
            rest = [other for other in view.get_all(name) if other != given]
            chips.append(link(f"{shorten(text, 60)}  ✕", view.here(**{name: rest}, offset=None), "chip.current"))
    return chips


def _in_period(since: str) -> Filter:
    zone, until = view.zone(), view.get("until")
    return Filter(
        since_ns=None if since == ALL_TIME else parse_user_time(since, zone),
        until_ns=parse_user_time(until, zone, end_of_day=True) if until else None,
        time_zone=zone.key,
    )


def _from_view(since: str) -> Filter:
    wanted = replace(
        _in_period(since),
        where=parse_where(view.get_all("where")),
        run=view.get("run") or None,
        status=view.get("status") or None,
        scores=[ScoreBound.parse(given) for given in view.get_all("score")],
        text=view.get("q").strip() or None,
        failure=view.get("failure") or None,
    )
    problem_id = view.get("problem")
    return replace(wanted, trace_ids=problem_trace_ids(problem_id, wanted)) if problem_id else wanted
