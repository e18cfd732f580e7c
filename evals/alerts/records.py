"""An alert, and its rows in the catalog. Each function works within its caller's transaction."""

import sqlite3
import uuid
from dataclasses import dataclass, replace
from typing import Literal

from ...core.settings import Alerting
from .webhooks import body_for, channels

Kind = Literal["rollout", "error_rate", "latency", "spend", "silence"]
Delivery = Literal["waiting", "sent", "failed"]


@dataclass(frozen=True)
class Alert:
    key: str  # names its cause. While it is not resolved, that cause raises no other.
    kind: Kind
    subject: str  # a version, an agent, or "production"
    state: Literal["open", "resolved", "event"]  # an event, such as a rollback, has no end
    text: str
    opened_ns: int
    resolved_ns: int | None = None
    delivery: Delivery | None = None  # the worst of its messages; None where no webhook was set
    fault: str | None = None  # of the last try that failed


def raise_alert(db: sqlite3.Connection, alert: Alert, settings: Alerting) -> None:
    row = (alert.key, alert.kind, alert.subject, alert.state, alert.text, alert.opened_ns)
    for (number,) in db.execute(
        "INSERT OR IGNORE INTO alerts VALUES (NULL, ?, ?, ?, ?, ?, ?, NULL) RETURNING id", row
    ).fetchall():
        _queue(db, number, alert, alert.opened_ns, settings)


def resolve(db: sqlite3.Connection, key: str, now_ns: int, settings: Alerting, news: str | None = None) -> None:
    """With no `news`, nobody is told."""
    change = "UPDATE alerts SET state = 'resolved', resolved_ns = ? WHERE key = ? AND state = 'open' RETURNING *"
    for number, *fields in db.execute(change, (now_ns, key)).fetchall():
        if news:
            _queue(db, number, replace(Alert(*fields), text=news), now_ns, settings)


def listed(db: sqlite3.Connection, only_open: bool, limit: int) -> list[Alert]:
    query = """
        SELECT key, kind, subject, alerts.state, text, opened_ns, resolved_ns, worst.state, worst.fault
        FROM alerts LEFT JOIN alert_messages worst ON worst.number = (
            SELECT number FROM alert_messages WHERE alert = alerts.id ORDER BY state = 'sent', state LIMIT 1
        )
        WHERE alerts.state = 'open' OR NOT ? ORDER BY alerts.state <> 'open', alerts.id DESC LIMIT ?
    """
    return [Alert(*row) for row in db.execute(query, (only_open, limit))]


def _queue(db: sqlite3.Connection, number: int, alert: Alert, time_ns: int, settings: Alerting) -> None:
    for channel in channels(settings):
        message_id = uuid.uuid4().hex
        db.execute(
            "INSERT INTO alert_messages (id, alert, channel, body, made_ns) VALUES (?, ?, ?, ?, ?)",
            (message_id, number, channel, body_for(channel, message_id, alert, time_ns), time_ns),
        )
