"""Telling whether the running code is the top level of a user's module that checkrein is importing."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


class SkippedTask(BaseException):
    """Ends the top-level statement that began a task. It is no Exception, so that no framework swallows it."""


@dataclass(eq=False)
class ImportState:
    """One import that is under way."""

    may_skip: bool = False  # whether nothing needs the statement that is running
    older_threads: list[threading.Thread] | None = None  # if given, any other thread is part of the import


_current: ContextVar[ImportState | None] = ContextVar("load", default=None)
_under_way: list[ImportState] = []


@contextmanager
def loading() -> Iterator[ImportState]:
    """Mark this block as the import of a user's module.

    On the main thread, so are the threads that start during it. Elsewhere those may be a running server's requests.
    """
    is_main = threading.current_thread() is threading.main_thread()
    load = ImportState(older_threads=threading.enumerate() if is_main else None)
    token = _current.set(load)
    _under_way.append(load)
    try:
        yield load
    finally:
        _under_way.remove(load)
        _current.reset(token)


def is_loading() -> bool:
    return _load() is not None


def skip_task_if_loading() -> None:
    """Call this before a task begins. A script's example call is then not made when the script is only imported."""
    if (load := _load()) and load.may_skip:
        raise SkippedTask


def _load() -> ImportState | None:
    """A context that was copied during an import may outlive it, so the import must still be under way."""
    for load in reversed(_under_way):
        if load is _current.get() or (load.older_threads and threading.current_thread() not in load.older_threads):
            return load
    return None
