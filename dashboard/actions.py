"""Buttons that change things. A click acts once, on what the page showed, and a notice says what came of it.

Streamlit runs the script again at each click, and abandons that run at the next one. So a click is taken in a callback,
which belongs to the page that the person saw, and its change runs in a thread, which no later run can cut short.
"""

import logging
import secrets
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import streamlit as st

from ..core.errors import CheckreinError, describe_exception
from . import live, view
from .access import as_visitor, visitors_key
from .markup import Content, Html, show, tag


@dataclass(frozen=True)
class ActionResult:
    words: Content
    leads_to: Callable[[], str] | None = None  # gives the address to show next
    failed: bool = False


Fields = Mapping[str, Any]
Change = Callable[[Fields], ActionResult]  # it runs outside the script, so it must not call Streamlit


@dataclass
class _Click:
    form: str
    button: str
    address: str
    time_ns: int = field(default_factory=time.time_ns)
    finished: threading.Event = field(default_factory=threading.Event)
    outcome: ActionResult | None = None
    is_reported: bool = False


@dataclass
class _ActionState:
    clicks: dict[str, _Click] = field(default_factory=dict)  # by the button's key
    reported: Counter[str] = field(default_factory=Counter)  # by button
    succeeded: Counter[str] = field(default_factory=Counter)  # by form
    notices: list[Html] = field(default_factory=list)
    addresses: set[str] = field(default_factory=set)  # the views that show those notices


class Form:
    """The fields and buttons that act on one thing, which `subject` names exactly.

    What was typed stays after a failure. With `clears`, the fields are reset after a success.
    """

    def __init__(self, subject: str, *, clears: bool = False) -> None:
        self._subject, self._session = subject, _session()
        self._fields: dict[str, str] = {}
        self.key = f"{subject}-{self._session.succeeded[subject] if clears else 0}"

    def field(self, name: str) -> str:
        """Return the key for a widget, whose value a change gets under `name`."""
        return self._fields.setdefault(name, f"{self.key}-{name}")

    def select(self, label: str, name: str, options: Mapping[str, str]) -> str:
        """Draw a select box, given each value's text. It takes no typing, which it would drop without an Enter."""
        return st.selectbox(
            label,
            list(options),
            format_func=lambda value: options.get(value, value),
            key=self.field(name),
            filter_mode=None,
        )

    def button(self, name: str, change: Change) -> dict[str, Any]:
        """Return the arguments for a button. Each key takes one click, and the next comes with that click's notice."""
        button, secret = f"{self._subject}-{name}", visitors_key()
        key = f"click-{button}-{self._session.reported[button]}"

        def take() -> None:
            fields = {name: st.session_state[widget] for name, widget in self._fields.items()}
            click = _Click(self._subject, button, view.here())
            if self._session.clicks.setdefault(key, click) is click:
                threading.Thread(target=_perform, args=(click, change, fields, secret), daemon=True).start()

        return {"key": key, "on_click": take}


def notice() -> None:
    """Wait for the clicks made in this view, and say what came of the latest, for as long as the view stays."""
    session, here, place = _session(), view.here(), st.container(key="notice").empty()
    waiting = [click for click in list(session.clicks.values()) if not click.is_reported]
    for click in waiting:
        while click.address == here and not click.finished.wait(0.5):
            with place:  # drawing also lets Streamlit end this run, if the person has gone elsewhere
                show(tag("div.notices", _progress(click)))
    _report(session, waiting, here)
    if here not in session.addresses:
        session.notices = []
    if running := [click for click in waiting if not click.is_reported]:
        live.redraw_when(lambda: any(click.outcome for click in running))
    with place:
        show(tag("div.notices", session.notices, map(_progress, running)))


def _session() -> _ActionState:
    session: _ActionState = st.session_state.setdefault("actions", _ActionState())
    return session


def _perform(click: _Click, change: Change, fields: Fields, secret: str) -> None:
    try:
        with as_visitor(secret, to_change=True):
            click.outcome = change(fields)
    except CheckreinError as error:
        click.outcome = ActionResult(str(error), failed=True)
    except Exception as error:
        logging.getLogger(__name__).exception("A change failed")
        click.outcome = ActionResult(describe_exception(error), failed=True)
    click.finished.set()


def _report(session: _ActionState, clicks: list[_Click], here: str) -> None:
    """Turn the finished clicks into notices, and follow where they lead, unless the person has moved on."""
    finished = [(click, click.outcome) for click in clicks if click.outcome]
    if not finished:
        return
    notices, destination = [], here
    for click, outcome in finished:
        onward = None
        if outcome.leads_to and click.address == here:
            destination = outcome.leads_to()
        elif outcome.leads_to:
            onward = [" ", tag("a", "Show it →", href=outcome.leads_to())]
        # The id makes a second notice with the same words a new element, so that it shows again.
        style, close = "problem" if outcome.failed else "done", tag("summary", "✕", title="Close")
        words = tag("div.text", outcome.words, onward)
        notices.append(tag(f"details.notice.{style}", close, words, open=True, id=f"n{secrets.token_hex(4)}"))
    session.notices, session.addresses = notices, {here, destination}
    for click, outcome in finished:
        click.is_reported = True
        session.reported[click.button] += 1
        session.succeeded[click.form] += not outcome.failed
    if destination != here:
        view.go(destination)
        st.rerun()


def _progress(click: _Click) -> Html:
    return tag("div.notice", f"Working on it since {view.moment(click.time_ns)[-8:]}…")
