"""The queue in /metrics. Its counters are in the catalog, since workers beside it never call the server."""

import itertools
import logging
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from ...core.backend import use
from ...core.errors import CheckreinError
from ...core.workspace import current_workspace
from ..loading import lazy_import

if TYPE_CHECKING:
    from ...harness.workers.queue import QueueStats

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

logger = logging.getLogger("checkrein.server")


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
