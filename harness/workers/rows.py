"""SQL for the queue's tables. Each function runs inside its caller's transaction."""

import sqlite3
import time
from collections import Counter
from datetime import UTC, datetime

import orjson

from ...core.errors import NotFoundError
from ...core.jsontext import parse_or_keep
from ..durable import tables
from ..durable.journal import LEASE_SECONDS
from ..durable.records import PAUSED, State
from .records import Task, WaitingCall

# For the task `h`, selects the earlier turns of its conversation, which must end before it can start.
EARLIER_TURN = """
    SELECT e.trace_id FROM hosted e INDEXED BY hosted_by_conversation
    WHERE e.conversation = h.conversation AND e.agent = h.agent AND e.number < h.number
        AND e.status IN ('queued', 'running', 'suspended')
"""
NO_JOURNAL = "This target keeps no journal, so some of its work may be done. A resume runs it from the start."


def find(db: sqlite3.Connection, trace_id: str) -> sqlite3.Row:
    """Return the row of the hosted task with this full id, or raise `NotFoundError`."""
    row: sqlite3.Row | None = db.execute("SELECT * FROM hosted WHERE trace_id = ?", (trace_id,)).fetchone()
    if row is None:
        raise NotFoundError(f"There is no hosted task {trace_id}. Give its full id. An old task may have been deleted.")
    return row


def to_task(db: sqlite3.Connection, row: sqlite3.Row) -> Task:
    return Task(
        **{name: row[name] for name in ("agent", "status", "user", "conversation", "priority")},
        id=row["trace_id"],
        reason=(_why_queued(db, row) if row["status"] == "queued" else None) or row["reason"],
        output=parse_or_keep(row["output"]),
        cost_usd=row["usd"],
        waiting=open_questions(db, row["trace_id"]),
        created_at=datetime.fromtimestamp(row["created_ns"] / 1e9, UTC),
        changed_at=datetime.fromtimestamp(row["changed_ns"] / 1e9, UTC),
    )


def open_questions(db: sqlite3.Connection, trace_id: str) -> list[WaitingCall]:
    return [
        WaitingCall(id=each.id, call=each.path, kind=each.kind, tool=each.tool, arguments=parse_or_keep(each.arguments))
        for each in tables.questions_of(db, trace_id)
        if each.decision is None
    ]


def workers_by_agent(db: sqlite3.Connection) -> Counter[str]:
    """Count the live workers for each agent."""
    seen = db.execute("SELECT agents FROM workers WHERE seen_ns > ?", (time.time_ns() - LEASE_SECONDS * 10**9,))
    return Counter(agent for (agents,) in seen for agent in orjson.loads(agents))


def move(db: sqlite3.Connection, trace_id: str, status: State, reason: str | None = None) -> None:
    """Set a task's status, and revoke its lease."""
    change = "UPDATE tasks SET status = ?, reason = ?, token = NULL, holder = NULL WHERE trace_id = ?"
    db.execute(change, (status, reason, trace_id))


def requeue_or_suspend(db: sqlite3.Connection, trace_id: str, cause: str) -> None:
    """Put an interrupted task back in the queue, unless it must be suspended.

    The task is suspended if a person has paused it. It is also suspended if it has no journal, since running it again
    could repeat its writes.
    """
    if not find(db, trace_id)["durable"]:
        move(db, trace_id, "suspended", f"{cause} {NO_JOURNAL}")
    elif tables.find_task(db, trace_id)["signal"] == "pause":
        move(db, trace_id, "suspended", PAUSED)
    else:
        move(db, trace_id, "queued", cause)


def answered(db: sqlite3.Connection, trace_id: str | None = None) -> list[str]:
    """Return the ids of the suspended tasks that can continue, because none of their questions is still open.

    An expired question counts as answered. A task that a person has paused or stopped is left out. If `trace_id` is
    given, only that task is considered.
    """
    query = """
        SELECT trace_id FROM hosted h JOIN tasks USING (trace_id)
        WHERE h.status = 'suspended' AND goes_on AND signal IS NULL AND trace_id = coalesce(:id, trace_id)
        AND NOT EXISTS (
            SELECT 1 FROM questions q WHERE q.trace_id = h.trace_id AND json_extract(question, '$.decision') IS NULL
            AND coalesce(json_extract(question, '$.expires_ns'), 9e18) > :now
        )
    """
    return [each for (each,) in db.execute(query, {"id": trace_id, "now": time.time_ns()})]


def queue_answered(db: sqlite3.Connection, trace_id: str | None = None) -> None:
    """Put the tasks that `answered` returns back in the queue."""
    for each in answered(db, trace_id):
        move(db, each, "queued")


def count(db: sqlite3.Connection, agent: str, figure: str, amount: float = 1) -> None:
    """Add `amount` to one of an agent's counters."""
    change = "INSERT INTO queue_counts VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET value = value + excluded.value"
    db.execute(change, (agent, figure, amount))


def _why_queued(db: sqlite3.Connection, row: sqlite3.Row) -> str | None:
    """Explain why a queued task cannot start, or return None if it is only waiting for a free slot."""
    if not workers_by_agent(db)[row["agent"]]:
        return f"No worker runs {row['agent']}. Start one with `checkrein worker`."
    (earlier,) = db.execute(f"SELECT ({EARLIER_TURN}) FROM hosted h WHERE number = ?", (row["number"],)).fetchone()
    return f"It waits for the task {earlier}, an earlier turn of its conversation." if earlier else None
