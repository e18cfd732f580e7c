"""The response of /metrics: the agents' traffic, rollouts, alerts, the task queue, and the server itself.

The server keeps its metrics about itself in memory. It reads the other metrics from the store and the catalog when it
is scraped, because other processes write there without calling the server.
"""

import itertools
import logging
import threading
import time
import typing
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from starlette.requests import Request

from ..core.backend import use
from ..core.errors import CheckreinError
from ..core.workspace import current_workspace, per_workspace
from ..tracing.queries.records import BUCKET_SECONDS, LABELS, TOKEN_CLASSES
from ..tracing.store import Store
from .counters import Counters, Labels, NewSeries, scraper_id
from .process import lazy_import
from .server_metrics import project_metrics

if TYPE_CHECKING:
    from ..harness.workers.queue import QueueStats
    from ..rollouts import RolloutStatus
    from ..versions.arms import Rollout

Totals = dict[str, dict[Labels, dict[str, float]]]  # by figure, labels and detail, as `Counters.totals` has them

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
FAST_READ_SECONDS = 1  # for each second beyond this that reading the totals takes, they are cached for ten seconds
ENDED_ROLLOUT_SECONDS = 7 * 86_400  # how long a rollout is still listed after it has ended

_SPAN_KINDS = {"task": "tasks", "model": "model_calls", "tool": "tool_calls"}
_SUMS = {  # the metric name and help text of each figure
    **{
        f"{name}_tokens": (f"{name}_tokens", f"Tokens of the class {name}, each counted once.")
        for name in TOKEN_CLASSES
    },
    "cost": ("cost_usd", "Dollars for priced model and tool calls. An unpriced model has no series."),
    "unpriced": ("unpriced_calls", "Model calls that have no price, and so are not in the cost."),
    "inexact": ("inexact_calls", "Model calls whose cost is an approximation."),
}
_ROLLOUT_LABELS = ["prompt", "candidate", "mode"]
_PROMPT_STATES = ("running", "promoted", "rolled_back", "finished")
_WATCH_STATES = ("running", "safe", "worse", "finished")
_ROLLOUT_GAUGES: dict[str, tuple[str, Callable[["RolloutStatus"], float | None]]] = {
    "share": ("The share of users who get the candidate.", lambda s: _known_share(s.rollout)),
    "units": ("Users, conversations or tasks that have been tested.", lambda s: s.latest.units),
    "spent_usd": ("Dollars spent on the candidate's tasks.", lambda s: s.latest.spent_usd),
    "alarm": ("1 while the arms cannot be compared.", lambda s: _is_running(s) and bool(s.latest.alarm)),
    "ready": ("1 while a safe candidate waits for a person.", lambda s: _is_running(s) and s.latest.ready),
    "changed_timestamp_seconds": ("When the rollout's state or share changed.", lambda s: s.rollout.changed_ns / 1e9),
    "checked_timestamp_seconds": ("When the controller last checked the rollout.", lambda s: s.latest.time_ns / 1e9),
}
_QUEUE_GAUGES: dict[str, tuple[str, Callable[["QueueStats"], float]]] = {
    "queue_depth": ("Tasks that are queued.", lambda each: each.tasks["queued"]),
    "queue_longest_wait_seconds": (
        "The longest wait among the tasks that wait only for a worker.",
        lambda each: each.longest_wait_seconds,
    ),
    "running_tasks": ("Hosted tasks that a worker is running.", lambda each: each.tasks["running"]),
    "suspended_tasks": ("Hosted tasks that wait for a person.", lambda each: each.tasks["suspended"]),
    "workers": ("Workers that run this agent.", lambda each: each.workers),
}
_QUEUE_COUNTERS = {  # the help text of each metric, and its key in `QueueStats.counts`
    "stuck_tasks": ("Tasks taken from a worker because they made no progress.", "stuck"),
    "orphaned_tasks": ("Tasks taken from a worker that died.", "dead"),
    "given_up_tasks": ("Tasks that failed because they kept losing their worker.", "given up"),
}

logger = logging.getLogger("checkrein.server")


def server_metrics_text(request: Request) -> bytes:
    """Return the server's metrics about itself, in Prometheus's text format. An ingest-only server has no others."""
    return generate_latest(project_metrics().registry)


def metrics_text(request: Request) -> bytes:
    """Return all of the current project's metrics, in Prometheus's text format."""
    return _metrics_of(current_workspace()).text(request)


_metrics_of = per_workspace(lambda _: Metrics())


class Metrics:
    """Builds the response of /metrics for one project.

    The counters' totals are read from the span store. If that read is slow, its result is reused for the next scrapes.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._totals: Totals = {}
        self._read_at = self._next_read = 0.0
        self._uncompacted_spans = 0
        self._new_series = NewSeries()

    def text(self, request: Request) -> bytes:
        """Return all metrics in Prometheus's text format."""
        with self._lock:
            if time.monotonic() >= self._next_read:
                self._read_totals()
            rollouts = itertools.chain(_rollout_metrics(), _alert_metrics())
            families = [*self._store_metrics(), *_until_error(rollouts), *_until_error(_queue_metrics())]
            if scraper := scraper_id(request):
                self._new_series.start_at_zero(families, scraper)
            return generate_latest(_ListCollector(families)) + server_metrics_text(request)

    def _read_totals(self) -> None:
        """Read the counters' totals from the span store again.

        If the store fails, log the error and keep the old totals. The scrape then still succeeds, and shows the
        server's metrics about itself when they matter most.
        """
        began, is_first = time.monotonic(), not self._read_at
        totals: Totals = defaultdict(lambda: defaultdict(dict))
        try:
            for figure, labels, detail, value in use(Counters).totals():
                totals[figure][labels][detail] = value
            self._totals, self._uncompacted_spans, self._read_at = totals, use(Store).uncompacted_spans(), time.time()
        except CheckreinError as error:
            logger.error(str(error), extra={"route": "/metrics"})
        if not is_first:  # the first read is slow only because it loads the query engine
            self._next_read = time.monotonic() + 10 * (time.monotonic() - began - FAST_READ_SECONDS)

    def _store_metrics(self) -> Iterator[Metric]:
        for kind, name in _SPAN_KINDS.items():
            yield self._count_by_status(kind, name)
            yield self._durations(kind, name)
        for figure, (name, help_text) in _SUMS.items():
            family = CounterMetricFamily(f"checkrein_{name}", help_text, labels=LABELS)
            for labels, values in self._totals.get(figure, {}).items():
                family.add_metric(labels, values[""])
            yield family
        yield GaugeMetricFamily("checkrein_fresh_spans", "Spans that are not compacted yet.", self._uncompacted_spans)
        yield GaugeMetricFamily(
            "checkrein_counted_timestamp_seconds", "When the store was last read for these metrics.", self._read_at
        )

    def _count_by_status(self, kind: str, name: str) -> Metric:
        help_text = f"Finished {name.replace('_', ' ')}, by how they ended."
        family = CounterMetricFamily(f"checkrein_{name}", help_text, labels=[*LABELS, "status"])
        for labels, counts in self._totals.get(kind, {}).items():
            for status, count in ({"completed": 0, "failed": 0} | counts).items():  # an error rate needs both series
                family.add_metric([*labels, status], count)
        return family

    def _durations(self, kind: str, name: str) -> Metric:
        help_text = f"How long {name.replace('_', ' ')} took."
        family = HistogramMetricFamily(f"checkrein_{name[:-1]}_duration_seconds", help_text, labels=LABELS)
        for labels, counts in self._totals.get(f"{kind}_bucket", {}).items():
            seconds = self._totals.get(f"{kind}_seconds", {}).get(labels, {}).get("", 0)
            family.add_metric(labels, _cumulative_buckets(BUCKET_SECONDS, counts), seconds)
        return family


def _rollout_metrics() -> Iterator[Metric]:
    """Yield the rollouts' gauges. If a version was rolled out twice in one mode, only the later rollout is listed."""
    lazy_import("checkrein.rollouts:Rollouts")
    from ..rollouts import Rollouts

    latest = {(s.rollout.name, s.rollout.candidate, s.rollout.mode): s for s in reversed(use(Rollouts).statuses())}
    oldest = time.time_ns() - ENDED_ROLLOUT_SECONDS * 10**9
    listed = {labels: s for labels, s in latest.items() if _is_running(s) or s.rollout.changed_ns > oldest}
    by_guard = [*_ROLLOUT_LABELS, "guard"]
    states = _gauge("rollout_state", "1 for the state that a rollout is in.", [*_ROLLOUT_LABELS, "state"])
    harm = _gauge("rollout_harm_evidence", "Evidence of harm. At 1 the candidate is called worse.", by_guard)
    safety = _gauge("rollout_safety_evidence", "Evidence of safety. At 1 the guard has passed.", by_guard)
    for labels, status in listed.items():
        for state in _WATCH_STATES if status.rollout.mode == "watch" else _PROMPT_STATES:
            states.add_metric([*labels, state], status.rollout.state == state)
        for guard in status.latest.guards:
            harm.add_metric([*labels, guard.name], guard.harm / guard.harm_needed)
            safety.add_metric([*labels, guard.name], guard.safety / guard.safety_needed)
    yield from (states, harm, safety)
    for name, (help_text, read) in _ROLLOUT_GAUGES.items():
        family = _gauge(f"rollout_{name}", help_text, _ROLLOUT_LABELS)
        for labels, status in listed.items():
            if (value := read(status)) is not None:
                family.add_metric(labels, value)
        yield family


def _known_share(rollout: "Rollout") -> float | None:
    return None if rollout.mode == "watch" and not rollout.share else rollout.share


def _is_running(status: "RolloutStatus") -> bool:
    return status.rollout.state == "running"


def _alert_metrics() -> Iterator[Metric]:
    lazy_import("checkrein.rollouts.alerts.service")
    from ..rollouts.alerts.records import Delivery, Kind
    from ..rollouts.alerts.service import Alerts

    counts = use(Alerts).counts()
    open_alerts = _gauge("open_alerts", "Alerts that are not resolved.", ["kind"])
    for kind in typing.get_args(Kind):
        open_alerts.add_metric([kind], counts.open.get(kind, 0))
    messages = _gauge("alert_messages", "Webhook messages, by their delivery state.", ["state"])
    for state in typing.get_args(Delivery):
        messages.add_metric([state], counts.messages.get(state, 0))
    yield from (open_alerts, messages)


def _queue_metrics() -> Iterator[Metric]:
    stats = use(lazy_import("checkrein.harness.workers.queue:TaskQueue")).stats()
    if not stats:
        return
    capacity = current_workspace().settings.hosting.max_queued
    yield GaugeMetricFamily("checkrein_queue_capacity", "The most tasks that can be queued, over all agents.", capacity)
    for name, (help_text, read) in _QUEUE_GAUGES.items():
        gauge = _gauge(name, help_text, ["agent"])
        for each in stats:
            gauge.add_metric([each.agent], read(each))
        yield gauge
    for name, (help_text, key) in _QUEUE_COUNTERS.items():
        counter = CounterMetricFamily(f"checkrein_{name}", help_text, labels=["agent"])
        for each in stats:
            counter.add_metric([each.agent], each.counts.get(key, 0))
        yield counter
    help_text = "How long tasks waited in the queue for a worker."
    waits = HistogramMetricFamily("checkrein_queue_wait_seconds", help_text, labels=["agent"])
    bounds = lazy_import("checkrein.harness.workers.dispatch:WAIT_BUCKET_SECONDS")
    for each in stats:
        buckets = _cumulative_buckets(bounds, each.counts, prefix="waited ")
        waits.add_metric([each.agent], buckets, each.counts.get("waited seconds", 0))
    yield waits


def _until_error(families: Iterable[Metric]) -> Iterator[Metric]:
    """Yield metrics until reading one fails, and log the failure, so that the rest of the scrape still works."""
    try:
        yield from families
    except CheckreinError as error:
        logger.error(str(error), extra={"route": "/metrics"})


def _gauge(name: str, help_text: str, labels: list[str]) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"checkrein_{name}", help_text, labels=labels)


def _cumulative_buckets(
    bounds: Sequence[float], counts: Mapping[str, float], prefix: str = ""
) -> list[tuple[str, float]]:
    """Return a histogram as the `(upper bound, cumulative count)` pairs that Prometheus takes.

    `counts` holds each bucket's own count, under the key `f"{prefix}{index}"`.
    """
    names = [*(str(float(bound)) for bound in bounds), "+Inf"]
    totals = itertools.accumulate(counts.get(f"{prefix}{index}", 0) for index in range(len(names)))
    return list(zip(names, totals, strict=True))


@dataclass(frozen=True)
class _ListCollector:
    """A Prometheus collector for metrics that are already collected."""

    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families
