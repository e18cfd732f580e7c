"""The server's figures about itself. No label takes its values from a request."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, disable_created_metrics

disable_created_metrics()  # type: ignore[no-untyped-call]
REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)

RECEIVED = Counter(
    "checkrein_otlp_records",
    "Spans and log records that came by OTLP, second copies included.",
    ["signal", "outcome"],
    registry=REGISTRY,
)
EXPORT_SECONDS = Histogram(
    "checkrein_otlp_request_duration_seconds", "The time to decode and store one OTLP request.", registry=REGISTRY
)
REFUSALS = Counter(
    "checkrein_refused_requests",
    "Refused requests, by HTTP status or its match in gRPC.",
    ["status"],
    registry=REGISTRY,
)
WAITING_BYTES = Gauge("checkrein_waiting_bytes", "Request bodies that are not answered yet.", registry=REGISTRY)
JOB_RUNS = Counter("checkrein_job_runs", "Runs of background jobs.", ["name", "outcome"], registry=REGISTRY)
