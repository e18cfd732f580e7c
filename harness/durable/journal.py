"""The journal as the process that runs a task uses it. Only the holder of the task's lease can write."""

import sqlite3
import time

from ...core.backend import Service, operation
from ...core.errors import ConflictError
from ...core.jsontext import to_json
from ...core.workspace import Workspace
from ...tracing.span import Span
from ..audit import Event, append_events, digest
from . import tables
from .records import Entry, Holder, Process, Question, Release, SavedTask, Signals, Start
from .states import check_move, has_ended

LEASE_SECONDS = 30


class Journal(Service):
    @operation("ingest")
    def begin(self, start: Start, holder: Holder, top: Span) -> None:
        now = time.time_ns()
        with self.catalog.write() as db:
            db.execute(
                "INSERT OR IGNORE INTO tasks (trace_id, agent, target, user, prompt, call, started_ns, updated_ns, "
                "status, token, holder, lease_ns, top) VALUES (?, ?, ?, ?, ?, ?, ?, ?, 'running', ?, ?, ?, ?)",
                (*vars(start).values(), now, now, holder.token, to_json(holder), _lease_end(), to_json(top)),
            )

    @operation("ingest")
    def claim(self, prefix: str, holder: Holder, dead: Process | None = None) -> SavedTask:
        """Take a task's lease. `dead` is a holder that the caller has seen to be dead."""
        with self.catalog.write() as db:
            row = tables.find_task(db, prefix)
            if tables.is_hosted(db, row["trace_id"]):
                short = row["trace_id"][:8]
                raise ConflictError(
                    f"The task {short} is hosted, so only a worker runs it. "
                    f"`checkrein resume {short}` puts it back in the queue."
                )
            return _take(db, row, holder, dead)

    @operation()
    def claim_to_end(self, prefix: str, holder: Holder, dead: Process | None = None) -> SavedTask:
        """As `claim`, of a hosted task too."""
        with self.catalog.write() as db:
            return _take(db, tables.find_task(db, prefix), holder, dead)

    @operation("ingest")
    def write(self, trace_id: str, token: str, entries: list[Entry], top: Span | None = None) -> Signals:
        with self.catalog.write() as db:
            if not (row := held(db, trace_id, token)):
                return Signals(has_lease=False)
            tables.put_entries(db, row, entries)
            change = "UPDATE tasks SET updated_ns = ?, lease_ns = ?, top = coalesce(?, top) WHERE trace_id = ?"
            db.execute(change, (time.time_ns(), _lease_end(), top and to_json(top), trace_id))
            return tables.signals_of(row)

    @operation("ingest")
    def ask(self, trace_id: str, token: str, question: Question) -> None:
        with self.catalog.write() as db:
            if row := held(db, trace_id, token):
                tables.put_question(db, trace_id, question)
                detail = {"tool": question.tool, "path": question.path, "arguments": digest(question.arguments)}
                append_events(db, [Event(f"{question.kind}.asked", trace_id, row["agent"], detail)])

    @operation("ingest")
    def renew(self, leases: dict[str, str]) -> None:
        """`leases` has each task's token by its id."""
        with self.catalog.write() as db:
            rows = [(_lease_end(), *lease) for lease in leases.items()]
            db.executemany("UPDATE tasks SET lease_ns = ? WHERE trace_id = ? AND token = ?", rows)

    @operation("ingest")
    def release(self, releases: list[Release]) -> None:
        """Give leases up. A task that has ended loses its content."""
        with self.catalog.write() as db:
            for each in releases:
                end_lease(db, each)
        forget_journals(self.workspace)


def _take(db: sqlite3.Connection, row: sqlite3.Row, holder: Holder, dead: Process | None) -> SavedTask:
    record, trace_id = tables.to_record(db, row), row["trace_id"]
    if record.status == "running" and record.holder and record.holder != dead:
        raise ConflictError(
            f"The task {trace_id[:8]} is running in process {record.holder.pid} on {record.holder.host}. "
            f"If that has died, its lease is free within {LEASE_SECONDS} seconds."
        )
    check_move(trace_id, "interrupted" if record.status == "running" else record.status, "running")
    lease(db, trace_id, holder)
    return tables.to_saved(db, row)


def forget_journals(workspace: Workspace) -> None:
    """Those of tasks that have ended held text that redaction never saw."""
    if workspace.settings.privacy.model_fields_set:
        workspace.catalog.empty_log()


def lease(db: sqlite3.Connection, trace_id: str, holder: Holder) -> None:
    db.execute(
        "UPDATE tasks SET status = 'running', reason = NULL, signal = nullif(signal, 'pause'), token = ?, "
        "holder = ?, lease_ns = ? WHERE trace_id = ?",
        (holder.token, to_json(holder), _lease_end(), trace_id),
    )


def end_lease(db: sqlite3.Connection, release: Release) -> None:
    if not (row := held(db, release.trace_id, release.token)):
        return
    check_move(release.trace_id, "running", release.status)
    tables.put_entries(db, row, release.entries)
    db.execute(
        "UPDATE tasks SET status = ?, reason = ?, updated_ns = ?, token = NULL, holder = NULL WHERE trace_id = ?",
        (release.status, release.reason, time.time_ns(), release.trace_id),
    )
    if has_ended(release.status):
        tables.drop_content(db, release.trace_id)


def held(db: sqlite3.Connection, trace_id: str, token: str) -> sqlite3.Row | None:
    query = "SELECT trace_id, agent, signal, instructions FROM tasks WHERE trace_id = ? AND token = ?"
    row: sqlite3.Row | None = db.execute(query, (trace_id, token)).fetchone()
    return row


def _lease_end() -> int:
    return time.time_ns() + LEASE_SECONDS * 10**9
