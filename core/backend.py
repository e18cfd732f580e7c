"""The one way to stored state.

A room keeps its state in a `Service`, whose methods marked `@operation` are all that other code may call.
Their arguments and results are typed values that can be written as JSON, so a backend is free to run them
in this process or on a server.
"""

import functools
import os
from collections.abc import Hashable
from contextvars import ContextVar
from typing import Protocol, cast

from .service import S, Service
from .workspace import KEY_VARIABLE, URL_VARIABLE, Workspace, current_workspace

key_in_use: ContextVar[str] = ContextVar(
    "checkrein_key", default=""
)  # sent in place of the variable's; see `using_key`


class Backend(Hashable, Protocol):
    def open(self, service: type[S]) -> S: ...


class LocalBackend:
    """Runs operations in this process, on a workspace."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self._services: dict[type[Service], Service] = {}

    def open(self, service: type[S]) -> S:
        if service not in self._services:
            self._services[service] = service(self.workspace)
        return cast(S, self._services[service])


def server_url() -> str:
    """Empty where the backend is a workspace."""
    return os.environ.get(URL_VARIABLE, "").strip()


def current_backend() -> Backend:
    """The server that CHECKREIN_URL names, or else the workspace."""
    if _fixed:
        return _fixed
    if url := server_url():
        return _remote(url, key_in_use.get() or os.environ.get(KEY_VARIABLE, "").strip())
    return _local(current_workspace())


def set_backend(backend: Backend) -> None:
    """From here on, this process uses no other."""
    global _fixed
    _fixed = backend


def use(service: type[S]) -> S:
    """A service on the current backend."""
    return current_backend().open(service)


_fixed: Backend | None = None
_local = functools.lru_cache(maxsize=8)(LocalBackend)


@functools.lru_cache(maxsize=8)
def _remote(url: str, key: str) -> Backend:
    from .remote import RemoteBackend

    return RemoteBackend(url, key)
