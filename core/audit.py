"""The audit log. Each entry's hash covers the one before it, so no entry can change or go unnoticed.

Content is held only as digests, so deleting traces leaves the log valid.
"""

import hashlib
import json
import re
import sqlite3
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime

from .access import current_caller
from .errors import CheckreinError
from .service import Service, operation

LATE_SECONDS = 60  # a call reported further than this from its own time has both times in the log


@dataclass(frozen=True)
class AuditEvent:
    kind: str  # such as tool.called, approval.approved or label.moved
    subject: str  # a trace id, or a prompt's name
    actor: str
    detail: dict[str, str] = field(default_factory=dict)
    time_ns: int = field(default_factory=time.time_ns)


@dataclass(frozen=True)
class ReportedCall:
    """A tool call of a task that keeps no journal."""

    trace_id: str
    agent: str
    tool: str
    arguments: str  # their digest
    time_ns: int = field(default_factory=time.time_ns)


@dataclass(frozen=True)
class Verification:
    entries: int
    head: str  # the last hash; kept elsewhere, it later proves that the log was not cut short or rebuilt
    fault: str | None


def digest(content: str) -> str:
    return hashlib.sha256(content.encode(errors="replace")).hexdigest()


def check_trace_id(trace_id: str) -> None:
    if not re.fullmatch("[0-9a-f]{32}", trace_id):
        raise CheckreinError(f"The trace id {trace_id[:40]!r} is not 32 hex digits in lower case.")


def reported_event(kind: str, trace_id: str, agent: str, detail: dict[str, str]) -> AuditEvent:
    """Return an event that rests on an agent's word, with the name of the key that gave it."""
    caller = current_caller()
    return AuditEvent(kind, trace_id, agent, detail | ({"key": caller.name} if caller.has_key else {}))


def append_events(db: sqlite3.Connection, events: Iterable[AuditEvent]) -> None:
    """Within the transaction that makes the change, so that neither exists without the other."""
    for event in events:
        last = db.execute("SELECT hash FROM audit ORDER BY number DESC LIMIT 1").fetchone()
        row = (event.time_ns, event.kind, event.subject, event.actor, json.dumps(event.detail))
        db.execute("INSERT INTO audit VALUES (NULL, ?, ?, ?, ?, ?, ?)", (*row, _link(last[0] if last else "", row)))


class AuditLog(Service):
    @operation("ingest")
    def add_calls(self, calls: list[ReportedCall]) -> None:
        """Log tool calls. Every other kind of event is written only by the operation that it records."""
        with self.catalog.write() as db:
            append_events(db, map(_to_event, calls))

    @operation("read")
    def events(self, subject: str = "", limit: int = 50) -> list[AuditEvent]:
        """The latest events whose subject starts with `subject`, the oldest first."""
        with self.catalog.read() as db:
            query = "SELECT * FROM audit WHERE substr(subject, 1, ?) = ? ORDER BY number DESC LIMIT ?"
            rows = db.execute(query, (len(subject), subject, limit)).fetchall()
        return [
            AuditEvent(r["kind"], r["subject"], r["actor"], json.loads(r["detail"]), r["time_ns"]) for r in rows[::-1]
        ]

    @operation("read")
    def verify(self, earlier_head: str | None = None) -> Verification:
        entries, head, has_earlier = 0, "", not earlier_head
        with self.catalog.read() as db:
            for _, *row, stored in db.execute("SELECT * FROM audit ORDER BY number"):
                if stored != _link(head, tuple(row)):
                    return Verification(entries, head, f"Entry {entries + 1} was changed, added or removed.")
                entries, head, has_earlier = entries + 1, stored, has_earlier or stored == earlier_head
            (written,) = db.execute("SELECT max(seq) FROM sqlite_sequence WHERE name = 'audit'").fetchone()
        if (written or 0) > entries:
            return Verification(entries, head, f"The entries after {entries} were removed.")
        return Verification(entries, head, None if has_earlier else f"No entry has the hash {earlier_head}.")


def _to_event(call: ReportedCall) -> AuditEvent:
    check_trace_id(call.trace_id)
    detail = {"tool": call.tool, "arguments": call.arguments}
    if abs(time.time_ns() - call.time_ns) > LATE_SECONDS * 10**9 and 0 <= call.time_ns < 2**63:
        detail["reported_time"] = datetime.fromtimestamp(call.time_ns // 10**9, UTC).isoformat()
    return reported_event("tool.called", call.trace_id, call.agent, detail)


def _link(before: str, row: tuple[object, ...]) -> str:
    return digest(json.dumps([before, *row]))
