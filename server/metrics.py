"""Rollouts and alerts in /metrics."""

import itertools
import logging
import threading
import time
import typing
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from starlette.requests import Request

from ..core.backend import use
from ..core.errors import CheckreinError
from ..core.workspace import current_workspace
from ..tracing.queries.records import BUCKET_SECONDS, LABELS, TOKEN_CLASSES
from ..tracing.store import Store
from .counters import Counters, Labels, NewSeries, scraper_of
from .process import lazy_import
from .server_metrics import REGISTRY

if TYPE_CHECKING:
    from ..harness.workers.queue import QueueStats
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


# JOINED: The queue in /metrics. Its counters are in the catalog, since workers beside it never call the server.


_QUEUE_GAUGES: dict[str, tuple[str, Callable[["QueueStats"], float]]] = {
    "queue_depth": ("Tasks that are queued.", lambda each: each.tasks["queued"]),
    "queue_longest_wait_seconds": ("Of the tasks that wait only for a worker.", lambda each: each.longest_wait_seconds),
    "running_tasks": ("Hosted tasks that a worker holds.", lambda each: each.tasks["running"]),
    "suspended_tasks": ("Hosted tasks that wait for a person.", lambda each: each.tasks["suspended"]),
    "workers": ("Workers that run this agent.", lambda each: each.workers),
}
_QUEUE_COUNTERS = {
    "stuck_tasks": ("Tasks taken from a worker because they made no progress.", "stuck"),
    "orphaned_tasks": ("Tasks taken from a worker that died.", "dead"),
    "given_up_tasks": ("Tasks that failed because they kept losing their worker.", "given up"),
}


class QueueMetrics:
    def collect(self) -> Iterator[Metric]:
        try:
            yield from _queue()
        except CheckreinError as error:
            logger.error(str(error), extra={"route": "/metrics"})


def _queue() -> Iterator[Metric]:
    figures = use(lazy_import("checkrein.harness.workers.queue:TaskQueue")).figures()
    if not figures:
        return
    capacity = current_workspace().settings.hosting.max_queued
    yield GaugeMetricFamily("checkrein_queue_capacity", "Queued tasks of all agents, past which it is full.", capacity)
    for name, (meaning, read) in _QUEUE_GAUGES.items():
        gauge = GaugeMetricFamily(f"checkrein_{name}", meaning, labels=["agent"])
        for each in figures:
            gauge.add_metric([each.agent], read(each))
        yield gauge
    for name, (meaning, figure) in _QUEUE_COUNTERS.items():
        counter = CounterMetricFamily(f"checkrein_{name}", meaning, labels=["agent"])
        for each in figures:
            counter.add_metric([each.agent], each.counts.get(figure, 0))
        yield counter
    waits = HistogramMetricFamily("checkrein_queue_wait_seconds", "From the queue to a worker.", labels=["agent"])
    bounds = [
        *(str(float(bound)) for bound in lazy_import("checkrein.harness.workers.dispatch:WAIT_BUCKET_SECONDS")),
        "+Inf",
    ]
    for each in figures:
        up_to = itertools.accumulate(each.counts.get(f"waited {number}", 0) for number in range(len(bounds)))
        waits.add_metric([each.agent], list(zip(bounds, up_to, strict=True)), each.counts.get("waited seconds", 0))
    yield waits


# JOINED: The text of /metrics: the agents' figures from the store, and the server's own.


CONTENT_TYPE = CONTENT_TYPE_PLAIN_0_0_4
QUICK_SECONDS = 1  # figures that took longer to count are kept for ten times the excess
_SUBJECTS = {"task": "tasks", "model": "model_calls", "tool": "tool_calls"}
_SUMS = {
    **{
        f"{name}_tokens": (f"{name}_tokens", f"Tokens of the class {name}, each counted once.")
        for name in TOKEN_CLASSES
    },
    "cost": ("cost_usd", "Dollars for priced model and tool calls. An unpriced model has no series."),
    "unpriced": ("unpriced_calls", "Model calls that the cost leaves out."),
    "inexact": ("inexact_calls", "Model calls for which the cost has only the nearest figure."),
}

Figures = dict[str, dict[Labels, dict[str, float]]]  # by figure, labels and detail


def own_metrics(request: Request) -> bytes:
    return generate_latest(REGISTRY)


@dataclass(frozen=True)
class _Collected:
    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


class Metrics:
    def __init__(self) -> None:
        self._counting = threading.Lock()
        self._figures: Figures = {}
        self._counted_at = self._next_count = 0.0
        self._fresh_spans = 0
        self._new_series = NewSeries()

    def text(self, request: Request) -> bytes:
        with self._counting:
            if time.monotonic() >= self._next_count:
                self._count()
            families = [*self.collect(), *RolloutMetrics().collect(), *QueueMetrics().collect()]
            if scraper := scraper_of(request):
                self._new_series.start_at_zero(families, scraper)
            return generate_latest(_Collected(families)) + own_metrics(request)

    def collect(self) -> Iterator[Metric]:
        for subject, name in _SUBJECTS.items():
            yield self._by_status(subject, name)
            yield self._durations(subject, name)
        for figure, (name, meaning) in _SUMS.items():
            family = CounterMetricFamily(f"checkrein_{name}", meaning, labels=LABELS)
            for labels, values in self._figures.get(figure, {}).items():
                family.add_metric(labels, values[""])
            yield family
        yield GaugeMetricFamily("checkrein_fresh_spans", "Spans that compaction has yet to settle.", self._fresh_spans)
        yield GaugeMetricFamily(
            "checkrein_counted_timestamp_seconds", "When the store was last read for these figures.", self._counted_at
        )

    def _count(self) -> None:
        """When the store fails, the last figures stand: that is when the server's own are needed most."""
        began, is_first = time.monotonic(), not self._counted_at  # the first count also loads the query engine
        figures: Figures = defaultdict(lambda: defaultdict(dict))
        try:
            for figure, labels, detail, value in use(Counters).totals():
                figures[figure][labels][detail] = value
            self._figures, self._fresh_spans, self._counted_at = figures, use(Store).fresh_spans(), time.time()
        except CheckreinError as error:
            logger.error(str(error), extra={"route": "/metrics"})
        if not is_first:
            self._next_count = time.monotonic() + 10 * (time.monotonic() - began - QUICK_SECONDS)

    def _by_status(self, subject: str, name: str) -> Metric:
        meaning = f"Finished {name.replace('_', ' ')}, by how they ended."
        family = CounterMetricFamily(f"checkrein_{name}", meaning, labels=[*LABELS, "status"])
        for labels, counts in self._figures.get(subject, {}).items():
            for status, count in ({"completed": 0, "failed": 0} | counts).items():  # so that a ratio has both
                family.add_metric([*labels, status], count)
        return family

    def _durations(self, subject: str, name: str) -> Metric:
        meaning = f"How long {name.replace('_', ' ')} took."
        family = HistogramMetricFamily(f"checkrein_{name[:-1]}_duration_seconds", meaning, labels=LABELS)
        bounds = [*(str(float(bound)) for bound in BUCKET_SECONDS), "+Inf"]
        for labels, counts in self._figures.get(f"{subject}_bucket", {}).items():
            up_to = itertools.accumulate(counts.get(str(number), 0) for number in range(len(bounds)))
            seconds = self._figures.get(f"{subject}_seconds", {}).get(labels, {}).get("", 0)
            family.add_metric(labels, list(zip(bounds, up_to, strict=True)), seconds)
        return family
