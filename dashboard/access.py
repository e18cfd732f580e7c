"""Checking whether a visitor may see a page, and running the page's code with that visitor's permissions.

This module also draws the sign-in form, and the line that shows who is signed in.
"""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING
from urllib.parse import urlencode

import streamlit as st

from ..core.access import DEFAULT_PROJECT, Caller, check_scopes, current_caller
from ..core.backend import use, using_key
from ..core.errors import AccessError
from ..core.keys import Keys
from ..core.projects import acting_as
from . import sessions, view
from .elements import page_header
from .launch import KEYS_VARIABLE, PUBLIC_URL_VARIABLE
from .markup import Content, Html, show, tag
from .people import sign_in_settings
from .sessions import VisitorSession

if TYPE_CHECKING:
    from ..core.settings import RoleScope

TICKET_SECONDS = 600
ROLE_POLL_SECONDS = 3
_TOKEN, _TICKET, _VISITOR = "token", "ticket", "visitor"  # in Streamlit's session state


def admit() -> bool:
    """Return whether the visitor may view the dashboard, which is always True if it needs no sign-in.

    If it needs sign-in, an admitted visitor is shown who is signed in. Any other visitor is shown the sign-in form, or
    the reason why they have no access.
    """
    if not requires_sign_in():
        return True
    token = st.session_state.get(_TOKEN) or st.context.cookies.get(sessions.cookie_name(), "")
    asked, session = f"{token}:{view.get('project')}", None
    try:
        session = sessions.find(token)
        with as_visitor(asked):
            caller = use(Keys).caller()
    except AccessError as error:
        _switch_visitor("")
        if session and session.person:
            _show_refusal(session, str(error), asked)
        else:
            _show_sign_in(str(error) if session else None)
        return False
    _switch_visitor(f"{token}:{caller.project}")
    st.session_state[view.LINKED_PROJECT] = None if caller.project == DEFAULT_PROJECT else caller.project
    if caller.project != DEFAULT_PROJECT and not view.get("project"):
        st.query_params["project"] = caller.project  # so that a copied address names the project
    _set_cookie()
    show(_signed_in_line(session, caller) if session else None)
    return True


def session_key() -> str:
    """Return the string that identifies the current visitor and their project, in the form that `as_visitor` takes."""
    return str(st.session_state.get(_VISITOR, ""))


@contextmanager
def as_visitor(visitor: str, needs: "RoleScope" = "read") -> Iterator[None]:
    """Run the `with` block with a visitor's permissions, in the visitor's project.

    `visitor` has the form "TOKEN:PROJECT", where TOKEN is the token of the visitor's session. If PROJECT is empty, the
    project of the visitor's API key is used, or the first project in which the visitor has a role.

    Raise `AccessError` if the visitor lacks the scope `needs`. A visitor who signed in with an API key must have the
    scope "admin" whenever `needs` is not "read". The key or the roles are looked up on every call, so a change to them
    also affects visitors who are already signed in.

    A dashboard that shows a remote server's data has no sign-in. The server then checks the dashboard process's own
    key, both here and on each later call.
    """
    token, _, project = visitor.partition(":")
    context: AbstractContextManager[object]
    if not requires_sign_in():
        context, needs = nullcontext(), "read"
    elif not (session := sessions.find(token)):
        raise AccessError("Sign in first.")
    elif session.person:
        caller = session.person.caller(project)
        if not caller.has(needs):
            held = " and ".join(caller.scopes)
            raise AccessError(f"This needs a role with the scope {needs}, and {caller.name} has only {held}.")
        context = acting_as(caller)
    else:
        context, needs = using_key(session.secret), "read" if needs == "read" else "admin"
    with context:
        check_scopes(use(Keys).caller().scopes, [needs])
        if project and project != current_caller().project:
            raise AccessError(f"This link is for the project {project}, and the key is for another.")
        yield


def requires_sign_in() -> bool:
    return bool(os.environ.get(KEYS_VARIABLE))


def _switch_visitor(visitor: str) -> None:
    """Record that `visitor` is viewing this browser tab. `visitor` is a value for `session_key`, or "" for nobody.

    If the tab had another visitor or project before, discard the results and typed text that it remembers, and redraw
    the page.
    """
    if session_key() not in ("", visitor):
        for name in set(st.session_state) - {_TOKEN, _TICKET}:
            del st.session_state[name]
        st.rerun()
    st.session_state[_VISITOR] = visitor


def _set_cookie() -> None:
    """Make the browser ask the server for the session's cookie, if the visitor signed in here with an API key.

    The cookie is HttpOnly, so only an HTTP response can set it. The browser's request is synchronous, so that the
    visitor cannot reload the page or download a file before the cookie has arrived.
    """
    if ticket := st.session_state.get(_TICKET):
        script = (
            "const request = new XMLHttpRequest(); request.open('POST', 'session', false);"
            f"request.setRequestHeader('X-Ticket', '{ticket}'); request.send()"
        )
        st.html(f"<script>{{{script}}}</script>", unsafe_allow_javascript=True)


def _signed_in_line(session: VisitorSession, caller: Caller | None) -> Html:
    """Return HTML that shows who is signed in, their projects, and the sign-out button.

    `caller` is None if the visitor is signed in but was refused access to the page.
    """
    projects = [caller.project] if caller else []
    if session.person:
        with suppress(AccessError):
            projects = list(session.person.scopes_by_project())
    current = caller.project if caller else None
    # These links load the whole page again, since they do not start with "?".
    choices = [
        tag("b", name) if name == current else tag("a", name, href=f"./?{urlencode({'project': name})}")
        for name in projects
    ]
    name = session.person.address if session.person else f"the key {caller.name if caller else ''}"
    who: Content = ["Signed in as ", tag("b", name)]
    is_obvious = projects == [current] == [DEFAULT_PROJECT]
    button = tag("button", "Sign out", type="submit")
    return tag(
        "div.visitor.muted",
        tag("span.projects", "Project", choices) if projects and not is_obvious else None,
        tag("span", who, title=f"Scopes: {', '.join(caller.scopes)}" if caller else None),
        tag("form", button, method="post", action=f"sign-out?code={session.sign_out_code}"),
    )


def _show_refusal(session: VisitorSession, reason: str, visitor: str) -> None:
    """Tell a signed-in person why they have no access. Redraw the page once they get access, or their session ends."""
    show(_signed_in_line(session, None), page_header("checkrein", "You have no access."), tag("div.problem", reason))
    is_drawing = True

    @st.fragment(run_every=ROLE_POLL_SECONDS)
    def poll() -> None:
        with suppress(AccessError):
            if not is_drawing:
                if sessions.find(visitor.partition(":")[0]):
                    with as_visitor(visitor):
                        pass
                st.rerun()

    poll()
    is_drawing = False


def _show_sign_in(problem: str | None) -> None:
    try:
        has_provider = bool(sign_in_settings().issuer)
    except AccessError as error:
        has_provider, problem = False, str(error)
    show(page_header("checkrein", "Sign in." if has_provider else "Sign in with an API key."))
    if has_provider:
        address = f"{os.environ.get(PUBLIC_URL_VARIABLE, '')}sign-in{view.here()}"
        show(tag("a.sign-in", "Sign in with your account", href=address), tag("p.muted", "Or use an API key."))
    with st.form("sign-in", border=False, clear_on_submit=True, width=560):
        secret = st.text_input("API key", type="password").strip()
        submitted = st.form_submit_button("Sign in", type="secondary" if has_provider else "primary")
    show(tag("p.muted", "On the server, ", tag("code", "checkrein keys create NAME --scope read"), " creates one."))
    if submitted:
        token = sessions.start(VisitorSession(secret=secret))
        try:
            with as_visitor(f"{token}:{view.get('project')}"):
                st.session_state.update({_TOKEN: token, _TICKET: sessions.tickets.add(token, TICKET_SECONDS)})
        except AccessError as error:
            sessions.end(token)
            problem = str(error)
        else:
            st.rerun()
    if problem:
        show(tag("div.problem", problem))
