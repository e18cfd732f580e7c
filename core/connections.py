"""SQLite connections, pooled for the whole process and closed before it forks.

SQLite keeps a record in memory of the file locks that its process holds. A child inherits that record and not the
locks. Other processes then take the database for unused, and delete its log while the child writes to it.
"""

import atexit
import contextlib
import os
import sqlite3
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from .forks import before_fork, delay_forks

MAX_IDLE = 16

_idle: list[tuple[tuple[Path, int], sqlite3.Connection]] = []  # with the path and inode of each, the oldest first
_idle_lock = threading.Lock()
_lent_in: dict[sqlite3.Connection, int] = {}  # the process in which each connection in use was lent


def connect(path: Path | str, wait_seconds: float = 0) -> sqlite3.Connection:
    db = sqlite3.connect(path, timeout=wait_seconds, isolation_level=None, check_same_thread=False)
    db.row_factory = sqlite3.Row
    db.executescript("PRAGMA synchronous = FULL; PRAGMA secure_delete = ON; PRAGMA foreign_keys = ON")
    return db


@contextlib.contextmanager
def pooled_connection(path: Path, open_new: Callable[[Path], sqlite3.Connection]) -> Iterator[sqlite3.Connection]:
    """Lend a connection to the file that is at `path` now, and roll back whatever it leaves uncommitted.

    A fork waits until the connection is given back.
    """
    with delay_forks():
        if any(process != os.getpid() for process in _lent_in.copy().values()):
            raise sqlite3.OperationalError("this process was forked in the middle of a transaction")
        db = _take(path) or open_new(path)
        file, _lent_in[db] = _identity(path), os.getpid()
        try:
            yield db
        finally:
            del _lent_in[db]
            db.rollback()
            with _idle_lock:
                _idle.append((file, db))
            _close_idle(keep=MAX_IDLE)


def _identity(path: Path) -> tuple[Path, int]:
    return path, path.stat().st_ino


def _take(path: Path) -> sqlite3.Connection | None:
    with contextlib.suppress(FileNotFoundError), _idle_lock:
        wanted = _identity(path)
        for index in reversed(range(len(_idle))):
            if _idle[index][0] == wanted:
                return _idle.pop(index)[1]
    return None


def _close_idle(keep: int = 0) -> None:
    with _idle_lock:
        while len(_idle) > keep:
            _idle.pop(0)[1].close()


before_fork(_close_idle)
atexit.register(_close_idle)
