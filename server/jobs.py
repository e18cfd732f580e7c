"""The job that grades live traces. A server that judges nothing never loads the judge."""

import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from ..core.errors import CheckreinError, describe_exception
from ..core.workspace import current_workspace
from ..tracing.queries.records import Filter
from .process import lazy_import
from .server_metrics import JOB_RUNS

PASS_SECONDS = 50  # so that a change to the settings soon takes hold

logger = logging.getLogger("checkrein.server")


def keep_judging() -> None:
    live = current_workspace().settings.judge.live
    if live.rubrics:
        from ..evals.judges.live import judge_live

        wanted = Filter(where={key: [value or None] for key, value in live.where.items()})
        done = judge_live(
            live.rubrics, sample=live.sample, daily_usd=live.daily_usd, wanted=wanted, background_seconds=PASS_SECONDS
        )
        if done.missing:
            logger.warning("Some live grades are missing.", extra={"job": "judge", "missing": done.missing})


# JOINED: Work that the server repeats by itself. Each job has a thread, so a slow one holds up no other.


FIRST_RUN_SECONDS = 5  # after the start, which belongs to the first spans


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
    PeriodicJob("memory", "checkrein.server.process:free_memory", 5),
    PeriodicJob("judge", "checkrein.server.jobs:keep_judging", 30),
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
