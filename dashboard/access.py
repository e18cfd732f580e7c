"""Signing in with an API key, where the server asks for keys."""

import os
import secrets

import streamlit as st

from ..core.backend import use
from ..core.errors import AccessError
from ..core.keys import Key, Keys
from ..core.scopes import Scope, check_scopes
from ..harness.audit import this_person
from .launch import KEYS_VARIABLE
from .markup import show, tag
from .parts import answer

# The browser keeps a random token, never the key, so that a reload or a shared link needs no second sign-in.
_COOKIE = "checkrein_session"
_secrets: dict[str, str] = {}  # by token


def admit() -> bool:
    """Whether this visitor may look. If not, they are asked for a key."""
    try:
        require("read")
    except AccessError:
        _ask()
        return False
    if token := st.session_state.get(_COOKIE):
        cookie = f"'{_COOKIE}={token}; SameSite=Strict' + (location.protocol === 'https:' ? '; Secure' : '')"
        st.html(f"<script>document.cookie = {cookie}</script>", unsafe_allow_javascript=True)
    return True


def require(scope: Scope) -> str:
    """The visitor's name. Their key is looked up each time, so revoking it ends its sessions."""
    if not os.environ.get(KEYS_VARIABLE):
        return this_person()
    token = st.session_state.get(_COOKIE) or st.context.cookies.get(_COOKIE, "")
    key = _key(_secrets.get(token, ""))
    check_scopes(key.scopes, [scope])
    return key.name


def _key(secret: str) -> Key:
    if key := use(Keys).holder(secret):
        return key
    raise AccessError("This key is unknown or revoked.")


def _ask() -> None:
    show(answer("checkrein", "Sign in with an API key."))
    with st.form("sign-in", border=False, clear_on_submit=True, width=560):
        secret = st.text_input("API key", type="password").strip()
        submitted = st.form_submit_button("Sign in", type="primary")
    show(tag("p.muted", "On the server, ", tag("code", "checkrein keys create NAME --scope read"), " makes one."))
    if submitted:
        try:
            check_scopes(_key(secret).scopes, ["read"])
        except AccessError as error:
            show(tag("div.problem", str(error)))
        else:
            token = st.session_state[_COOKIE] = secrets.token_hex(32)
            _secrets[token] = secret
            st.rerun()
