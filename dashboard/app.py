"""The table of pages, and the code that all pages share: styles, sign-in, navigation and error handling."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import streamlit as st

from ..core.errors import AccessError, CheckreinError, NotFoundError, UnavailableError, describe_exception
from . import access, actions, live, view
from .elements import error_box, link
from .markup import show, tag
from .pages import (
    case,
    compare,
    cost,
    datasets,
    decisions,
    diff,
    judge,
    label,
    overview,
    problem,
    problems,
    prompts,
    replay,
    review,
    rollouts,
    run,
    runs,
    sql,
    trace,
    traces,
)
from .panels import welcome
from .period import zone_note

_HERE = Path(__file__).parent


@dataclass(frozen=True)
class Page:
    """A dashboard page. `PAGES` maps each value of the URL's `page` parameter to a `Page`."""

    title: str
    draw: Callable[[], None]
    under: str | None = None  # for a page with no tab of its own, the page whose tab is highlighted


PAGES = {
    "overview": Page("Overview", overview.draw),
    "problems": Page("Problems", problems.draw),
    "problem": Page("Problem", problem.draw, under="problems"),
    "traces": Page("Traces", traces.draw),
    "trace": Page("Trace", trace.draw, under="traces"),
    "replay": Page("Replay", replay.draw, under="traces"),
    "diff": Page("Diff", diff.draw, under="traces"),
    "cost": Page("Cost", cost.draw),
    "datasets": Page("Datasets", datasets.draw),
    "case": Page("Case", case.draw, under="datasets"),
    "runs": Page("Runs", runs.draw),
    "run": Page("Run", run.draw, under="runs"),
    "compare": Page("Compare", compare.draw),
    "rollouts": Page("Rollouts", rollouts.draw),
    "prompts": Page("Prompts", prompts.draw),
    "review": Page("Review", review.draw),
    "decisions": Page("Decided calls", decisions.draw, under="review"),
    "label": Page("Label", label.draw, under="review"),
    "judge": Page("Judge", judge.draw, under="review"),
    "sql": Page("SQL", sql.draw),
}


def draw() -> None:
    """Draw the page that the URL names. Streamlit calls this on every run of its script."""
    st.set_page_config(page_title="checkrein", layout="wide")
    st.html(_HERE / "style.css")
    st.html(_HERE / "phone.css")
    scripts = "".join((_HERE / name).read_text(encoding="utf-8") for name in ("links.js", "clicks.js"))
    st.html(f"<script>{scripts}</script>", unsafe_allow_javascript=True)
    poll = live.start()
    try:
        if not access.admit():
            return
        view.pin_address()
        name = view.get("page") or "overview"
        page = PAGES.get(name)
        _navigation_bar(page.under or name if page else None)
        welcome.demo_banner()
        if page is None:
            raise NotFoundError(f"There is no page named {name!r}. Choose one above.")
        st.set_page_config(page_title=f"{page.title} · checkrein")
        view.open_page(name)
        actions.notice()
        with access.as_visitor(access.session_key()), st.container(key=f"page-{name}"):
            page.draw()
    except AccessError as error:
        show(error_box(str(error)))
        return
    except UnavailableError as error:
        show(error_box(str(error)))
        live.redraw_when(lambda: True)  # as soon as the backend answers a poll
    except CheckreinError as error:
        show(error_box(str(error)))
    except Exception as error:
        logging.getLogger(__name__).exception("A page failed")
        show(error_box(describe_exception(error)))
    live.watch(poll)


def _navigation_bar(current: str | None) -> None:
    tabs = [
        link(page.title, view.to(name), "current" if name == current else "")
        for name, page in PAGES.items()
        if not page.under
    ]
    show(tag("nav", tag("span.brand", "checkrein"), tabs, tag("span.muted.zone", zone_note())))
