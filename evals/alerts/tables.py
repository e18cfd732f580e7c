"""Alerts' rows in the catalog. Each function works within its caller's transaction."""

import sqlite3
import uuid
from dataclasses import replace

from ...core.settings import Alerting
from .records import Alert
from .webhooks import body_for, channels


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
