"""Blocking the network connections of one task: a replay, a fork or a shadow.

A context variable marks the code that runs for the task, and a Python audit hook checks each new connection that this
code opens. Python has no audit event for writing to a connection that is already open, or for giving work to a thread.
So the few functions that do those things are wrapped, once per process. Outside a blocked task, the hook and the
wrappers do nothing.
"""

import contextlib
import functools
import os
import socket
import ssl
import sys
import threading
import weakref
from _socket import getaddrinfo
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from ...core.backend import current_backend
from ...core.errors import CheckreinError
from ...tracing.clickhouse.address import STORE_VARIABLE

Address = tuple[str, int | None]  # a host and a port, where None is any port; or the path of a Unix socket and None

_DEFAULT_PORTS = {"http": 80, "https": 443, "clickhouse": 8123, "clickhouses": 8443}
# Modules whose background threads export telemetry for the whole process, whichever task happens to start them.
_EXPORTERS = ("checkrein.", "opentelemetry.", "agents.tracing.", "langsmith.")


class AllowedHosts:
    """The hosts that a task may connect to. A host is recognized by its name, or by an IP address that it resolves to.

    checkrein's own server and span store are always allowed.
    """

    def __init__(self, allowed: Iterable[str]) -> None:
        own = [url for url in (*current_backend().urls, os.environ.get(STORE_VARIABLE, "").strip()) if url]
        self._named = {parse_host(text) for text in (*allowed, *own)}
        self._resolved: set[Address] = set()

    def allows(self, host: str, port: int | None) -> bool:
        wanted = {(_normalize_host(host), port), (_normalize_host(host), None)}
        if not (wanted & self._named or wanted & self._resolved) and (host[:1].isdigit() or ":" in host):
            for name, named_port in self._named:  # an open connection or a client's DNS cache gives only the address
                if named_port in (port, None):
                    with contextlib.suppress(OSError, UnicodeError):
                        self.learn(name, port, (each[4][0] for each in getaddrinfo(name, port)))
        return bool(wanted & self._named or wanted & self._resolved)

    def learn(self, host: str, port: int | None, addresses: Iterable[object]) -> None:
        """If `host` is allowed, also allow the IP `addresses` that it has just resolved to.

        They are remembered because the next DNS lookup may return different ones.
        """
        if {(_normalize_host(host), port), (_normalize_host(host), None)} & self._named:
            self._resolved |= {(str(address), port) for address in addresses}


def parse_host(text: str) -> Address:
    """Parse `HOST`, `HOST:PORT`, a URL, or the absolute path of a Unix socket."""
    if text.startswith("/"):
        return text, None
    with contextlib.suppress(ValueError):
        url = urlsplit(text if "://" in text else f"//{text}")
        if url.hostname and not set(url.hostname) & set("*, "):
            return _normalize_host(url.hostname), url.port or _DEFAULT_PORTS.get(url.scheme)
    raise CheckreinError(
        f"--allow-host {text!r} is not a host. Write HOST or HOST:PORT, such as db.example.com:5432, "
        "and repeat the option for each."
    )


def host_text(host: str, port: int | None) -> str:
    """Format an address as `--allow-host` takes it."""
    return host if port is None else f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _normalize_host(host: str) -> str:
    return host if host.startswith("/") else host.lower().rstrip(".")


class BlockedError(CheckreinError):
    """A connection was blocked. This is not an `OSError`, so that clients neither retry nor wait for an answer."""


class _BlockedWriteError(BlockedError, PermissionError):
    """A blocked write on a non-blocking socket.

    asyncio's transports close the connection on an `OSError`, and log any other error as a bug.
    """


class Firewall:
    """The allowed hosts of one task, and the connections that were blocked."""

    def __init__(self, hosts: AllowedHosts) -> None:
        self.hosts, self.is_over = hosts, False
        self._blocked: dict[str, None] = {}

    @property
    def refusal(self) -> CheckreinError | None:
        """An error that lists every host that was blocked, or None if none was.

        The agent may have caught each `BlockedError`, so callers check this after the task.
        """
        return CheckreinError(_blocked_message(list(self._blocked))) if self._blocked else None

    def check(self, address: Any, error: type[BlockedError] = BlockedError, name: str | None = None) -> None:
        """Raise `error` and record the blocked host, unless `address` or its host name `name` is allowed."""
        host, port = address[:2] if isinstance(address, tuple) else (address, None)
        host = os.fsdecode(bytes(host) if isinstance(host, bytearray) else host)
        if not any(self.hosts.allows(each, port) for each in (name, host) if each):
            self._blocked[blocked := host_text(name or host, port)] = None
            raise error(_blocked_message([blocked]))


class _Work(NamedTuple):
    firewall: Firewall
    is_daemon: bool = False  # a daemon thread may later serve other work, so it is blocked only during the task


_work: ContextVar[_Work | None] = ContextVar("firewall", default=None)
_pairs: weakref.WeakSet[socket.socket] = weakref.WeakSet()  # socket pairs; on Windows they are TCP connections


@contextlib.contextmanager
def blocking(hosts: AllowedHosts) -> Iterator[Firewall]:
    """Let this block, and the threads and asyncio tasks that it starts, connect only to `hosts`."""
    _install()
    firewall = Firewall(hosts)
    try:
        with _working_as(_Work(firewall)):
            yield firewall
    finally:
        firewall.is_over = True


def unblocked() -> contextlib.AbstractContextManager[None]:
    """Return a context manager that turns the firewall off, for a step that is meant to really run."""
    return _working_as(None)


def is_task_work() -> bool:
    """Return whether the current code was started by a task under a firewall, even if that task has since ended."""
    return _work.get() is not None


def _blocked_message(blocked: list[str]) -> str:
    return (
        f"The task tried to connect to {', '.join(blocked)}, and was blocked to prevent a real call. Only "
        "model calls, an Agent's own steps and wrapped tools are replayed. "
        f"To let it connect, add {' '.join(f'--allow-host {each}' for each in blocked)} (in Python, allow_hosts=)."
    )


@contextlib.contextmanager
def _working_as(work: _Work | None) -> Iterator[None]:
    token = _work.set(work)
    try:
        yield
    finally:
        _work.reset(token)


def _current() -> Firewall | None:
    work = _work.get()
    return work.firewall if work and not (work.is_daemon and work.firewall.is_over) else None


@functools.cache
def _install() -> None:
    sys.addaudithook(_audit)
    _wrap(socket, "getaddrinfo", _getaddrinfo)
    _wrap(socket, "socketpair", _socketpair)
    for name in ("send", "sendall", "sendmsg", "sendfile"):
        _wrap(socket.socket, name, _send)
    for name in ("send", "write"):  # its `sendall` and `sendfile` call `send`
        _wrap(ssl.SSLSocket, name, _send)
    _wrap(threading.Thread, "start", _start)
    _wrap(ThreadPoolExecutor, "submit", _submit)


def _wrap(owner: Any, name: str, around: Callable[..., Any]) -> None:
    """Patch the function `owner.name`, so that under a firewall it calls `around(firewall, real, ...)` instead.

    `real` is the original function, which is called directly when no firewall is active.
    """
    if (real := getattr(owner, name, None)) is None:
        return

    @functools.wraps(real)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        firewall = _current()
        return around(firewall, real, *args, **kwargs) if firewall else real(*args, **kwargs)

    setattr(owner, name, wrapper)


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if event == "socket.connect" and (firewall := _current()) and args[0].type == socket.SOCK_STREAM:
        firewall.check(args[1])


def _getaddrinfo(firewall: Firewall, real: Callable[..., Any], /, host: Any, port: Any, *args: Any, **more: Any) -> Any:
    """Wrap `socket.getaddrinfo`: check the host's name against the firewall, and then look it up.

    The check comes first because, on an offline machine, the lookup would fail before the connection could be reported
    as blocked.
    """
    number = int(port) if str(port).isdecimal() else None
    if host and number and socket.SOCK_DGRAM not in (*args[1:2], more.get("type")):
        firewall.check((host, number))
    found = real(host, port, *args, **more)
    firewall.hosts.learn(os.fsdecode(host or ""), number or None, (each[4][0] for each in found))
    return found


def _socketpair(_: Firewall, real: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with unblocked():
        _pairs.update(pair := real(*args, **kwargs))
    return pair


def _send(firewall: Firewall, real: Callable[..., Any], sock: socket.socket, /, *args: Any, **kwargs: Any) -> Any:
    """Wrap a socket's send methods, to block sending to a forbidden host over a connection opened before the task."""
    try:
        peer = sock.getpeername() if sock.type == socket.SOCK_STREAM and sock not in _pairs else None
    except OSError:  # it is not connected
        peer = None
    if peer:
        error = BlockedError if sock.getblocking() else _BlockedWriteError
        firewall.check(peer, error, getattr(sock, "server_hostname", None))
    return real(sock, *args, **kwargs)


def _start(firewall: Firewall, real: Callable[..., None], thread: threading.Thread, /) -> None:
    """Start a thread under the task's firewall, unless it exports telemetry."""
    module = getattr(getattr(thread, "_target", None), "__module__", None) or type(thread).__module__
    if not module.startswith(_EXPORTERS):
        thread.run = _working_as(_Work(firewall, thread.daemon))(thread.run)  # type: ignore[method-assign]
    with unblocked():  # a thread may inherit its starter's context
        real(thread)


def _submit(
    firewall: Firewall, real: Callable[..., Any], pool: Any, function: Any, /, *args: Any, **kwargs: Any
) -> Any:
    """Wrap a thread pool's `submit`, so that the submitted function runs under the firewall.

    The pool's threads are started outside the firewall, since they later run other callers' work too.
    """
    work = _working_as(_Work(firewall))(functools.partial(function, *args, **kwargs))
    with unblocked():
        return real(pool, work)
