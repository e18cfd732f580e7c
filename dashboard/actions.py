"""Buttons that change stored data. Each click takes effect once, and a notice on the page reports its result.

Streamlit reruns the page's script on each click, and abandons that run if another click arrives. A click is therefore
handled in a callback, which holds the data that the visitor saw when clicking. The change itself runs in a thread,
which a rerun cannot interrupt.
"""

import logging
import secrets
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import streamlit as st

from ..core.errors import CheckreinError, describe_exception
from . import live, view
from .access import as_visitor, session_key
from .markup import Content, Html, show, tag

if TYPE_CHECKING:
    from ..core.settings import RoleScope


@dataclass(frozen=True)
class ActionResult:
    """The outcome of a button's action, which is shown to the visitor as a notice."""

    message: Content
    leads_to: Callable[[], str] | None = None  # returns the URL to show next
    failed: bool = False


Fields = Mapping[str, Any]
Change = Callable[[Fields], ActionResult]  # runs in a thread, so it must not call Streamlit


@dataclass
class _Click:
    form: str
    button: str
    address: str
    time_ns: int = field(default_factory=time.time_ns)
    finished: threading.Event = field(default_factory=threading.Event)
    result: ActionResult | None = None
    is_reported: bool = False


@dataclass
class _ActionState:
    clicks: dict[str, _Click] = field(default_factory=dict)  # by the button's key
    reported: Counter[str] = field(default_factory=Counter)  # the number of reported clicks, by button
    succeeded: Counter[str] = field(default_factory=Counter)  # the number of successful clicks, by form
    notices: list[Html] = field(default_factory=list)
    addresses: set[str] = field(default_factory=set)  # the URLs on which the notices stay visible


class Form:
    """A group of input widgets and buttons that act on one object, such as a task or a rollout.

    `subject` is a string that identifies that object uniquely. What the visitor typed is kept if a button's action
    fails. With `clears`, the inputs are reset when the action succeeds. `needs` is the scope that a person's role must
    have for the buttons to work. An API key needs the scope "admin" instead.
    """

    def __init__(self, subject: str, *, clears: bool = False, needs: "RoleScope" = "admin") -> None:
        self._subject, self._state, self._needs = subject, _state(), needs
        self._fields: dict[str, str] = {}
        self.key = f"{subject}-{self._state.succeeded[subject] if clears else 0}"

    def field(self, name: str) -> str:
        """Add an input called `name` to the form, and return the Streamlit `key` to give its widget.

        When a button of this form is clicked, its `change` function receives the widget's value as `fields[name]`.
        """
        return self._fields.setdefault(name, f"{self.key}-{name}")

    def select(self, label: str, name: str, options: Mapping[str, str]) -> str:
        """Draw a select box as the form's input `name`, and return the selected value.

        `options` maps each value to its caption. Typing in the box is disabled, because Streamlit discards typed text
        unless the visitor presses Enter.
        """
        return st.selectbox(
            label,
            list(options),
            format_func=lambda value: options.get(value, value),
            key=self.field(name),
            filter_mode=None,
        )

    def button(self, name: str, change: Change) -> dict[str, Any]:
        """Return the keyword arguments for a Streamlit button that runs `change` when clicked.

        The button ignores further clicks until the result of the first has been shown, so a double click acts once. It
        then gets a new widget key, which makes it work again.
        """
        button, visitor = f"{self._subject}-{name}", session_key()
        key = f"click-{button}-{self._state.reported[button]}"

        def on_click() -> None:
            fields = {name: st.session_state[widget] for name, widget in self._fields.items()}
            click = _Click(self._subject, button, view.here())
            if self._state.clicks.setdefault(key, click) is click:
                arguments = click, change, fields, visitor, self._needs
                threading.Thread(target=_perform, args=arguments, daemon=True).start()

        return {"key": key, "on_click": on_click}


def notice() -> None:
    """Show the results of the visitor's latest button clicks as notices.

    First wait for any action that was started at the current URL. The notices stay until the visitor navigates away.
    """
    state, here, place = _state(), view.here(), st.container(key="notice").empty()
    waiting = [click for click in list(state.clicks.values()) if not click.is_reported]
    for click in waiting:
        while click.address == here and not click.finished.wait(0.5):
            with place:  # drawing also lets Streamlit interrupt this run if the visitor has navigated away
                show(tag("div.notices", _progress(click)))
    if waiting:
        with as_visitor(session_key()):  # a result's `leads_to` may read the project's data
            _report(state, waiting, here)
    if here not in state.addresses:
        state.notices = []
    if running := [click for click in waiting if not click.is_reported]:
        live.redraw_when(lambda: any(click.result for click in running))
    with place:
        show(tag("div.notices", state.notices, map(_progress, running)))


def _state() -> _ActionState:
    state: _ActionState = st.session_state.setdefault("actions", _ActionState())
    return state


def _perform(click: _Click, change: Change, fields: Fields, visitor: str, needs: "RoleScope") -> None:
    try:
        with as_visitor(visitor, needs):
            click.result = change(fields)
    except CheckreinError as error:
        click.result = ActionResult(str(error), failed=True)
    except Exception as error:
        logging.getLogger(__name__).exception("A dashboard action failed")
        click.result = ActionResult(describe_exception(error), failed=True)
    click.finished.set()


def _report(state: _ActionState, clicks: list[_Click], here: str) -> None:
    """Create a notice for each of `clicks` whose action has finished.

    An action's result may name a URL to show next. If the visitor is still at the URL where they clicked, navigate to
    the new URL. Otherwise, put a link to it in the notice.
    """
    finished = [(click, click.result) for click in clicks if click.result]
    if not finished:
        return
    notices, destination = [], here
    for click, result in finished:
        onward = None
        if result.leads_to and click.address == here:
            destination = result.leads_to()
        elif result.leads_to:
            onward = [" ", tag("a", "Show it →", href=result.leads_to())]
        # The id makes a second notice with the same text a new element, so that it shows again.
        style, close = "problem" if result.failed else "done", tag("summary", "✕", title="Close")
        body = tag("div.text", result.message, onward)
        notices.append(tag(f"details.notice.{style}", close, body, open=True, id=f"n{secrets.token_hex(4)}"))
    state.notices, state.addresses = notices, {here, destination}
    for click, result in finished:
        click.is_reported = True
        state.reported[click.button] += 1
        state.succeeded[click.form] += not result.failed
    if destination != here:
        view.go(destination)
        st.rerun()


def _progress(click: _Click) -> Html:
    return tag("div.notice", f"Working on it since {view.format_time(click.time_ns)[-8:]}…")
