"""The queue of messages. Each webhook gets its own in order, so an alert's end never comes before its start."""

import logging
import time

from ...core.catalog import Catalog
from .webhooks import TIMEOUT_SECONDS, DeliveryFailure, post

FIRST_PAUSE_SECONDS, MAX_PAUSE_SECONDS = 2, 600
GIVE_UP_SECONDS = 86_400
LEASE_SECONDS = 6 * TIMEOUT_SECONDS  # in which no other process sends a message that one has taken

logger = logging.getLogger("checkrein.server")


def send_due(catalog: Catalog, channel: str, url: str) -> None:
    first = "SELECT * FROM alert_messages WHERE state = 'waiting' AND channel = ? ORDER BY number LIMIT 1"
    while True:
        with catalog.read() as db:
            message = db.execute(first, (channel,)).fetchone()
        if message is None or message["due_ns"] > (now := time.time_ns()):
            return
        with catalog.write() as db:
            take = "UPDATE alert_messages SET tries = tries + 1, due_ns = ? WHERE number = ? AND tries = ?"
            if not db.execute(take, (now + LEASE_SECONDS * 10**9, message["number"], message["tries"])).rowcount:
                return
        refusal = post(url, message["id"], message["body"])
        is_old = now - message["made_ns"] > GIVE_UP_SECONDS * 1e9
        state = "sent" if refusal is None else "failed" if refusal.is_final or is_old else "waiting"
        if fault := refusal and f"alerts.{channel}: {refusal.fault}":
            logger.error("An alert was not delivered to %s", fault)
        with catalog.write() as db:
            change = (state, time.time_ns() + _pause(refusal, message["tries"]) * 10**9, fault, message["number"])
            db.execute("UPDATE alert_messages SET state = ?, due_ns = ?, fault = ? WHERE number = ?", change)


def _pause(refusal: DeliveryFailure | None, tries: int) -> int:
    return min(max(FIRST_PAUSE_SECONDS << tries, refusal.retry_after), MAX_PAUSE_SECONDS) if refusal else 0
