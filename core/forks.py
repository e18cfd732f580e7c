"""Delaying `os.fork` until other threads have finished work that a child must not inherit half done.

A child gets a copy of every lock, but none of the other threads. A SQLite transaction or an import that another thread
has begun would therefore never finish in the child.
"""

import concurrent.futures.thread
import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import filelock

# These modules' fork hooks take locks that a busy thread may need. Python runs the last registered hook first, so
# they must be imported before ours is registered. They then take their locks only after we have waited.
_WITH_FORK_HOOKS = (concurrent.futures.thread, logging, filelock)

MAX_WAIT_SECONDS = 90  # longer than a transaction waits for the catalog's lock


class _ForkBarrier:
    """Tracks the threads that are inside `delay_forks`, and whether `os.fork` is in progress."""

    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.busy: set[int] = set()  # the threads that a fork waits for
        self.is_forking = False

    def set_busy(self, busy: bool) -> bool:
        """Set whether `os.fork` must wait for the current thread, and return the previous setting.

        If a fork is already in progress, changing the setting to True blocks until that fork ends.
        """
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


_barrier = _ForkBarrier()
_before_fork: list[Callable[[], None]] = []


@contextmanager
def delay_forks(wait: bool = True) -> Iterator[None]:
    """Make `os.fork` in any other thread wait until this block ends, for at most `MAX_WAIT_SECONDS`.

    A nested `delay_forks(False)` block lifts the delay for its duration, for example during a network request.
    """
    before = _barrier.set_busy(wait)
    try:
        yield
    finally:
        _barrier.set_busy(before)


def before_fork(function: Callable[[], None]) -> None:
    """Call `function` before each `os.fork`, once the other threads have left their `delay_forks` blocks."""
    _before_fork.append(function)


def _prepare_fork() -> None:
    with _barrier.changed:
        _barrier.changed.wait_for(lambda: not _barrier.is_forking)
        _barrier.is_forking = True
        _barrier.changed.wait_for(lambda: _barrier.busy <= {threading.get_ident()}, MAX_WAIT_SECONDS)
    for function in _before_fork:
        function()


def _resume_in_parent() -> None:
    with _barrier.changed:
        _barrier.is_forking = False
        _barrier.changed.notify_all()


def _reset_in_child() -> None:
    global _barrier
    _barrier = _ForkBarrier()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_prepare_fork, after_in_parent=_resume_in_parent, after_in_child=_reset_in_child)
