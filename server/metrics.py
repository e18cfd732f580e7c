"""The text of /metrics: the agents' figures from the store, and the server's own."""

import itertools
import logging
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from starlette.requests import Request

from ..core.backend import use
from ..core.errors import CheckreinError
from ..tracing.queries.records import BUCKET_SECONDS, LABELS, TOKEN_CLASSES
from ..tracing.store import Store
from .counters import Counters, Labels
from .health import REGISTRY
from .hosting.metrics import QueueMetrics
from .new_series import NewSeries, scraper_of
from .rollout_metrics import RolloutMetrics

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

logger = logging.getLogger("checkrein.server")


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
