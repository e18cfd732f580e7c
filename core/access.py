"""Identifying the caller of a service's operation, and the scopes (permissions) that say what an API key may do."""

import contextlib
import getpass
from collections.abc import Collection, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Literal

from .errors import AccessError

KeyScope = Literal["ingest", "memory", "read", "run", "approve", "work", "admin"]
# The key scopes that running agents use. Their operations are short, and the server never queues them behind reports.
AGENT_SCOPES: frozenset[KeyScope] = frozenset({"ingest", "memory", "work"})

DEFAULT_PROJECT = "default"  # the project that uses the main workspace, and has no folder under projects/

# A key that is sent to the server in place of CHECKREIN_API_KEY. `backend.using_key` sets it.
key_override: ContextVar[str] = ContextVar("checkrein_key", default="")


def check_scopes(held: Collection[KeyScope], allowed: Collection[KeyScope], also: KeyScope | None = None) -> None:
    """Raise AccessError unless a key with the scopes `held` may call an operation.

    The key needs at least one scope in `allowed`, plus the scope `also` if that is given. A key with "admin" always
    passes.
    """
    if "admin" in held:
        return
    if not any(scope in allowed for scope in held):
        wanted = " or ".join(sorted({*allowed, "admin"}, reverse=True))
    elif also and also not in held:
        wanted = f"{also} as well"
    else:
        return
    raise AccessError(f"This needs a key with the scope {wanted}, and the key has only {' and '.join(held)}.")


@dataclass(frozen=True)
class Caller:
    """Who called a service's operation. On a server this is usually an API key. Locally it is this process's user.

    Attributes:
        name: The key's name, or a login name if the caller has no key.
        project: The name of the project in which the caller acts, and in which `scopes` apply.
        project_id: That project's id, or "". With an id, the caller gets no access to a new project that is created
            under the same name after this one is deleted.
        server_wide: Whether the caller may manage projects, and act in any of them.
    """

    name: str
    scopes: Sequence[KeyScope] = ("admin",)
    has_key: bool = False
    project: str = DEFAULT_PROJECT
    project_id: str = ""
    server_wide: bool = False

    def has(self, scope: KeyScope) -> bool:
        return scope in self.scopes or "admin" in self.scopes


_caller: ContextVar[Caller | None] = ContextVar("checkrein_caller", default=None)


def current_caller() -> Caller:
    """Return the caller that the server has identified. Outside a request, return the user of this process."""
    return _caller.get() or Caller(login())


@contextlib.contextmanager
def called_by(caller: Caller) -> Iterator[None]:
    """Make `current_caller` return `caller` within this block."""
    token = _caller.set(caller)
    try:
        yield
    finally:
        _caller.reset(token)


def actor(by: str | None = None) -> str:
    """Return the name to record as the author of a decision, such as an approval.

    By default this is the caller's name. `by` is a person for whom the caller claims to act. If `by` is given and the
    caller has an API key, the result is "KEY (for PERSON)". If the caller has no key, the result is just `by`. Call
    this inside the service's operation, where the caller is known.
    """
    caller = current_caller()
    if not by or by == caller.name:
        return caller.name
    return f"{caller.name} (for {by})" if caller.has_key else by


def login() -> str:
    """Return the name of this process's user."""
    with contextlib.suppress(KeyError, OSError):  # a container's user may have no name
        return getpass.getuser()
    return "unknown"
