"""The server's periodic jobs. Each job has its own thread, so a slow job delays no other.

To add one, add a line to `JOBS`.
"""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from ..core.errors import CheckreinError, describe_exception
from ..core.workspace import current_workspace
from ..tracing.queries.records import Filter
from .process import lazy_import
from .server_metrics import JOB_RUNS

FIRST_RUN_SECONDS = 5  # the longest delay of a first run, which leaves the start-up to the first spans
JUDGE_PASS_SECONDS = 50  # the limit on one pass of the judge, so that a change to the settings applies soon

logger = logging.getLogger("checkrein.server")


class PeriodicJob(NamedTuple):
    """A function that the server calls repeatedly. It must be safe to kill at any moment.

    `name` identifies the job in the metrics and the log.
    """

    name: str
    function: str | Callable[[], object]  # `module:name` is imported at the first run
    pause_seconds: float


JOBS = [
    PeriodicJob("rollouts", "checkrein.rollouts.service:check_all", 2),
    PeriodicJob("alerts", "checkrein.rollouts.alerts.service:announce", 2),
    PeriodicJob("watchdog", "checkrein.harness.workers.watchdog:run_watchdog", 2),
    PeriodicJob("limits", "checkrein.rollouts.alerts.service:watch_limits", 30),
    PeriodicJob("problems", "checkrein.problems.alert_job:search_if_due", 2),
    PeriodicJob("upkeep", "checkrein.tracing.store.service:start_due_maintenance", 5),
    PeriodicJob("memory", "checkrein.server.process:free_memory", 5),
    PeriodicJob("judge", "checkrein.server.jobs:judge_live_traces", 30),
]


@contextmanager
def running_jobs(jobs: Sequence[PeriodicJob]) -> Iterator[None]:
    """Run the jobs until the block ends. A job that raises is logged, and runs again after its pause."""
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
            function = lazy_import(job.function) if isinstance(job.function, str) else job.function
            function()
        except Exception as error:
            failed.inc()
            logger.error(
                describe_exception(error), exc_info=not isinstance(error, CheckreinError), extra={"job": job.name}
            )
        else:
            done.inc()


def judge_live_traces() -> None:
    """Grade a sample of production traces. The judge is imported only if the settings name a rubric."""
    live = current_workspace().settings.judge.live
    if live.rubrics:
        from ..evals.judges.live import judge_live

        wanted = Filter(where={key: [value or None] for key, value in live.where.items()})
        result = judge_live(
            live.rubrics,
            sample=live.sample,
            daily_usd=live.daily_usd,
            wanted=wanted,
            background_seconds=JUDGE_PASS_SECONDS,
        )
        if result.missing:
            logger.warning("Some live grades are missing.", extra={"job": "judge", "missing": result.missing})
