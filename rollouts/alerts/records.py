"""The record of an alert."""

from dataclasses import dataclass
from typing import Literal

Kind = Literal["rollout", "error_rate", "latency", "spend", "silence", "problem"]
Delivery = Literal["waiting", "sent", "failed"]


@dataclass(frozen=True)
class Alert:
    """A notice of an exceeded limit, a rollout decision, or a problem that is new or has returned."""

    key: str  # identifies the cause, which raises no second alert until this one is resolved
    kind: Kind
    subject: str  # a version, an agent, or "production"
    state: Literal["open", "resolved", "event"]  # an event, such as a rollback, is never open or resolved
    text: str
    opened_ns: int
    resolved_ns: int | None = None
    delivery: Delivery | None = None  # the worst state among its messages; None if no webhook was set
    fault: str | None = None  # the error of that message's last failed attempt
