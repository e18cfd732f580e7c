"""SQL for the journal's tables, and the rules for which tasks an API key may access.

Every agent has a key with the `ingest` scope. So that one agent cannot reach another's tasks, that scope gives access
only to the tasks that were started with the same key.
"""

import dataclasses
import sqlite3
import time

import orjson

from ...core.access import current_caller
from ...core.audit import append_events, digest, reported_event
from ...core.errors import AccessError, CheckreinError, ConflictError, NotFoundError
from ...core.jsontext import from_json, to_json
from ...tracing.span import Span
from .records import (
    TIME_LIMIT,
    HumanDecision,
    JournalEntry,
    LeaseHolder,
    Question,
    QuestionKind,
    SavedTask,
    Signals,
    TaskRecord,
    has_ended,
)

MIN_ID_LENGTH = 12  # characters, as the commands print ids; too many to guess


def find_task(db: sqlite3.Connection, prefix: str) -> sqlite3.Row:
    """Return the row of the one task whose id starts with `prefix`."""
    start = prefix.lower()
    rows = db.execute("SELECT * FROM tasks WHERE trace_id BETWEEN ? AND ? LIMIT 2", (start, start + "g")).fetchall()
    if not rows or not prefix:
        raise NotFoundError(f"There is no task {prefix}. `checkrein tasks` lists them.")
    if len(rows) > 1:
        raise CheckreinError(f"More than one task starts with {prefix}. Give more of its id.")
    row: sqlite3.Row = rows[0]
    return row


def to_record(db: sqlite3.Connection, row: sqlite3.Row) -> TaskRecord:
    is_lapsed = row["status"] == "running" and row["lease_ns"] < time.time_ns()
    asked = [] if has_ended(row["status"]) else questions_of(db, row["trace_id"])
    return TaskRecord(
        **{name: row[name] for name in ("trace_id", "agent", "reason", "target", "user", "started_ns", "updated_ns")},
        status="interrupted" if is_lapsed else row["status"],
        holder=LeaseHolder(**orjson.loads(row["holder"])).process if row["holder"] else None,
        signal=row["signal"],
        waiting=[question for question in asked if question.decision is None],
        is_hosted=is_hosted(db, row["trace_id"]),
        decided=[question for question in asked if question.decision],
        key_name=row["key_name"] or None,
    )


def to_saved(db: sqlite3.Connection, row: sqlite3.Row) -> SavedTask:
    """Load everything needed to resume the task in `row`.

    `row` may have been read before the task was claimed, so the pause or stop signal and the instructions are read
    afresh.
    """
    trace_id = row["trace_id"]
    return SavedTask(
        to_record(db, row),
        row["prompt"],
        row["call"],
        from_json(Span, row["top"]) if row["top"] else None,
        entries_of(db, trace_id),
        questions_of(db, trace_id),
        signals_of(find_task(db, trace_id)),
    )


def is_hosted(db: sqlite3.Connection, trace_id: str) -> bool:
    return db.execute("SELECT 1 FROM hosted WHERE trace_id = ?", (trace_id,)).fetchone() is not None


def signals_of(row: sqlite3.Row) -> Signals:
    return Signals(True, row["signal"], orjson.loads(row["instructions"]))


def entries_of(db: sqlite3.Connection, trace_id: str) -> list[JournalEntry]:
    return [
        from_json(JournalEntry, text)
        for (text,) in db.execute("SELECT entry FROM journal WHERE trace_id = ?", (trace_id,))
    ]


def questions_of(db: sqlite3.Connection, trace_id: str) -> list[Question]:
    """Return the questions that a task has asked people, such as requests for approval.

    A question whose time limit passed without an answer is returned as rejected.
    """
    rows = db.execute("SELECT question FROM questions WHERE trace_id = ? ORDER BY rowid", (trace_id,))
    return [_with_expiry(from_json(Question, text)) for (text,) in rows]


def find_question(db: sqlite3.Connection, trace_id: str, path: str, kind: QuestionKind) -> Question | None:
    query = "SELECT question FROM questions WHERE trace_id = ? AND path = ? AND kind = ?"
    row = db.execute(query, (trace_id, path, kind)).fetchone()
    return from_json(Question, row["question"]) if row else None


def put_question(db: sqlite3.Connection, trace_id: str, question: Question) -> None:
    row = (trace_id, question.path, question.kind, to_json(question))
    db.execute("INSERT INTO questions VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET question = excluded.question", row)


def put_entries(db: sqlite3.Connection, task: sqlite3.Row, entries: list[JournalEntry]) -> None:
    """Store journal entries, and add each tool call to the audit log."""
    for entry in entries:
        key = (task["trace_id"], entry.path)
        db.execute("INSERT OR REPLACE INTO journal VALUES (?, ?, ?)", (*key, to_json(entry)))
        if entry.tool is None:
            continue
        detail = {"tool": entry.tool, "path": entry.path, "arguments": _arguments_used(db, key[0], entry)}
        if entry.result:
            detail |= {"result": digest(entry.result.content), "outcome": entry.result.error_type or "ok"}
        else:  # permission to run a write again is good for one attempt
            db.execute("DELETE FROM questions WHERE trace_id = ? AND path = ? AND kind = 'outcome'", key)
        append_events(
            db, [reported_event("tool.called" if entry.result else "tool.started", key[0], task["agent"], detail)]
        )


def _arguments_used(db: sqlite3.Connection, trace_id: str, entry: JournalEntry) -> str:
    """Return the digest of the arguments that a tool call really ran with.

    `entry` holds the model's arguments even if a person edited them, so the approval is consulted too. Raises
    `ConflictError` if approval was requested for the call and not given.
    """
    given, question = entry.digests.get("arguments", ""), find_question(db, trace_id, entry.path, "approval")
    if question is None or (entry.result and entry.result.error_type and not entry.result.ran):
        return given
    if (decision := question.decision) and decision.approved and entry.tool == question.tool:
        approved = digest(decision.arguments or question.arguments)
        if given in (approved, digest(question.arguments)):
            return approved
    raise ConflictError(f"This call of {entry.tool} in the task {trace_id[:8]} was not approved.")


def drop_content(db: sqlite3.Connection, trace_id: str) -> None:
    """Delete an ended task's journal, questions and text, keeping only its row."""
    db.execute("DELETE FROM journal WHERE trace_id = ?", (trace_id,))
    db.execute("DELETE FROM questions WHERE trace_id = ?", (trace_id,))
    db.execute(
        "UPDATE tasks SET call = NULL, top = NULL, user = NULL, reason = NULL, instructions = '[]' WHERE trace_id = ?",
        (trace_id,),
    )


def _with_expiry(question: Question) -> Question:
    if question.decision or question.expires_ns is None or question.expires_ns > time.time_ns():
        return question
    rejection = HumanDecision(False, TIME_LIMIT, "Nobody approved it in time.", time_ns=question.expires_ns)
    return dataclasses.replace(question, decision=rejection)


def find_visible(db: sqlite3.Connection, prefix: str) -> sqlite3.Row:
    """Return the row of the task whose id starts with `prefix`, or raise if the caller's API key may not see it.

    A key with the `read` scope sees every task. A key with the `run` scope sees hosted tasks, but only by their full
    id. Any key sees the tasks that it started.
    """
    caller = current_caller()
    if caller.has("read") or (caller.has("run") and is_hosted(db, prefix)):
        return find_task(db, prefix)
    if len(prefix) < MIN_ID_LENGTH:
        raise AccessError(
            f"Give at least {MIN_ID_LENGTH} characters of the task's id, or use a key with the scope read."
        )
    check_own(db, row := find_task(db, prefix))
    return row


def is_own(db: sqlite3.Connection, task: sqlite3.Row) -> bool:
    """Return whether the caller's API key may take over this task and run it.

    An admin key may, and so may the key that started the task. If that key has been revoked or no longer exists, any
    key may, so that keys can be rotated. A task that was started without a key needs an admin key.
    """
    caller, key_name = current_caller(), task["key_name"]
    if caller.has("admin") or key_name == caller.name:
        return True
    in_use = db.execute("SELECT 1 FROM api_keys WHERE name = ? AND revoked_ns IS NULL", (key_name,)).fetchone()
    return key_name != "" and not in_use


def check_own(db: sqlite3.Connection, task: sqlite3.Row) -> None:
    if not is_own(db, task):
        raise AccessError(
            f"The task {task['trace_id'][:8]} was not started with this key. Use the key that started it, or an admin "
            "key."
        )
