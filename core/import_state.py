"""Detecting that the running code is the top level of a user's module, which `targets` is importing.

This is separate from `targets` so that tracing can ask without importing the loader.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


class SkippedTask(BaseException):
    """Aborts the top-level statement that began a task. It is not an Exception, so that no framework catches it."""


@dataclass(eq=False)
class ImportState:
    """One import that is in progress."""

    may_skip: bool = False  # whether the running statement can be skipped, because nothing depends on it
    older_threads: list[threading.Thread] | None = None  # if set, every thread not listed is part of the import


_current: ContextVar[ImportState | None] = ContextVar("checkrein_import", default=None)
_in_progress: list[ImportState] = []


@contextmanager
def loading() -> Iterator[ImportState]:
    """Mark this block as the import of a user's module.

    If the block runs on the main thread, any thread that starts during it counts as part of the import. If it runs on
    another thread, new threads do not count, because a running server may have started them to serve requests.
    """
    is_main = threading.current_thread() is threading.main_thread()
    state = ImportState(older_threads=threading.enumerate() if is_main else None)
    token = _current.set(state)
    _in_progress.append(state)
    try:
        yield state
    finally:
        _in_progress.remove(state)
        _current.reset(token)


def is_loading() -> bool:
    """Return whether the caller is running as part of the import of a user's module."""
    return _current_import() is not None


def skip_task_if_loading() -> None:
    """Raise SkippedTask if a module that is being imported tries to start a task from a skippable statement.

    An example is `print(answer("Hi"))` at the end of a script. Call this before a task begins.
    """
    if (state := _current_import()) and state.may_skip:
        raise SkippedTask


def _current_import() -> ImportState | None:
    """Return the import in progress that the calling code is part of, or None.

    A finished import is never returned, although a copied context may still refer to it.
    """
    for state in reversed(_in_progress):
        if state is _current.get() or (state.older_threads and threading.current_thread() not in state.older_threads):
            return state
    return None
