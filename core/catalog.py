"""The catalog: the workspace's SQLite database, which many processes and threads use at once.

Connections are pooled for the whole process, and closed before it forks. SQLite keeps an in-memory record of the file
locks that its process holds, and a child inherits that record but not the locks. Other processes would then consider
the database unused, and delete its write-ahead log while the child writes to it.
"""

import atexit
import os
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from .errors import CheckreinError, NotFoundError, UnavailableError
from .files import file_mode, make_private_folder, set_mode
from .forks import before_fork, delay_forks
from .migrations import FORMAT_VERSION, format_of, migrate, steps, steps_done

LOCK_WAIT_SECONDS = 60
SHORT_WAIT_SECONDS = 0.1
MAX_FREE_BYTES = 4 << 20
MAX_IDLE_CONNECTIONS = 16

_idle: list[tuple[tuple[Path, int], sqlite3.Connection]] = []  # with each one's path and inode, oldest first
_idle_lock = threading.Lock()
_in_use: dict[sqlite3.Connection, int] = {}  # the id of the process that took each connection from the pool


class Catalog:
    """Transactions on a workspace's catalog. The file is created at the first write, and migrated when it is opened.

    For any project but the default one, pass the project's name as `project`. This object then never creates the file.
    If the file is missing, the project has been deleted, so reads and writes raise NotFoundError.
    """

    def __init__(self, path: Path, project: str | None = None) -> None:
        self.path, self._project = path, project

    @contextmanager
    def read(self) -> Iterator[sqlite3.Connection]:
        """Yield a connection that sees one consistent snapshot.

        A missing workspace reads as empty, and is not created.
        """
        if self._project or self.path.exists():
            with self._connection() as db, self._transaction(db, "BEGIN"):
                yield db
        else:
            with delay_forks(), closing(connect(":memory:")) as db:
                migrate(db)
                yield db

    @contextmanager
    def write(self) -> Iterator[sqlite3.Connection]:
        """Yield a connection in a transaction that holds the write lock.

        The changes are on disk when the block ends.
        """
        with self._connection() as db, self._write_lock(), self._transaction(db, "BEGIN IMMEDIATE"):
            yield db

    def erase_deleted(self) -> None:
        """Remove deleted text from the disk, by rewriting the database file and emptying its write-ahead log.

        A plain DELETE can leave the text in both of those files.
        """
        with self._connection() as db, self._write_lock():
            db.executescript("PRAGMA auto_vacuum = FULL; VACUUM")
            if db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()["busy"]:
                raise sqlite3.OperationalError("another program keeps the catalog open, so deleted text is still in it")

    def empty_log(self) -> None:
        """Try to empty SQLite's write-ahead log, which may still hold deleted text.

        Unlike `erase_deleted`, this does not rewrite the database file, so it is fast. It gives up quickly if there are
        other readers or writers, and leaves the work to a later call.
        """
        with self._connection() as db, suppress(sqlite3.OperationalError), self._write_lock(SHORT_WAIT_SECONDS):
            _set_busy_timeout(db, SHORT_WAIT_SECONDS)
            try:
                db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            finally:
                _set_busy_timeout(db, LOCK_WAIT_SECONDS)

    def release_free_pages(self) -> None:
        """Rewrite the database file to shrink it, if its unused pages take more than `MAX_FREE_BYTES`.

        Only a catalog that was created with format 1 needs this. Later formats release unused pages at each commit.
        """
        with self.read() as db:
            query = "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size"
            (free_bytes,) = db.execute(query).fetchone()
        if free_bytes > MAX_FREE_BYTES:
            self.erase_deleted()

    def create(self) -> None:
        """Create the workspace if it does not exist. The catalog file appears atomically.

        If this object was given a `project` and the file is missing, raise NotFoundError instead, since that project
        has been deleted.
        """
        if not self.path.exists():
            if self._project:
                raise NotFoundError(f"The project {self._project} has been deleted.")
            with self._translate_errors():
                self._create()

    def close(self) -> None:
        """Close this process's idle SQLite connections to the files in the workspace's folder.

        An open connection would keep a deleted file's data on the disk. The catalog can still be used afterwards.
        """
        with delay_forks(), _idle_lock:
            for entry in [each for each in _idle if each[0][0].parent == self.path.parent]:
                _idle.remove(entry)
                entry[1].close()

    def _create(self) -> None:
        make_private_folder(self.path.parent)
        with self._write_lock():
            if self.path.exists():
                return
            draft = self.path.with_name("catalog.new")
            draft.unlink(missing_ok=True)
            with closing(connect(draft)) as db:
                db.execute("PRAGMA auto_vacuum = FULL")
                migrate(db)
                db.execute("PRAGMA journal_mode = WAL")
            set_mode(draft, file_mode(draft.parent))
            if self.path.parent.name.startswith("."):
                self.path.with_name(".gitignore").write_text("*\n", encoding="utf-8")
            draft.rename(self.path)

    @contextmanager
    def _write_lock(self, seconds: float = LOCK_WAIT_SECONDS) -> Iterator[None]:
        """Hold the lock between processes that every write and every checkpoint of the write-ahead log must take.

        Before 3.51.3, SQLite can lose commits when a checkpoint and a write run at once (its "WAL-reset bug"). SQLite's
        own write lock does not prevent that, because the automatic checkpoint after a commit runs without that lock.
        """
        with pooled_connection(self.path.with_name("write.lock"), _open_lock) as lock:
            _set_busy_timeout(lock, seconds)
            lock.execute("BEGIN IMMEDIATE")  # the pool rolls it back
            yield

    @contextmanager
    def _transaction(self, db: sqlite3.Connection, begin: str) -> Iterator[None]:
        db.execute(begin)
        with db:
            self._check_format(db)  # each time, since a newer checkrein may upgrade the workspace meanwhile
            yield

    def _check_format(self, db: sqlite3.Connection) -> None:
        version = format_of(db)
        if version > FORMAT_VERSION:
            raise CheckreinError(
                f"The workspace {self.path.parent} has format {version}, and this checkrein reads up to "
                f"format {FORMAT_VERSION}. Upgrade checkrein."
            )
        if version < 1:
            raise CheckreinError(
                f"{self.path} is empty, or is not checkrein's. Restore it from a backup, "
                "or set CHECKREIN_HOME to another folder."
            )

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        self.create()
        with self._translate_errors(), pooled_connection(self.path, self._open) as db:
            yield db

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Turn SQLite's and the system's errors into errors that tell the user what to do."""
        try:
            yield
        except (sqlite3.OperationalError, OSError) as error:
            raise UnavailableError(
                f"The workspace {self.path.parent} cannot be used: {error}. "
                "Check its disk and permissions, or set CHECKREIN_HOME to another folder."
            ) from error
        except sqlite3.DatabaseError as error:
            if type(error) is not sqlite3.DatabaseError:  # a subclass, such as IntegrityError, is not damage
                raise
            raise CheckreinError(f"{self.path} is damaged ({error}). Restore it from a backup.") from error

    def _open(self, path: Path) -> sqlite3.Connection:
        db = connect(path, LOCK_WAIT_SECONDS)
        try:
            db.execute(f"PRAGMA journal_size_limit = {MAX_FREE_BYTES}")
            self._check_format(db)
            if steps_done(db) < len(steps()):
                make_private_folder(path.parent)  # format 1 left it readable by everyone
                with self._write_lock():
                    migrate(db)
        except BaseException:
            db.close()
            raise
        return db


def _open_lock(path: Path) -> sqlite3.Connection:
    """Open an empty SQLite database whose write transaction serves as a lock between processes.

    Such a lock works on every operating system, and is cheaper than a `FileLock`.
    """
    lock = connect(path, LOCK_WAIT_SECONDS)
    lock.execute("PRAGMA journal_mode = MEMORY")
    set_mode(path, file_mode(path.parent))
    return lock


def _set_busy_timeout(db: sqlite3.Connection, seconds: float) -> None:
    db.execute(f"PRAGMA busy_timeout = {seconds * 1000:.0f}")


def connect(path: Path | str, wait_seconds: float = 0) -> sqlite3.Connection:
    """Open a connection in autocommit mode, with durable writes, secure deletion and foreign keys."""
    db = sqlite3.connect(path, timeout=wait_seconds, isolation_level=None, check_same_thread=False)
    db.row_factory = sqlite3.Row
    db.executescript("PRAGMA synchronous = FULL; PRAGMA secure_delete = ON; PRAGMA foreign_keys = ON")
    return db


@contextmanager
def pooled_connection(path: Path, open_new: Callable[[Path], sqlite3.Connection]) -> Iterator[sqlite3.Connection]:
    """Yield a SQLite connection to the file `path`. Afterwards, roll back anything uncommitted and keep the connection.

    An idle connection is reused, unless the file has been replaced since. Otherwise `open_new` opens one. `os.fork` in
    another thread waits until the block ends.
    """
    with delay_forks():
        if any(process != os.getpid() for process in _in_use.copy().values()):
            raise sqlite3.OperationalError("this process was forked in the middle of a transaction")
        db = _take_idle(path) or open_new(path)
        try:
            file, _in_use[db] = _file_identity(path), os.getpid()
        except OSError:  # the file has just been deleted
            db.close()
            raise
        try:
            yield db
        finally:
            del _in_use[db]
            db.rollback()
            with _idle_lock:
                _idle.append((file, db))
            _close_idle(keep=MAX_IDLE_CONNECTIONS)


def _file_identity(path: Path) -> tuple[Path, int]:
    """Return the path and inode, so that a connection to a replaced file is not reused."""
    return path, path.stat().st_ino


def _take_idle(path: Path) -> sqlite3.Connection | None:
    with suppress(FileNotFoundError), _idle_lock:
        wanted = _file_identity(path)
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
