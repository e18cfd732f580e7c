"""The numbered SQL migrations that build a new catalog and upgrade an old one.

To add one, put a file `NNN_name.sql` in this folder. A migration never changes once it is on main.
docs/internals/format.md has the rules.
"""

import functools
import sqlite3
from collections.abc import Iterator
from pathlib import Path

FORMAT_VERSION = 2  # of workspaces, run files and saved traces alike
KNOWN_FORMATS = range(1, FORMAT_VERSION + 1)


@functools.cache
def steps() -> list[Path]:
    """Return the migration files, in order."""
    return sorted(Path(__file__).parent.glob("[0-9][0-9][0-9]_*.sql"))


def format_of(db: sqlite3.Connection) -> int:
    """Return the catalog's format number, which is 0 for an empty database."""
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def steps_done(db: sqlite3.Connection) -> int:
    """Return the number of migrations that have been applied to the catalog.

    A catalog in format 1 has no `migrations` table, and counts as having had the first migration.
    """
    version = format_of(db)
    return version if version < 2 else int(db.execute("SELECT count(*) FROM migrations").fetchone()[0])


def migrate(db: sqlite3.Connection) -> None:
    """Apply the missing migrations in one transaction, so that a kill or an error leaves the catalog unchanged.

    The check for missing migrations runs under the write lock. So if two processes upgrade at once, the second finds
    nothing left to apply.
    """
    db.execute("PRAGMA foreign_keys = OFF")  # otherwise, rebuilding a table would delete the rows that refer to it
    try:
        db.execute("BEGIN IMMEDIATE")
        with db:
            if missing := steps()[steps_done(db) :]:
                for step in missing:
                    for statement in _statements(step):
                        db.execute(statement)
                log = [(number, step.stem) for number, step in enumerate(steps(), 1)]
                db.executemany("INSERT OR IGNORE INTO migrations VALUES (?, ?)", log)
                db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
    finally:
        db.execute("PRAGMA foreign_keys = ON")


def _statements(step: Path) -> Iterator[str]:
    """Yield the SQL statements of a migration file, one by one.

    The file cannot be run whole with `executescript`, because that would commit the open transaction.
    """
    statement = ""
    for line in step.read_text(encoding="utf-8").splitlines(keepends=True):
        statement += line
        if sqlite3.complete_statement(statement):
            yield statement
            statement = ""
    yield statement
