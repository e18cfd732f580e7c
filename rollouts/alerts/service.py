"""The service that opens, resolves, lists and sends alerts.

It uses the settings of the process that holds the workspace, which is the server if there is one.
"""

import sqlite3
import time
import uuid
from dataclasses import dataclass, replace

from ...core.backend import use
from ...core.errors import CheckreinError
from ...core.jsontext import from_json
from ...core.service import Service, operation
from ...core.settings import AlertSettings
from ...tracing.store import Store
from ..records import Decision
from .limits import DAY_NS, read_limits
from .records import Alert, Delivery, Kind
from .webhooks import body_for, channels, post, send_due

_NEEDS_ATTENTION = ("alarm", "ready")  # their alerts stay open until the rollout's next decision


@dataclass(frozen=True)
class AlertCounts:
    """The number of open alerts by kind, and of webhook messages by state."""

    open: dict[Kind, int]
    messages: dict[Delivery, int]


class Alerts(Service):
    """The operations on alerts."""

    @operation("read")
    def recent(self, only_open: bool = False, limit: int = 100) -> list[Alert]:
        """Return alerts, the open ones first and then the newest. A `limit` of -1 returns all."""
        with self.catalog.read() as db:
            return _list_alerts(db, only_open, limit)

    @operation("read")
    def counts(self) -> AlertCounts:
        with self.catalog.read() as db:
            kinds = db.execute("SELECT kind, count(*) FROM alerts WHERE state = 'open' GROUP BY 1").fetchall()
            states = db.execute("SELECT state, count(*) FROM alert_messages GROUP BY 1").fetchall()
        return AlertCounts(dict(map(tuple, kinds)), dict(map(tuple, states)))

    @operation()
    def watch_limits(self) -> None:
        """Check production against the alert limits, and open an alert for each limit that is exceeded.

        An open alert is resolved when its value has recovered, or when its limit has been removed from the settings.
        """
        settings, now = self.workspace.settings.alerts, time.time_ns()
        found = {reading.key: reading for reading in read_limits(Store(self.workspace), settings, now)}
        gone = {alert.key for alert in self.recent(True, -1) if alert.kind not in ("rollout", "problem")} - found.keys()
        if not found and not gone:
            return
        with self.catalog.write() as db:
            for key in gone:
                resolve_alert(db, key, now, settings)
            for key, reading in found.items():
                if reading.is_broken:
                    open_alert(db, Alert(key, reading.kind, reading.subject, "open", reading.text, now), settings)
                elif reading.is_broken is not None:
                    resolve_alert(db, key, now, settings, reading.text)

    @operation()
    def announce(self) -> None:
        """Create an alert for each rollout decision of the last 24 hours that does not have one yet.

        Then send the queued webhook messages that are due.
        """
        settings, now = self.workspace.settings.alerts, time.time_ns()
        new = """
            SELECT number, content, name || '@' || candidate,
                (SELECT max(number) FROM rollout_decisions WHERE rollout = d.rollout AND number < d.number)
            FROM rollout_decisions d JOIN rollouts ON rollouts.id = rollout
            WHERE number > (SELECT coalesce(max(substr(key, 10) + 0), 0) FROM alerts WHERE kind = 'rollout')
                AND json_extract(content, '$.time_ns') > ?
            ORDER BY number
        """
        with self.catalog.read() as db:
            has_new_decisions = db.execute(new, (now - DAY_NS,)).fetchone()
        if has_new_decisions:
            with self.catalog.write() as db:
                for number, content, version, before in db.execute(new, (now - DAY_NS,)).fetchall():
                    resolve_alert(db, f"decision {before}", now, settings)
                    open_alert(db, _decision_alert(number, from_json(Decision, content), version), settings)
        for channel, url in channels(settings).items():
            send_due(self.catalog, channel, url)

    @operation()
    def test(self) -> dict[str, str | None]:
        """Send a test message to each webhook. Return each webhook's error, or None for a success."""
        if not (urls := channels(self.workspace.settings.alerts)):
            raise CheckreinError(
                "No webhook is set. Set CHECKREIN_ALERTS__SLACK or CHECKREIN_ALERTS__WEBHOOK where the server runs, "
                "or `slack` or `webhook` under [alerts] in its checkrein.toml."
            )
        alert, message_id = (
            Alert("test", "rollout", "a test", "event", "This webhook receives alerts.", time.time_ns()),
            uuid.uuid4().hex,
        )
        sent = {
            name: post(url, message_id, body_for(name, message_id, alert, alert.opened_ns))
            for name, url in urls.items()
        }
        return {name: failure.fault if failure else None for name, failure in sent.items()}


def announce() -> None:
    """Run `Alerts.announce`, as a server's periodic job."""
    use(Alerts).announce()


def watch_limits() -> None:
    """Run `Alerts.watch_limits`, as a server's periodic job."""
    use(Alerts).watch_limits()


def open_alert(db: sqlite3.Connection, alert: Alert, settings: AlertSettings, source: str | None = None) -> None:
    """Store `alert` and queue its webhook messages. Do nothing if an unresolved alert has the same key.

    If the alert's text quotes from a trace, pass that trace's id as `source`. The alert's text is then erased when the
    trace is pruned.
    """
    row = (alert.key, alert.kind, alert.subject, alert.state, alert.text, alert.opened_ns)
    for (number,) in db.execute(
        "INSERT OR IGNORE INTO alerts VALUES (NULL, ?, ?, ?, ?, ?, ?, NULL) RETURNING id", row
    ).fetchall():
        _queue_messages(db, number, alert, alert.opened_ns, settings)
        if source:
            db.execute("INSERT INTO alert_sources VALUES (?, ?)", (source, number))


def resolve_alert(
    db: sqlite3.Connection, key: str, now_ns: int, settings: AlertSettings, message: str | None = None
) -> None:
    """Mark the open alert with this `key` as resolved, if there is one.

    If `message` is given, also queue it for the webhooks. Otherwise they are not notified.
    """
    change = "UPDATE alerts SET state = 'resolved', resolved_ns = ? WHERE key = ? AND state = 'open' RETURNING *"
    for number, *fields in db.execute(change, (now_ns, key)).fetchall():
        if message:
            _queue_messages(db, number, replace(Alert(*fields), text=message), now_ns, settings)


def _list_alerts(db: sqlite3.Connection, only_open: bool, limit: int) -> list[Alert]:
    query = """
        SELECT key, kind, subject, alerts.state, text, opened_ns, resolved_ns, worst.state, worst.fault
        FROM alerts LEFT JOIN alert_messages worst ON worst.number = (
            SELECT number FROM alert_messages WHERE alert = alerts.id ORDER BY state = 'sent', state LIMIT 1
        )
        WHERE alerts.state = 'open' OR NOT ? ORDER BY alerts.state <> 'open', alerts.id DESC LIMIT ?
    """
    return [Alert(*row) for row in db.execute(query, (only_open, limit))]


def _queue_messages(db: sqlite3.Connection, number: int, alert: Alert, time_ns: int, settings: AlertSettings) -> None:
    for channel in channels(settings):
        message_id = uuid.uuid4().hex
        db.execute(
            "INSERT INTO alert_messages (id, alert, channel, body, made_ns) VALUES (?, ?, ?, ?, ?)",
            (message_id, number, channel, body_for(channel, message_id, alert, time_ns), time_ns),
        )


def _decision_alert(number: int, decision: Decision, version: str) -> Alert:
    text = f"{decision.action.replace('_', ' ').capitalize()}. {decision.reason}"
    is_open = decision.action in _NEEDS_ATTENTION
    return Alert(f"decision {number}", "rollout", version, "open" if is_open else "event", text, decision.time_ns)
