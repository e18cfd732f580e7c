"""The audit log. Each entry's hash covers the previous hash, so changing or removing an entry can be detected.

Content is stored only as digests, so deleting traces leaves the log valid.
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
from .jsontext import to_stable_json
from .service import Service, operation

LATE_SECONDS = 60  # if a call is reported later than this, the log records both times


@dataclass(frozen=True)
class AuditEvent:
    """One entry of the audit log."""

    kind: str  # such as tool.called, approval.approved or label.moved
    subject: str  # a trace id, or a prompt's name
    actor: str
    detail: dict[str, str] = field(default_factory=dict)
    time_ns: int = field(default_factory=time.time_ns)


@dataclass(frozen=True)
class ReportedCall:
    """A tool call that an agent reports for the audit log. Only tasks that keep no journal report calls this way."""

    trace_id: str
    agent: str
    tool: str
    arguments: str  # a digest of the arguments
    time_ns: int = field(default_factory=time.time_ns)


@dataclass(frozen=True)
class Verification:
    """The result of checking the log's hash chain."""

    entries: int
    head: str  # the last hash; a copy kept elsewhere can later prove that the log was not truncated or rebuilt
    fault: str | None  # what is wrong, or None if the log is intact


def digest(content: str) -> str:
    """Return the SHA-256 of a text, in hex."""
    return hashlib.sha256(content.encode(errors="replace")).hexdigest()


def check_trace_id(trace_id: str) -> None:
    if not re.fullmatch("[0-9a-f]{32}", trace_id):
        raise CheckreinError(f"The trace id {trace_id[:40]!r} is not 32 hex digits in lower case.")


def reported_event(kind: str, trace_id: str, agent: str, detail: dict[str, str]) -> AuditEvent:
    """Build an audit event from an agent's own report, which checkrein cannot verify.

    If the caller has an API key, the key's name is added to `detail`.
    """
    caller = current_caller()
    return AuditEvent(kind, trace_id, agent, detail | ({"key": caller.name} if caller.has_key else {}))


def append_events(db: sqlite3.Connection, events: Iterable[AuditEvent]) -> None:
    """Append events to the audit log.

    Call this in the same transaction as the change that the events describe, so that neither is saved without the
    other.
    """
    for event in events:
        last = db.execute("SELECT hash FROM audit ORDER BY number DESC LIMIT 1").fetchone()
        row = (event.time_ns, event.kind, event.subject, event.actor, to_stable_json(event.detail))
        db.execute(
            "INSERT INTO audit VALUES (NULL, ?, ?, ?, ?, ?, ?)", (*row, _chain_hash(last[0] if last else "", row))
        )


class AuditLog(Service):
    """Reads and verifies the audit log, and accepts reports of tool calls."""

    @operation("ingest")
    def add_calls(self, calls: list[ReportedCall]) -> None:
        """Add the tool calls that an agent reported to the audit log.

        Callers can add no other kind of event. An approval, for example, is logged by the operation that grants it.
        """
        with self.catalog.write() as db:
            append_events(db, map(_to_event, calls))

    @operation("read")
    def events(self, subject: str = "", limit: int = 50, kinds: list[str] | None = None) -> list[AuditEvent]:
        """Return the latest `limit` events whose subject starts with `subject`, oldest first.

        If `kinds` is given, only events of those kinds are returned.
        """
        of_kinds = f"kind IN ({', '.join('?' * len(kinds))}) AND " if kinds else ""
        with self.catalog.read() as db:
            query = f"SELECT * FROM audit WHERE {of_kinds}substr(subject, 1, ?) = ? ORDER BY number DESC LIMIT ?"
            rows = db.execute(query, (*(kinds or ()), len(subject), subject, limit)).fetchall()
        return [
            AuditEvent(r["kind"], r["subject"], r["actor"], json.loads(r["detail"]), r["time_ns"]) for r in rows[::-1]
        ]

    @operation("read")
    def verify(self, earlier_head: str | None = None) -> Verification:
        """Check the hash chain. With `earlier_head`, also check that the log still contains that hash."""
        entries, head, has_earlier = 0, "", not earlier_head
        with self.catalog.read() as db:
            for _, *row, stored in db.execute("SELECT * FROM audit ORDER BY number"):
                if stored != _chain_hash(head, tuple(row)):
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


def _chain_hash(before: str, row: tuple[object, ...]) -> str:
    return digest(to_stable_json([before, *row]))
