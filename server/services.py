"""The services that a remote backend may call. Each is imported at its first call, so that the server starts
quickly.
"""

import functools

from ..core.errors import NotFoundError
from ..core.service import Service
from ..core.wire import Operation, operations
from .process import lazy_import

SERVICES = (
    "checkrein.core.keys:Keys",
    "checkrein.problems.service:Problems",
    "checkrein.problems.improvement.service:ImprovementLog",
    "checkrein.problems.deciding_step.service:DecidingSteps",
    "checkrein.rollouts.alerts.service:Alerts",
    "checkrein.rollouts.service:Rollouts",
    "checkrein.evals.judges.judge_log:JudgeLog",
    "checkrein.evals.judges.sample_log:SampleLog",
    "checkrein.evals.runs.run_log:RunLog",
    "checkrein.core.audit:AuditLog",
    "checkrein.harness.durable.admin:TaskAdmin",
    "checkrein.harness.durable.journal:Journal",
    "checkrein.harness.workers.dispatch:Dispatcher",
    "checkrein.harness.workers.queue:TaskQueue",
    "checkrein.harness.workers.watchdog:Watchdog",
    "checkrein.harness.memory.store:MemoryStore",
    "checkrein.versions.registry:PromptRegistry",
    "checkrein.versions.traffic:Traffic",
    "checkrein.harness.middleware.rate_limits:RateLimits",
    "checkrein.harness.middleware.cache:CacheStore",
    "checkrein.harness.shadow.pairs:ShadowLog",
    "checkrein.harness.middleware.daily_budget:DailySpending",
    "checkrein.server.counters:Counters",
    "checkrein.server.ingest_only:Receivers",
    "checkrein.server.project_admin:Projects",
    "checkrein.tracing.store.service:Store",
    "checkrein.tracing.store.writer:SpanWriter",
)
_BY_NAME = {path.partition(":")[2]: path for path in SERVICES}


@functools.cache  # a failed look-up raises, so unknown names do not fill the cache
def find_operation(service_name: str, name: str) -> tuple[type[Service], Operation]:
    """Return a service's class and one of its operations, or raise NotFoundError."""
    if service_name in _BY_NAME:
        service = lazy_import(_BY_NAME[service_name])
        if operation := operations(service).get(name):
            return service, operation
    raise NotFoundError(
        f"This server has no operation {service_name}.{name}. Run the same version of checkrein on both sides."
    )
