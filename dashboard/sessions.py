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
    """Values by secret name, each kept for a limited time. Beyond `limit` values, the oldest is dropped."""

    def __init__(self, limit: float = math.inf) -> None:
        self._limit, self._lock = limit, threading.Lock()
        self._entries: dict[str, tuple[T, float]] = {}

    def add(self, value: T, seconds: float = math.inf, name: str = "") -> str:
        """Keep `value` under `name`, or else under a new random name. Return the name."""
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
    """One sign-in, with either an API key's `secret` or a `person`.

    Attributes:
        sign_out_code: The secret in the page's sign-out form. Another site does not know it, so cannot sign anyone out.
    """

    secret: str = field(default="", repr=False)
    person: Person | None = None
    sign_out_code: str = ""
    _checked: float = field(default_factory=time.monotonic)
    _checking: threading.Lock = field(default_factory=threading.Lock)

    def is_valid(self) -> bool:
        """Return whether the OpenID provider still vouches for the person. Ask it, if `recheck_seconds` have passed."""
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
# A page's script trades a ticket for the session's cookie. So the script never sees the session's token.
tickets = ExpiringValues[str]()


def start(session: VisitorSession, seconds: float = math.inf) -> str:
    """Start a session, and return its token."""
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
