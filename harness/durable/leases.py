"""The leases that this process holds, and whether another's holder still lives."""

import contextlib
import functools
import os
import socket
import threading
import time
import uuid
from pathlib import Path

from ...core.backend import Backend
from ...core.errors import CheckreinError
from .journal import LEASE_SECONDS, Journal
from .records import Holder, Process

_held: dict[Backend, dict[str, str]] = {}


def new_holder() -> Holder:
    return Holder(_host(), os.getpid(), _born(os.getpid()), uuid.uuid4().hex)


def is_dead(holder: Process) -> bool:
    """Known only for a process on this host. Any other must wait out its lease."""
    import psutil

    if holder.host != _host():
        return False
    try:
        process = psutil.Process(holder.pid)
        return process.status() == psutil.STATUS_ZOMBIE or abs(process.create_time() - holder.born) > 2
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)


def keep(backend: Backend, trace_id: str, token: str) -> None:
    """Renew a lease in the background, however long a step takes."""
    _held.setdefault(backend, {})[trace_id] = token
    _start_renewing(os.getpid())


def let_go(backend: Backend, trace_id: str) -> None:
    _held.get(backend, {}).pop(trace_id, None)


@functools.cache
def _start_renewing(_process: int) -> None:
    def renew() -> None:
        while True:
            time.sleep(LEASE_SECONDS / 3)
            for backend, leases in list(_held.items()):
                with contextlib.suppress(CheckreinError):  # the task's next write tells it if the lease is gone
                    if leases:
                        backend.open(Journal).renew(dict(leases))

    threading.Thread(target=renew, name="checkrein-leases", daemon=True).start()


@functools.cache
def _host() -> str:
    """Containers may share a name and still not see each other's processes."""
    namespace = Path("/proc/self/ns/pid")
    return socket.gethostname() + (f" ({namespace.readlink()})" if namespace.exists() else "")


@functools.cache
def _born(pid: int) -> float:
    import psutil

    return psutil.Process(pid).create_time()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_held.clear)
