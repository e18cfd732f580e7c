"""The server's Prometheus metrics about itself.

No Prometheus label takes its value from a request, so clients cannot make the number of series grow. Each project has
its own counts of OTLP requests and of jobs. The metrics of the whole process, such as its memory, appear only in the
default project's /metrics.
"""

import itertools

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, disable_created_metrics

from ..core.workspace import current_workspace, per_workspace

disable_created_metrics()  # type: ignore[no-untyped-call]
REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)

REFUSED_REQUESTS = Counter(
    "checkrein_refused_requests",
    "Refused requests, by HTTP status or its gRPC equivalent.",
    ["status"],
    registry=REGISTRY,
)
WAITING_BYTES = Gauge("checkrein_waiting_bytes", "The size of the pending requests' bodies.", registry=REGISTRY)


class ProjectMetrics:
    """The Prometheus metrics of the server's work for one project: its OTLP requests and its periodic jobs."""

    def __init__(self, registry: CollectorRegistry) -> None:
        self.registry = registry
        self.otlp_records = Counter(
            "checkrein_otlp_records",
            "Spans and log records received over OTLP, including duplicates.",
            ["signal", "outcome"],
            registry=registry,
        )
        self.otlp_seconds = Histogram(
            "checkrein_otlp_request_duration_seconds",
            "The time to decode and store one OTLP request.",
            registry=registry,
        )
        self.job_runs = Counter(
            "checkrein_job_runs", "Runs of background jobs.", ["name", "outcome"], registry=registry
        )
        for labels in itertools.product(("traces", "logs", "metrics"), ("kept", "rejected")):
            self.otlp_records.labels(*labels)  # start at 0, since Prometheus sees no increase in a series' first sample


def project_metrics() -> ProjectMetrics:
    """Return the metrics of the server's work for the current project."""
    workspace = current_workspace()
    return _metrics_of(workspace) if workspace.project_id else _DEFAULT_METRICS


_DEFAULT_METRICS = ProjectMetrics(REGISTRY)
_metrics_of = per_workspace(lambda _: ProjectMetrics(CollectorRegistry()))
