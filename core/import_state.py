"""Detecting whether the running code is part of the import of a user's module by `core/targets.py`.

This is a separate module so that tracing can make that check without importing `targets`.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


class SkippedTask(BaseException):
    """Raised to skip a top-level statement that tries to start a task while a user's module is being imported.

    It does not derive from `Exception`, so that no agent framework catches it.
    """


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
    """Raise SkippedTask if the caller is part of a module's import, in a top-level statement that may be skipped.

    Call this before a task begins. It keeps an example call at the end of a script, such as `print(answer("Hi"))`, from
    running a task when checkrein imports the script.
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
