"""Sign-in with an API key, and access checks for pages and for plain HTTP requests such as downloads."""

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
_secrets: dict[str, str] = {}  # API keys, by session token
# The paths that a browser needs to show the sign-in form. None of them serves users' data.
_PUBLIC = {"/", "/favicon.png", "/_stcore/health", "/_stcore/host-config"}
_PUBLIC_FOLDER = "/static/"


def admit() -> bool:
    """Return whether the visitor may view the dashboard. If not, also draw the sign-in form."""
    if not _requires_keys():
        return True
    try:
        check_reader(session_key())
    except AccessError:
        _show_sign_in()
        return False
    if token := st.session_state.get(_TOKEN):
        cookie = f"'{_cookie_name()}={token}; SameSite=Strict' + (location.protocol === 'https:' ? '; Secure' : '')"
        st.html(f"<script>document.cookie = {cookie}</script>", unsafe_allow_javascript=True)
    return True


def session_key() -> str:
    """Return the API key that this session signed in with, or an empty string."""
    return _secrets.get(st.session_state.get(_TOKEN, "")) or key_in_cookies(st.context.cookies)


def key_in_cookies(cookies: Mapping[str, str]) -> str:
    return _secrets.get(cookies.get(_cookie_name(), ""), "")


@contextmanager
def as_visitor(secret: str, *, to_change: bool = False) -> Iterator[None]:
    """Run the `with` block with the permissions of the visitor's API key, `secret`.

    The key needs the `read` scope. With `to_change`, it needs the `admin` scope. Raise `AccessError` if the scope is
    missing. The key is looked up on every use, so revoking it locks out visitors who are already signed in.

    A dashboard that shows a remote server's data has no sign-in, so `secret` is empty. The server then checks the
    dashboard process's own key, both here and on each later call.
    """
    if _requires_keys() and not secret:
        raise AccessError("Sign in with an API key.")
    with using_key(secret) if secret else nullcontext():
        check_scopes(use(Keys).caller().scopes, ["admin" if to_change and secret else "read"])
        yield


def check_reader(secret: str) -> None:
    """Raise unless the backend is reachable and the API key `secret` has the `read` scope."""
    with as_visitor(secret):
        pass


def _requires_keys() -> bool:
    return bool(os.environ.get(KEYS_VARIABLE))


def _cookie_name() -> str:
    """Return the name of the session cookie.

    The name includes the port. Browsers share cookies between the ports of a host, so two dashboards would otherwise
    overwrite each other's cookie.
    """
    return f"checkrein_session_{st.get_option('server.port')}"


def _show_sign_in() -> None:
    show(page_header("checkrein", "Sign in with an API key."))
    with st.form("sign-in", border=False, clear_on_submit=True, width=560):
        secret = st.text_input("API key", type="password").strip()
        submitted = st.form_submit_button("Sign in", type="primary")
    show(tag("p.muted", "On the server, ", tag("code", "checkrein keys create NAME --scope read"), " creates one."))
    if submitted:
        try:
            check_reader(secret)
        except AccessError as error:
            show(tag("div.problem", str(error)))
        else:
            token = st.session_state[_TOKEN] = secrets.token_hex(32)
            _secrets[token] = secret
            st.rerun()


class RequireKey(BaseHTTPMiddleware):
    """Middleware that refuses HTTP requests from visitors without read access, except for the sign-in form's files.

    It does not cover the content of pages, which travels over a WebSocket. `admit` checks access to that.
    """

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
        response.headers["Cache-Control"] = "no-store"  # or a proxy could serve its copy without a key
        return response
