"""Signing in with an API key, where the server asks for keys."""

import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext

import streamlit as st
from starlette.concurrency import run_in_threadpool
from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from streamlit.web.server.starlette.starlette_websocket import is_host_allowed

from ..core.access import check_scopes
from ..core.backend import use, using_key
from ..core.errors import AccessError, CheckreinError
from ..core.keys import Keys
from .elements import page_header
from .launch import KEYS_VARIABLE
from .markup import show, tag

# The browser keeps a random token, never the key, so that a reload or a shared link needs no second sign-in.
_TOKEN = "token"
_secrets: dict[str, str] = {}  # by token


def admit() -> bool:
    """Whether this visitor may look. If not, they are asked for a key."""
    if not _asks_for_keys():
        return True
    try:
        check_reader(visitors_key())
    except AccessError:
        _ask()
        return False
    if token := st.session_state.get(_TOKEN):
        cookie = f"'{_cookie()}={token}; SameSite=Strict' + (location.protocol === 'https:' ? '; Secure' : '')"
        st.html(f"<script>document.cookie = {cookie}</script>", unsafe_allow_javascript=True)
    return True


def visitors_key() -> str:
    """Return the secret that this session signed in with, or an empty string."""
    return _secrets.get(st.session_state.get(_TOKEN, "")) or key_in_cookies(st.context.cookies)


def key_in_cookies(cookies: Mapping[str, str]) -> str:
    return _secrets.get(cookies.get(_cookie(), ""), "")


@contextmanager
def as_visitor(secret: str, *, to_change: bool = False) -> Iterator[None]:
    """Run the block in a visitor's name. Their key is looked up each time, so revoking it ends its sessions.

    A remote dashboard has no sign-in. Its server checks the key of the process, here and at each call.
    """
    if _asks_for_keys() and not secret:
        raise AccessError("Sign in with an API key.")
    with using_key(secret) if secret else nullcontext():
        check_scopes(use(Keys).caller().scopes, ["admin" if to_change and secret else "read"])
        yield


def check_reader(secret: str) -> None:
    """Raise unless the backend answers, and lets this visitor read."""
    with as_visitor(secret):
        pass


def _asks_for_keys() -> bool:
    return bool(os.environ.get(KEYS_VARIABLE))


def _cookie() -> str:
    """Return the cookie's name. It holds the port, because the dashboards on one host share their cookies."""
    return f"checkrein_session_{st.get_option('server.port')}"


def _ask() -> None:
    show(page_header("checkrein", "Sign in with an API key."))
    with st.form("sign-in", border=False, clear_on_submit=True, width=560):
        secret = st.text_input("API key", type="password").strip()
        submitted = st.form_submit_button("Sign in", type="primary")
    show(tag("p.muted", "On the server, ", tag("code", "checkrein keys create NAME --scope read"), " makes one."))
    if submitted:
        try:
            check_reader(secret)
        except AccessError as error:
            show(tag("div.problem", str(error)))
        else:
            token = st.session_state[_TOKEN] = secrets.token_hex(32)
            _secrets[token] = secret
            st.rerun()


# JOINED: Access control for plain HTTP requests to the dashboard's process, such as downloads under /media/.


# What a browser needs to show the sign-in form. None of it holds users' data.
_PUBLIC = {"/", "/favicon.png", "/_stcore/health", "/_stcore/host-config"}
_PUBLIC_FOLDER = "/static/"


class RequireKey(BaseHTTPMiddleware):
    """Refuse all but the public files, unless the visitor may read. Pages use a WebSocket, and check for themselves."""

    async def dispatch(self, request: Request, call_next: RequestResponseEndpoint) -> Response:
        path = request.scope["path"]
        if path in _PUBLIC or path.startswith(_PUBLIC_FOLDER):
            return await call_next(request)
        if not is_host_allowed(request.headers.get("Host")):
            return PlainTextResponse("This dashboard answers only to localhost and its own address.", 403)
        try:
            await run_in_threadpool(check_reader, key_in_cookies(request.cookies))
        except CheckreinError as error:
            return PlainTextResponse(str(error), 403 if isinstance(error, AccessError) else 503)
        response = await call_next(request)
        response.headers["Cache-Control"] = "no-store"  # a proxy would serve its copy with no key
        return response
