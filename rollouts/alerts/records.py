"""An alert, as it is listed and sent."""

from dataclasses import dataclass
from typing import Literal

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
