"""Measuring how long a busy machine keeps this process waiting for a CPU.

When two revisions are compared, the process of one may share its core with other work for seconds at a time. That
revision's trials are then all slower, for a reason that has nothing to do with its code.
"""

from contextlib import suppress
from pathlib import Path


class StallTimer:
    """Measures how long this process's threads wait for a CPU, from the timer's creation. Works only on Linux."""

    def __init__(self) -> None:
        self._before = _waits()

    def elapsed_ms(self) -> float | None:
        """Return the total wait so far, or None if the system does not report it."""
        now = _waits()
        return sum(wait - self._before.get(thread, 0) for thread, wait in now.items()) / 1e6 if now else None


def _waits() -> dict[str, int]:
    """Return, by thread id, the total nanoseconds that each thread has spent waiting for a CPU."""
    waits = {}
    with suppress(OSError):
        for thread in Path("/proc/self/task").iterdir():
            with suppress(OSError):  # the thread has just ended
                waits[thread.name] = int((thread / "schedstat").read_bytes().split()[1])
    return waits
