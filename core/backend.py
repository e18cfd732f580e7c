"""The backend, through which all stored state is read and written.

`use(SomeService)` returns the service itself on a workspace, and an HTTP proxy for it when CHECKREIN_URL is set.
Callers do not check which backend they have. Whatever must differ between the two is a member of `Backend`.
"""

import contextlib
import functools
import os
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, ParamSpec, Protocol, TypeVar, cast

from .access import key_override
from .errors import AccessError, CheckreinError
from .service import S, Service
from .workspace import KEY_VARIABLE, PROJECT_VARIABLE, URL_VARIABLE, Workspace, current_workspace, per_workspace

P = ParamSpec("P")
T = TypeVar("T")


class Backend(Hashable, Protocol):
    """The place where operations run: `LocalBackend` or `remote.RemoteBackend`.

    Attributes:
        urls: The addresses that the backend connects to.
        enforces_scopes: Whether an operation is refused if the caller's key lacks its scope.
        trusts_stored_code: Whether a stored `module:attribute` may be imported without asking. A server's records may
            come from other users, and importing a module runs it.
        admin_calls: A number that changes when this process calls an admin-only operation. A cache that is passed to
            `read` must be refreshed then, so that the process sees its own changes.
    """

    urls: Sequence[str]
    enforces_scopes: bool
    trusts_stored_code: bool
    admin_calls: int

    @property
    def settings_workspace(self) -> Workspace:
        """The workspace whose settings apply to this process. Use it for settings only."""

    def open(self, service: type[S]) -> S:
        """Return an object whose methods run the operations of `service`."""

    async def call(self, operation: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call an operation from an event loop, without blocking the loop on the network."""

    def read(self, direct: Callable[[], T], cached: Callable[[], T]) -> T:
        """Read a value in the way that suits this backend, and return it.

        A local backend calls `direct()`, because reading a workspace is cheap. A remote backend calls `cached()`, to
        avoid a network request for each read.
        """

    def before_sending(self, value: T, prepare: Callable[[T], T]) -> T:
        """Return `prepare(value)` if operations are sent to a server, and `value` unchanged if they run locally."""

    def send(self, service: type[Service], name: str, arguments: dict[str, Any], fallback: Callable[[], None]) -> None:
        """Call the operation `name` of `service`, without waiting for a response.

        Once it is sent, the call takes effect even if this process is killed. `fallback` is called if the operation
        fails, if its outcome is unknown, or if no connection from `prepare_to_send` is open. It may be called at once,
        or later from another thread.
        """

    def prepare_to_send(self) -> None:
        """Open the connections that `send` needs. This waits on the network, so call it early and regularly."""

    def reset_connections(self) -> None:
        """Close the connections that `prepare_to_send` opened. Call it after an outage, which leaves them dead."""

    def maintain(self, work: Callable[[Workspace], T]) -> T | None:
        """Run background work on the local workspace, and return `work(workspace)`.

        A remote backend does nothing and returns None, because the server does that work itself.
        """

    def require_workspace(self, command: str) -> Workspace:
        """Return the workspace, for a command such as "checkrein backup" that needs its files.

        Raises:
            CheckreinError: If the workspace is on a server.
        """

    def using_key(self, secret: str) -> AbstractContextManager[None]:
        """Return a context manager within which services from `use` are called with the API key `secret`.

        The dashboard uses this to act for a visitor, in the key's project. If `enforces_scopes` is false, the backend
        does not check the key's scopes, so the code that uses this method must check them.
        """


class LocalBackend:
    """The backend that runs operations in this process, on a workspace. `Backend` documents its members."""

    urls: Sequence[str] = ()
    enforces_scopes = False
    trusts_stored_code = True
    admin_calls = 0  # `read` never uses a cache

    def __init__(self, workspace: Workspace) -> None:
        self.settings_workspace = self.workspace = workspace
        self._services: dict[type[Service], Service] = {}

    def open(self, service: type[S]) -> S:
        if service not in self._services:
            self._services[service] = service(self.workspace)
        return cast(S, self._services[service])

    async def call(self, operation: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return operation(*args, **kwargs)  # a local write takes less time than a switch of threads

    def read(self, direct: Callable[[], T], cached: Callable[[], T]) -> T:
        return direct()

    def before_sending(self, value: T, prepare: Callable[[T], T]) -> T:
        return value

    def send(self, service: type[Service], name: str, arguments: dict[str, Any], fallback: Callable[[], None]) -> None:
        try:
            getattr(self.open(service), name)(**arguments)
        except CheckreinError:
            fallback()

    def prepare_to_send(self) -> None:
        """Do nothing, since `send` needs no connection."""

    def reset_connections(self) -> None:
        """Do nothing, since `send` needs no connection."""

    def maintain(self, work: Callable[[Workspace], T]) -> T | None:
        return work(self.workspace)

    def require_workspace(self, command: str) -> Workspace:
        return self.workspace

    @contextlib.contextmanager
    def using_key(self, secret: str) -> Iterator[None]:
        from .projects import acting_as, find_caller

        if not (caller := find_caller(secret)):
            raise AccessError("This key is unknown or revoked.")
        with acting_as(caller):
            yield


def current_backend() -> Backend:
    """Return the backend for the server at CHECKREIN_URL, or for the current workspace if that is not set."""
    if _fixed:
        return _fixed
    if url := os.environ.get(URL_VARIABLE, "").strip():
        key = key_override.get() or os.environ.get(KEY_VARIABLE, "").strip()
        return _remote(url, key, os.environ.get(PROJECT_VARIABLE, "").strip())
    return _local(current_workspace())


def set_backend(backend: Backend) -> None:
    """Use this backend for the rest of the process, whatever the environment says."""
    global _fixed
    _fixed = backend


def use(service: type[S]) -> S:
    """Return an object whose methods run the operations of `service`, on the local workspace or on the server."""
    return current_backend().open(service)


def using_key(secret: str) -> AbstractContextManager[None]:
    """Return a context manager within which services from `use` are called with the API key `secret`."""
    return current_backend().using_key(secret)


_fixed: Backend | None = None
_local = per_workspace(LocalBackend)


@functools.lru_cache(maxsize=8)
def _remote(url: str, key: str, project: str) -> Backend:
    from .remote import RemoteBackend

    return RemoteBackend(url, key, project)
