"""The sessions of visitors who have signed in. They are kept in the dashboard's memory.

A browser holds only a session's random token, never an API key or a token of the OpenID provider.
"""

import math
import secrets
import threading
import time
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import streamlit as st

from ..core.errors import AccessError, UnavailableError
from .people import Person, sign_in_settings

T = TypeVar("T")


class ExpiringValues(Generic[T]):
    """A thread-safe mapping in memory, from names to values that can expire.

    By default, a value's name is a random token that cannot be guessed. If the mapping already holds `limit` values,
    adding another drops the oldest.
    """

    def __init__(self, limit: float = math.inf) -> None:
        self._limit, self._lock = limit, threading.Lock()
        self._entries: dict[str, tuple[T, float]] = {}

    def add(self, value: T, seconds: float = math.inf, name: str = "") -> str:
        """Store `value` for `seconds`, and return the name that it is stored under: `name`, or else a random token."""
        name, now = name or new_token(), time.time()
        with self._lock:
            self._entries = {key: entry for key, entry in self._entries.items() if key != name and entry[1] > now}
            if len(self._entries) >= self._limit:
                del self._entries[next(iter(self._entries))]
            self._entries[name] = value, now + seconds
        return name

    def get(self, name: str) -> T | None:
        value, expires = self._entries.get(name, (None, 0))
        return value if expires > time.time() else None

    def pop(self, name: str) -> T | None:
        with self._lock:
            value = self.get(name)
            self._entries.pop(name, None)
        return value


def new_token() -> str:
    return secrets.token_hex(32)


@dataclass
class VisitorSession:
    """The session of a visitor who has signed in.

    Attributes:
        secret: The API key that the visitor entered, if they signed in with a key.
        person: Who the visitor is, if they signed in through OpenID Connect.
        sign_out_code: A secret that the page's sign-out form sends. Other websites do not know it, so they cannot sign
            the visitor out.
    """

    secret: str = field(default="", repr=False)
    person: Person | None = None
    sign_out_code: str = ""
    _checked: float = field(default_factory=time.monotonic)
    _checking: threading.Lock = field(default_factory=threading.Lock)

    def is_valid(self) -> bool:
        """Return whether the session may continue. This is always True for an API key, which is checked elsewhere.

        A person's session becomes invalid if the settings now name another OpenID provider, or if the provider refuses
        the person's refresh token. The provider is asked at most once every `recheck_seconds`, and only if it gave a
        refresh token. If the provider cannot be reached, the session stays valid.
        """
        if not self.person:
            return True
        settings = sign_in_settings()
        if self.person.id_claims["iss"] != settings.issuer:
            return False
        with self._checking:  # a provider may accept each refresh token only once
            if self.person.refresh_token and time.monotonic() - self._checked >= settings.recheck_seconds:
                from . import openid

                try:
                    self.person = openid.recheck(self.person)
                except AccessError:
                    return False
                except UnavailableError:
                    pass  # an outage of the provider signs nobody out
                self._checked = time.monotonic()
        return True


_sessions = ExpiringValues[VisitorSession]()
_tokens_by_sign_out_code = ExpiringValues[str]()
# Session tokens, by ticket. A ticket is a single-use secret that a page's script exchanges for the session's cookie,
# so that the script never sees the session's token.
tickets = ExpiringValues[str]()


def start(session: VisitorSession, seconds: float = math.inf) -> str:
    """Store `session` so that it lasts for `seconds`, and return the random token that identifies it."""
    token = _sessions.add(session, seconds)
    session.sign_out_code = _tokens_by_sign_out_code.add(token, seconds)
    return token


def find(token: str) -> VisitorSession | None:
    """Return the session that has this token, or None if it has ended."""
    session = _sessions.get(token)
    if session and not session.is_valid():
        end(token)
        return None
    return session


def end(token: str) -> None:
    if session := _sessions.pop(token):
        _tokens_by_sign_out_code.pop(session.sign_out_code)


def sign_out(code: str) -> bool:
    """End the session that has this `sign_out_code`, and return whether there was one."""
    if token := _tokens_by_sign_out_code.get(code):
        end(token)
    return bool(token)


def cookie_name(kind: str = "session") -> str:
    """Return the name of one of the dashboard's cookies.

    The name includes the port. Browsers share cookies between the ports of a host, so two dashboards would otherwise
    overwrite each other's cookie.
    """
    return f"checkrein_{kind}_{st.get_option('server.port')}"
