"""The leases that this process holds."""

import contextlib
import functools
import os
import threading
import time

from ...core.backend import Backend
from ...core.errors import CheckreinError
from .journal import LEASE_SECONDS, Journal

_held: dict[Backend, dict[str, str]] = {}


def keep_lease(backend: Backend, trace_id: str, token: str) -> None:
    """Renew a lease in the background, however long a step takes."""
    _held.setdefault(backend, {})[trace_id] = token
    _start_renewing(os.getpid())


def stop_renewing(backend: Backend, trace_id: str) -> None:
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


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_held.clear)
