"""Rollouts and alerts in /metrics."""

import logging
import time
import typing
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from prometheus_client.core import GaugeMetricFamily, Metric

from ..core.backend import use
from ..core.errors import CheckreinError
from .loading import lazy_import

if TYPE_CHECKING:
    from ..rollouts import RolloutStatus

SHOWN_SECONDS = 7 * 86_400  # after a rollout's end
_ROLLOUT_LABELS = ["prompt", "candidate", "mode"]
_ROLLOUT_GAUGES: dict[str, tuple[str, Callable[["RolloutStatus"], float | None]]] = {
    "share": ("The share of users whom the candidate answers.", lambda s: s.rollout.share),
    "units": ("Users, conversations or tasks that have been tested.", lambda s: s.latest.units),
    "spent_usd": ("Dollars for the candidate's tasks.", lambda s: s.latest.spent_usd),
    "alarm": ("1 while the arms cannot be compared.", lambda s: _is_running(s) and bool(s.latest.alarm)),
    "ready": ("1 while a safe candidate waits for a person.", lambda s: _is_running(s) and s.latest.ready),
    "changed_timestamp_seconds": ("When its state or share last changed.", lambda s: s.rollout.changed_ns / 1e9),
    "checked_timestamp_seconds": ("When it last had a control step.", lambda s: s.latest.time_ns / 1e9),
}

logger = logging.getLogger("checkrein.server")


class RolloutMetrics:
    def collect(self) -> Iterator[Metric]:
        try:
            yield from _rollouts()
            yield from _alerts()
        except CheckreinError as error:
            logger.error(str(error), extra={"route": "/metrics"})


def _is_running(status: "RolloutStatus") -> bool:
    return status.rollout.state == "running"


def _rollouts() -> Iterator[Metric]:
    """A version that was tried twice in one mode shows its latest try."""
    lazy_import("checkrein.rollouts")
    from ..rollouts import Rollouts
    from ..versions.arms import State

    latest = {(s.rollout.name, s.rollout.candidate, s.rollout.mode): s for s in reversed(use(Rollouts).statuses())}
    oldest = time.time_ns() - SHOWN_SECONDS * 10**9
    shown = {labels: s for labels, s in latest.items() if _is_running(s) or s.rollout.changed_ns > oldest}
    states = _family("rollout_state", "1 for the state that a rollout is in.", [*_ROLLOUT_LABELS, "state"])
    harm = _family("rollout_harm_evidence", "Evidence of harm. At 1 it rolls back.", [*_ROLLOUT_LABELS, "guard"])
    safety = _family("rollout_safety_evidence", "Evidence of safety. At 1 it is shown.", [*_ROLLOUT_LABELS, "guard"])
    for labels, status in shown.items():
        for state in typing.get_args(State):
            states.add_metric([*labels, state], status.rollout.state == state)
        for guard in status.latest.guards:
            harm.add_metric([*labels, guard.name], guard.harm / guard.harm_needed)
            safety.add_metric([*labels, guard.name], guard.safety / guard.safety_needed)
    yield from (states, harm, safety)
    for name, (meaning, read) in _ROLLOUT_GAUGES.items():
        family = _family(f"rollout_{name}", meaning, _ROLLOUT_LABELS)
        for labels, status in shown.items():
            if (value := read(status)) is not None:
                family.add_metric(labels, value)
        yield family


def _alerts() -> Iterator[Metric]:
    from ..rollouts.alerts.records import Delivery, Kind
    from ..rollouts.alerts.service import Alerts

    counts = use(Alerts).counts()
    opened = _family("open_alerts", "Alerts that are not resolved.", ["kind"])
    for kind in typing.get_args(Kind):
        opened.add_metric([kind], counts.open.get(kind, 0))
    messages = _family("alert_messages", "Messages for webhooks, by what has become of them.", ["state"])
    for state in typing.get_args(Delivery):
        messages.add_metric([state], counts.messages.get(state, 0))
    yield from (opened, messages)


def _family(name: str, meaning: str, labels: list[str]) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"checkrein_{name}", meaning, labels=labels)
