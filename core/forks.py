"""Making `fork` wait for work that a child must not inherit half done.

A child gets a copy of every lock, and none of the other threads. So a SQLite transaction or a first import that another
thread is in the middle of would never end in the child.
"""

import concurrent.futures.thread
import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import filelock

# These take locks before a fork, which the work that we wait for may need. Python runs the latest hook first, so
# importing them before ours is registered makes them take their locks after the wait.
_WITH_FORK_HOOKS = (concurrent.futures.thread, logging, filelock)

MAX_WAIT_SECONDS = 90  # longer than a transaction waits for the catalog's lock


class _ForkBarrier:
    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.busy: set[int] = set()  # the threads that a fork waits for
        self.is_forking = False

    def set_busy(self, busy: bool) -> bool:
        """Mark the current thread, and return its earlier mark. No thread becomes busy during a fork."""
        thread = threading.get_ident()
        with self.changed:
            was_busy = thread in self.busy
            if busy and not was_busy:
                self.changed.wait_for(lambda: not self.is_forking)
                self.busy.add(thread)
            elif not busy:
                self.busy.discard(thread)
                self.changed.notify_all()
            return was_busy


_gate = _ForkBarrier()
_before_fork: list[Callable[[], None]] = []


@contextmanager
def delay_forks(wait: bool = True) -> Iterator[None]:
    """Make a fork wait until this block ends. Within it, `delay_forks(False)` exempts a part, such as a send."""
    before = _gate.set_busy(wait)
    try:
        yield
    finally:
        _gate.set_busy(before)


def before_fork(function: Callable[[], None]) -> None:
    """Call `function` before each fork, once the other threads have left their `delay_forks` blocks."""
    _before_fork.append(function)


def _close_gate() -> None:
    with _gate.changed:
        _gate.changed.wait_for(lambda: not _gate.is_forking)
        _gate.is_forking = True
        _gate.changed.wait_for(lambda: _gate.busy <= {threading.get_ident()}, MAX_WAIT_SECONDS)
    for function in _before_fork:
        function()


def _open_gate() -> None:
    with _gate.changed:
        _gate.is_forking = False
        _gate.changed.notify_all()


def _new_gate() -> None:
    global _gate
    _gate = _ForkBarrier()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_close_gate, after_in_parent=_open_gate, after_in_child=_new_gate)
