"""The filter bar that several pages share. It reads the filters from the URL, and returns a `Filter` for the store."""

from contextlib import suppress
from dataclasses import replace

import streamlit as st

from ..core.backend import use
from ..core.display import shorten
from ..core.errors import CheckreinError
from ..evals.runs.run_log import RunLog
from ..tracing.queries.records import STATUSES, Filter, ScoreBound, check_key, check_status, parse_where
from . import view
from .bad_values import beside_box
from .elements import link
from .markup import Html, show, tag
from .period import ALL_TIME, PeriodBoxes
from .problem_search import problem_trace_ids
from .search_box import search_box

_ANY_VALUE = ">=-1e99"


def condition(key: str, value: str | None) -> str:
    """Return `key=value`, for use as the URL's `where` parameter. The syntax is that of the `--where` option."""
    return f"{key}={value or ''}"


def conditions_with(*added: str) -> list[str]:
    """Return the URL's `where` conditions plus `added`. An added condition replaces any that have the same key."""
    keys = {given.partition("=")[0] for given in added}
    return [*(given for given in view.get_all("where") if given.partition("=")[0] not in keys), *added]


def scores_with(added: str) -> list[str]:
    """Return the URL's `score` conditions plus the condition `added`, without duplicates."""
    return list(dict.fromkeys([*view.get_all("score"), added]))


def has_score(name: str) -> str:
    """Return a value for the URL's `score` parameter that selects every task that has the score `name`."""
    return name + _ANY_VALUE


def is_filtered() -> bool:
    return any(view.get(name) and (name, view.get(name)) != ("since", ALL_TIME) for name in view.FILTERS)


def period_filter(label: str, default: str = ALL_TIME) -> Filter:
    """Draw the boxes that choose a time period, without the rest of the filter bar. Return that period's filter."""
    return PeriodBoxes(label, st.columns(3), default).read()


def filter_bar(default_period: str = ALL_TIME) -> Filter:
    """Draw the filter widgets, and return the `Filter` that they describe.

    The widgets are drawn before their values are parsed. If a value is bad, the visitor can therefore still correct it.
    """
    search, *dates, run, status, more = st.container(key="filters").columns([2.3, 2, 2.2, 2.2, 2, 1.7, 2.7])
    with search:
        search_box()
    period = PeriodBoxes("Time", dates, default_period)
    with run:
        view.select("Run", "run", {"": "Any"} | {run.info.name: run.info.name for run in use(RunLog).runs()})
    with status:
        view.select("Status", "status", {"": "Any"} | {name: name for name in STATUSES})
    with more:
        refused = st.text_input("Add a filter", key="added", placeholder="user=u7  or  score:reward<1", on_change=_add)
        with beside_box(stops_page=False):
            _parse_typed(refused)
    if is_filtered():
        show(tag("div.chips", _chips(), link("Clear filters", view.here(**dict.fromkeys((*view.FILTERS, "offset"))))))

    in_period = period.read()
    with status, beside_box():
        check_status(view.get("status"))
    with more, beside_box():
        where, scores = _parse_where(view.get_all("where")), [*map(ScoreBound.parse, view.get_all("score"))]
    wanted = replace(
        in_period,
        where=where,
        run=view.get("run") or None,
        status=view.get("status") or None,
        scores=scores,
        text=view.get("q").strip() or None,
        failure=view.get("failure") or None,
    )
    problem_id = view.get("problem")
    return replace(wanted, trace_ids=problem_trace_ids(problem_id, wanted)) if problem_id else wanted


def _add() -> None:
    """Move the text in the box "Add a filter" to the URL. Invalid text stays in the box, to be corrected."""
    with suppress(CheckreinError):
        view.go(view.here(offset=None, **_parse_typed(st.session_state["added"])))
        st.session_state["added"] = ""


def _parse_typed(typed: str) -> view.Parts:
    """Parse `typed`, the text in the box "Add a filter", and return the URL parameters that apply that filter.

    The URL's existing conditions are kept. Raise CheckreinError if the text is not a valid filter.
    """
    typed = typed.strip()
    if typed.startswith("score:"):
        ScoreBound.parse(bound := typed.removeprefix("score:").strip())
        return {"score": scores_with(bound)}
    added = ["=".join(part.strip() for part in typed.split("=", 1))] if typed else []
    _parse_where(added)
    return {"where": [*view.get_all("where"), *added]}


def _parse_where(conditions: list[str]) -> dict[str, list[str | None]]:
    where = parse_where(conditions)
    for key in where:
        check_key(key)
    return where


def _chips() -> list[Html]:
    chips = []
    for name in ("where", "score", "failure", "problem"):
        for given in view.get_all(name):
            texts = {
                "where": given + "(none)" * given.endswith("="),
                "score": f"score {given.replace(_ANY_VALUE, ' (any value)')}",
            }
            text = texts.get(name, f"{name} {given}")
            rest = [other for other in view.get_all(name) if other != given]
            chips.append(link(f"{shorten(text, 60)}  ✕", view.here(**{name: rest}, offset=None), "chip.current"))
    return chips
