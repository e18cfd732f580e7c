"""Measuring how long a busy machine keeps this process waiting for a CPU.

One of two processes may share its core with other work for seconds at a time. Its trials are then all slower, for a
reason that has nothing to do with its code.
"""

from contextlib import suppress
from pathlib import Path


class StallTimer:
    """Times the waits of this process's threads from the moment it is created. Only Linux reports them."""

    def __init__(self) -> None:
        self._before = _waits()

    def elapsed_ms(self) -> float | None:
        """Return the total wait so far, or None if the system does not report it."""
        now = _waits()
        return sum(wait - self._before.get(thread, 0) for thread, wait in now.items()) / 1e6 if now else None


def _waits() -> dict[str, int]:
    """Return the nanoseconds for which each thread has been ready to run without running."""
    waits = {}
    with suppress(OSError):
        for thread in Path("/proc/self/task").iterdir():
            with suppress(OSError):  # the thread has just ended
                waits[thread.name] = int((thread / "schedstat").read_bytes().split()[1])
    return waits
