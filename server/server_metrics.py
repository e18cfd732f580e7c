"""The server's Prometheus metrics about itself.

No Prometheus label takes its value from a request, so clients cannot make the number of series grow.
"""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, disable_created_metrics

disable_created_metrics()  # type: ignore[no-untyped-call]
REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)

OTLP_RECORDS = Counter(
    "checkrein_otlp_records",
    "Spans and log records received over OTLP, including duplicates.",
    ["signal", "outcome"],
    registry=REGISTRY,
)
OTLP_SECONDS = Histogram(
    "checkrein_otlp_request_duration_seconds", "The time to decode and store one OTLP request.", registry=REGISTRY
)
REFUSED_REQUESTS = Counter(
    "checkrein_refused_requests",
    "Refused requests, by HTTP status or its gRPC equivalent.",
    ["status"],
    registry=REGISTRY,
)
WAITING_BYTES = Gauge("checkrein_waiting_bytes", "The size of the pending requests' bodies.", registry=REGISTRY)
JOB_RUNS = Counter("checkrein_job_runs", "Runs of background jobs.", ["name", "outcome"], registry=REGISTRY)
