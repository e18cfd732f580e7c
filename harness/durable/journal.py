"""The `Journal` service, which a process uses to record the task that it runs, and the thread that renews leases.

A lease is one process's exclusive right to run a task, and it expires unless it is renewed. Only the holder of a task's
lease can write to the task's journal.
"""

import contextlib
import dataclasses
import functools
import os
import sqlite3
import threading
import time

from ...core.access import current_caller
from ...core.audit import append_events, check_trace_id, digest, reported_event
from ...core.backend import Backend
from ...core.errors import AccessError, CheckreinError, ConflictError
from ...core.jsontext import to_json
from ...core.service import Service, operation
from ...core.workspace import Workspace
from ...tracing.span import Span
from . import tables
from .records import (
    JournalEntry,
    LeaseHolder,
    LeaseRelease,
    Question,
    SavedTask,
    Signals,
    TaskStart,
    check_move,
    has_ended,
    mark_if_interrupted,
)
from .tables import check_own, find_visible

LEASE_SECONDS = 30

_leases: dict[Backend, dict[str, str]] = {}


class Journal(Service):
    """The service that records each step of a durable task, so that the task can be resumed."""

    @operation("ingest")
    def begin(self, start: TaskStart, holder: LeaseHolder, top: Span) -> None:
        """Open the journal of a new task, and give its lease to the process `holder`. `top` is the task's root span."""
        check_trace_id(start.trace_id)
        now, caller = time.time_ns(), current_caller()
        lease = (holder.token, to_json(holder), _lease_expiry())
        with self.catalog.write() as db:
            db.execute(
                "INSERT OR IGNORE INTO tasks (trace_id, agent, target, user, prompt, call, started_ns, updated_ns, "
                "status, token, holder, lease_ns, top, key_name) "
                "VALUES (?, ?, ?, ?, ?, ?, ?, ?, 'running', ?, ?, ?, ?, ?)",
                (*vars(start).values(), now, now, *lease, to_json(top), caller.name if caller.has_key else ""),
            )

    @operation("ingest")
    def claim(self, prefix: str, holder: LeaseHolder) -> SavedTask:
        """Give a task's lease to the process `holder`, and return what is needed to resume the task.

        The task must belong to the caller's API key, and must not be running in another process. It must also not be a
        hosted task, which is one that the server's queue assigns to workers.
        """
        with self.catalog.write() as db:
            row = find_visible(db, prefix)
            if tables.is_hosted(db, row["trace_id"]):
                short = row["trace_id"][:12]
                raise ConflictError(
                    f"The task {short} is hosted, so only a worker runs it. "
                    f"`checkrein resume {short}` puts it back in the queue."
                )
            check_own(db, row)
            if not (caller := current_caller()).has("admin"):
                db.execute("UPDATE tasks SET key_name = ? WHERE trace_id = ?", (caller.name, row["trace_id"]))
            return _claim(db, row, holder)

    @operation()
    def claim_to_end(self, prefix: str, holder: LeaseHolder) -> SavedTask:
        """Give a task's lease to the process `holder`, so that the process can end the task.

        Unlike `claim`, this also accepts a task that the server's queue assigns to workers.
        """
        with self.catalog.write() as db:
            return _claim(db, tables.find_task(db, prefix), holder)

    @operation("ingest")
    def write(self, trace_id: str, token: str, entries: list[JournalEntry], top: Span | None = None) -> Signals:
        """Store journal entries, extend the lease, and return any pause, stop or instructions that people have sent.

        If `token` no longer holds the lease, nothing is stored and the result's `has_lease` is False.
        """
        with self.catalog.write() as db:
            if not (row := held(db, trace_id, token)):
                return Signals(has_lease=False)
            tables.put_entries(db, row, entries)
            change = "UPDATE tasks SET updated_ns = ?, lease_ns = ?, top = coalesce(?, top) WHERE trace_id = ?"
            db.execute(change, (time.time_ns(), _lease_expiry(), top and to_json(top), trace_id))
            return tables.signals_of(row)

    @operation("ingest")
    def ask(self, trace_id: str, token: str, question: Question) -> None:
        """Store a question for a person. If the same question is already stored, leave it and its answer unchanged."""
        if question.decision:
            raise AccessError("Only a person's decision answers a question, so it must be asked without one.")
        with self.catalog.write() as db:
            row = held(db, trace_id, token)
            if row and not tables.find_question(db, trace_id, question.path, question.kind):
                _store_question(db, row, question)

    @operation("ingest")
    def reopen(self, trace_id: str, token: str, question_id: str) -> None:
        """Mark an approval question as unanswered again, so that a person is asked a second time.

        This is used when a person approved a tool call with edited arguments, and the tool then rejected those
        arguments.
        """
        with self.catalog.write() as db:
            if row := held(db, trace_id, token):
                for question in tables.questions_of(db, trace_id):
                    if question.id == question_id and question.decision and question.decision.word == "edited":
                        _store_question(db, row, question)

    @operation("ingest")
    def renew(self, leases: dict[str, str]) -> None:
        """Extend the leases of running tasks. `leases` maps each task's id to the secret token of its lease."""
        with self.catalog.write() as db:
            rows = [(_lease_expiry(), *lease) for lease in leases.items()]
            db.executemany("UPDATE tasks SET lease_ns = ? WHERE trace_id = ? AND token = ?", rows)

    @operation("ingest")
    def release(self, releases: list[LeaseRelease]) -> None:
        """Give up the leases of the tasks in `releases`. If a task has ended, its journal and text are deleted too."""
        with self.catalog.write() as db:
            for each in releases:
                end_lease(db, each)
        erase_ended_journals(self.workspace)


def _claim(db: sqlite3.Connection, row: sqlite3.Row, holder: LeaseHolder) -> SavedTask:
    """Give a task's lease to the process `holder`, or raise `ConflictError` if another process still has it.

    A lease is free once it has expired, or once this host can see that the process that had it has died.
    """
    record = mark_if_interrupted(tables.to_record(db, row))
    if record.status == "running" and record.holder:
        raise ConflictError(
            f"The task {record.trace_id[:8]} is running in process {record.holder.pid} on {record.holder.host}. If "
            f"that process has died, its lease expires within {LEASE_SECONDS} seconds."
        )
    check_move(record.trace_id, record.status, "running")
    lease(db, record.trace_id, holder)
    return tables.to_saved(db, row)


def _store_question(db: sqlite3.Connection, task: sqlite3.Row, asked: Question) -> None:
    """Store the question `asked` as unanswered, and record it in the audit log.

    If the question has a time limit, that limit starts now, by this host's clock and not by the agent's.
    """
    now = time.time_ns()
    expires_ns = None if asked.expires_ns is None else now + asked.expires_ns - asked.asked_ns
    question = dataclasses.replace(asked, asked_ns=now, expires_ns=expires_ns, decision=None)
    tables.put_question(db, task["trace_id"], question)
    detail = {"tool": question.tool, "path": question.path, "arguments": digest(question.arguments)}
    append_events(db, [reported_event(f"{question.kind}.asked", task["trace_id"], task["agent"], detail)])


def erase_ended_journals(workspace: Workspace) -> None:
    """If the workspace has privacy rules, empty the catalog's SQLite write-ahead log.

    Journals hold unredacted text, and copies of it stay in that log after an ended task's journal is deleted.
    """
    privacy = workspace.settings.privacy
    if privacy.redact or privacy.model_fields_set:
        workspace.catalog.empty_log()


def lease(db: sqlite3.Connection, trace_id: str, holder: LeaseHolder) -> None:
    """Mark a task as running, and give its lease to `holder`."""
    db.execute(
        "UPDATE tasks SET status = 'running', reason = NULL, signal = nullif(signal, 'pause'), token = ?, "
        "holder = ?, lease_ns = ? WHERE trace_id = ?",
        (holder.token, to_json(holder), _lease_expiry(), trace_id),
    )


def end_lease(db: sqlite3.Connection, release: LeaseRelease) -> None:
    """Give up a task's lease, and store the journal entries and the new status that `release` holds.

    Do nothing if `release.token` is no longer the token of the task's lease.
    """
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
    """Return the task's database row if `token` is the token of its current lease. Otherwise return None."""
    query = "SELECT trace_id, agent, signal, instructions FROM tasks WHERE trace_id = ? AND token = ?"
    row: sqlite3.Row | None = db.execute(query, (trace_id, token)).fetchone()
    return row


def _lease_expiry() -> int:
    return time.time_ns() + LEASE_SECONDS * 10**9


def keep_lease(backend: Backend, trace_id: str, token: str) -> None:
    """Renew a task's lease from a background thread until `stop_renewing`, so that it survives a long step."""
    _leases.setdefault(backend, {})[trace_id] = token
    _start_renewing(os.getpid())


def stop_renewing(backend: Backend, trace_id: str) -> None:
    _leases.get(backend, {}).pop(trace_id, None)


@functools.cache
def _start_renewing(_process: int) -> None:
    """Start the thread that renews leases, once per process. `_process`, the process id, is only the cache key."""

    def renew() -> None:
        while True:
            time.sleep(LEASE_SECONDS / 3)
            for backend, leases in list(_leases.items()):
                with contextlib.suppress(CheckreinError):  # the task learns of a lost lease at its next write
                    if leases:
                        backend.open(Journal).renew(dict(leases))

    threading.Thread(target=renew, name="checkrein-leases", daemon=True).start()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leases.clear)
