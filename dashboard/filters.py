"""The filters that pages share: read from the URL, drawn as a bar, and given to the store."""

import streamlit as st

from ..core.backend import use
from ..core.display import shorten
from ..core.errors import CheckreinError
from ..core.times import parse_moment
from ..evals.run_log import RunLog
from ..tracing.queries import STATUSES, Filter, ScoreBound
from . import view
from .markup import Html, show, tag
from .parts import link

_PERIODS = {"": "All time", "1h": "Last hour", "24h": "Last 24 hours", "7d": "Last 7 days", "30d": "Last 30 days"}


def condition(key: str, value: str | None) -> str:
    """A `where` of the URL, written as on the command line."""
    return f"{key}={value or ''}"


def narrowed(*added: str) -> list[str]:
    """The view's conditions, with these in place of any on their keys."""
    keys = {given.partition("=")[0] for given in added}
    return [*(given for given in view.get_all("where") if given.partition("=")[0] not in keys), *added]


def is_filtered() -> bool:
    return any(view.get(name) for name in view.FILTERS)


def filter_bar() -> Filter:
    """Draw the filters, and return them. They are drawn first, so that a bad one can be removed."""
    search, period, run, status, more = st.columns([3, 2, 2.6, 1.8, 3])
    with search:
        view.type_in("Search", "q", "Text in any message")
    with period:
        view.choose("Time", "since", _PERIODS)
    with run:
        view.choose("Run", "run", {"": "Any"} | {run.info.name: run.info.name for run in use(RunLog).runs()})
    with status:
        view.choose("Status", "status", {"": "Any"} | {name: name for name in STATUSES})
    with more:
        st.text_input("Add a filter", key="added", placeholder="user=u7  or  score:reward<1", on_change=_add)
    if is_filtered():
        show(tag("div.chips", _chips(), link("Clear filters", view.here(**dict.fromkeys((*view.FILTERS, "offset"))))))
    return _from_view()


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
    for name in ("where", "score"):
        for given in view.get_all(name):
            text = f"score {given}" if name == "score" else given + "(none)" * given.endswith("=")
            rest = [other for other in view.get_all(name) if other != given]
            chips.append(link(f"{shorten(text, 60)}  ✕", view.here(**{name: rest}, offset=None), "chip.current"))
    return chips


def _from_view() -> Filter:
    where: dict[str, list[str | None]] = {}
    for given in view.get_all("where"):
        key, equals, value = given.partition("=")
        if not equals:
            raise CheckreinError(f"The filter {given!r} has no value. Remove it, and write one such as user=u7.")
        where.setdefault(key, []).append(value or None)
    return Filter(
        since_ns=parse_moment(view.get("since"), view.zone()) if view.get("since") else None,
        where=where,
        run=view.get("run") or None,
        status=view.get("status") or None,
        scores=[ScoreBound.parse(given) for given in view.get_all("score")],
        text=view.get("q").strip() or None,
        time_zone=view.zone().key,
    )
