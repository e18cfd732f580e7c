"""Work that the server repeats by itself. Each job has a thread, so a slow one holds up no other."""

import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from ..core.errors import CheckreinError, describe_exception
from .health import JOB_RUNS
from .loading import lazy_import

FIRST_RUN_SECONDS = 5  # after the start, which belongs to the first spans

logger = logging.getLogger("checkrein.server")


class PeriodicJob(NamedTuple):
    name: str
    function: str  # `module:name`, called with no arguments. It must be safe to kill at any moment.
    pause_seconds: float


JOBS = [
    PeriodicJob("rollouts", "checkrein.rollouts.service:check_all", 2),
    PeriodicJob("alerts", "checkrein.rollouts.alerts.service:announce", 2),
    PeriodicJob("watchdog", "checkrein.harness.workers.watchdog:run_watchdog", 2),
    PeriodicJob("limits", "checkrein.rollouts.alerts.service:watch_limits", 30),
    PeriodicJob("upkeep", "checkrein.tracing.store.service:start_due_maintenance", 5),
    PeriodicJob("memory", "checkrein.server.tuning:free_memory", 5),
    PeriodicJob("judge", "checkrein.server.judging:keep_judging", 30),
]
INGEST_ONLY_JOBS = [PeriodicJob("terms", "checkrein.server.ingest_only:refresh", 5)]


@contextmanager
def running_jobs(jobs: Sequence[PeriodicJob]) -> Iterator[None]:
    stopping = threading.Event()
    for job in jobs:
        threading.Thread(target=_repeat, args=(job, stopping), name=f"checkrein-{job.name}").start()
    try:
        yield
    finally:
        stopping.set()


def _repeat(job: PeriodicJob, stopping: threading.Event) -> None:
    done, failed = (JOB_RUNS.labels(job.name, outcome) for outcome in ("done", "failed"))  # both start at 0
    pause = min(FIRST_RUN_SECONDS, job.pause_seconds)
    while not stopping.wait(pause):
        pause = job.pause_seconds
        try:
            lazy_import(job.function)()
        except Exception as error:
            failed.inc()
            logger.error(
                describe_exception(error), exc_info=not isinstance(error, CheckreinError), extra={"job": job.name}
            )
        else:
            done.inc()
