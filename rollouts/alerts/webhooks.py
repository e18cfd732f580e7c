"""Delivery of alerts to webhooks, from a queue in the catalog, with retries.

Each webhook gets its messages in order, so an alert's resolution never arrives before the alert. A webhook's URL is a
secret, and appears in no error.
"""

import html
import logging
import time
from dataclasses import dataclass
from datetime import UTC, datetime

from ...core.catalog import Catalog
from ...core.http_client import NoResponseError, request_once
from ...core.jsontext import to_json
from ...core.settings import AlertSettings
from .records import Alert

TIMEOUT_SECONDS = 10
FIRST_PAUSE_SECONDS, MAX_PAUSE_SECONDS = 2, 600
GIVE_UP_SECONDS = 86_400
LEASE_SECONDS = 6 * TIMEOUT_SECONDS  # how long a claimed message is hidden from other processes

logger = logging.getLogger("checkrein.server")


@dataclass(frozen=True)
class DeliveryFailure:
    """A failed attempt to deliver a message."""

    fault: str
    is_final: bool = False  # a retry cannot succeed
    retry_after: int = 0  # seconds, from the Retry-After header


def channels(settings: AlertSettings) -> dict[str, str]:
    """Return the URL of each configured webhook, keyed by its channel: "webhook" or "slack"."""
    return {name: str(url) for name, url in (("webhook", settings.webhook), ("slack", settings.slack)) if url}


def body_for(channel: str, message_id: str, alert: Alert, time_ns: int) -> str:
    """Return the JSON body of the webhook message about `alert`.

    The body is in Slack's format if `channel` is "slack", and otherwise in checkrein's own format.
    """
    text = f"[checkrein] {'Resolved: ' * (alert.state == 'resolved')}{alert.subject}: {alert.text}"
    if channel == "slack":  # escaped, because Slack reads <...> as a link or a mention
        return to_json({"text": html.escape(text, quote=False), "mrkdwn": False})
    when = datetime.fromtimestamp(time_ns // 10**9, UTC).isoformat()
    facts = {name: getattr(alert, name) for name in ("key", "kind", "subject", "state")}
    return to_json({"id": message_id, **facts, "time": when, "text": text})


def post(url: str, message_id: str, body: str) -> DeliveryFailure | None:
    """Send one message. Return the failure, or None if it was delivered."""
    headers = {"Content-Type": "application/json", "Idempotency-Key": message_id, "User-Agent": "checkrein"}
    try:
        status, received = request_once("POST", url, body.encode(), headers, timeout=TIMEOUT_SECONDS)
    except NoResponseError as error:
        return DeliveryFailure(f"The webhook did not answer: {error}.")
    if 200 <= status < 300:
        return None
    wait = received.get("Retry-After", "")
    is_final = status < 500 and status not in (408, 429)  # this includes a redirect, which is not followed
    return DeliveryFailure(
        f"The webhook answered with HTTP {status}.", is_final, int(wait[:9]) if wait.isdecimal() else 0
    )


def send_due(catalog: Catalog, channel: str, url: str) -> None:
    """Send a webhook's queued messages in order, stopping at the first that is not due yet."""
    first = "SELECT * FROM alert_messages WHERE state = 'waiting' AND channel = ? ORDER BY number LIMIT 1"
    while True:
        with catalog.read() as db:
            message = db.execute(first, (channel,)).fetchone()
        if message is None or message["due_ns"] > (now := time.time_ns()):
            return
        with catalog.write() as db:
            claim = "UPDATE alert_messages SET tries = tries + 1, due_ns = ? WHERE number = ? AND tries = ?"
            if not db.execute(claim, (now + LEASE_SECONDS * 10**9, message["number"], message["tries"])).rowcount:
                return
        failure = post(url, message["id"], message["body"])
        is_old = now - message["made_ns"] > GIVE_UP_SECONDS * 1e9
        state = "sent" if failure is None else "failed" if failure.is_final or is_old else "waiting"
        if fault := failure and f"alerts.{channel}: {failure.fault}":
            logger.error("An alert was not delivered to %s", fault)
        with catalog.write() as db:
            change = (
                state,
                time.time_ns() + _backoff_seconds(failure, message["tries"]) * 10**9,
                fault,
                message["number"],
            )
            db.execute("UPDATE alert_messages SET state = ?, due_ns = ?, fault = ? WHERE number = ?", change)


def _backoff_seconds(failure: DeliveryFailure | None, tries: int) -> int:
    return min(max(FIRST_PAUSE_SECONDS << tries, failure.retry_after), MAX_PAUSE_SECONDS) if failure else 0
