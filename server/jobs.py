"""The server's periodic jobs. Each job has its own thread, so a slow job delays no other.

Most jobs run separately for each project. For a project whose data has not changed lately, they run only once a minute,
unless it is the default project. To add a job, add a line to `JOBS`.
"""

import functools
import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from prometheus_client import Counter

from ..core.errors import CheckreinError, describe_exception
from ..core.projects import IDLE_SECONDS, all_projects
from ..core.workspace import SETTINGS_NAME, Workspace, current_workspace, host_workspace, in_workspace
from ..tracing.clickhouse.address import store_url
from ..tracing.queries.records import Filter
from .process import lazy_import
from .server_metrics import project_metrics

FIRST_RUN_SECONDS = 5  # a job's first run waits up to this long, so that it does not slow the first requests
JUDGE_PASS_SECONDS = 50  # the limit on one pass of the judge, so that a change to the settings applies soon
IDLE_PAUSE_SECONDS = 60  # between two runs of a job for an idle project
TURN_SECONDS = 1  # how long a project's run may take before the next project's run starts beside it
_SURVEY_SECONDS = 2

logger = logging.getLogger("checkrein.server")


class PeriodicJob(NamedTuple):
    """A function that the server calls repeatedly. It must be safe to kill at any moment.

    `name` identifies the job in the metrics and the log.
    """

    name: str
    function: str | Callable[[], object]  # `module:name` is imported at the first run
    pause_seconds: float
    per_project: bool = True  # if false, the job runs only in the default project


JOBS = [
    PeriodicJob("rollouts", "checkrein.rollouts.service:check_all", 2),
    PeriodicJob("alerts", "checkrein.rollouts.alerts.service:announce", 2),
    PeriodicJob("watchdog", "checkrein.harness.workers.watchdog:run_watchdog", 2),
    PeriodicJob("limits", "checkrein.rollouts.alerts.service:watch_limits", 30),
    PeriodicJob("problems", "checkrein.problems.alert_job:search_if_due", 2),
    PeriodicJob("upkeep", "checkrein.tracing.store.service:start_due_maintenance", 5),
    PeriodicJob("memory", "checkrein.server.process:free_memory", 5),
    PeriodicJob("judge", "checkrein.server.jobs:judge_live_traces", 30),
    PeriodicJob("projects", "checkrein.server.project_admin:clean_up", 30, per_project=False),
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
    """Run `job` repeatedly until `stopping` is set. After each pause, run it for each project for which a run is due.

    Each run gets its own thread. The projects normally run one after another. But if a run takes longer than
    `TURN_SECONDS`, the next project's run starts without waiting for it.
    """
    _counters(job)
    runs: dict[Workspace, threading.Thread] = {}
    periods: dict[Workspace, float | None] = {}
    pause = min(FIRST_RUN_SECONDS, job.pause_seconds)
    while not stopping.wait(pause):
        pause, host, before = job.pause_seconds, host_workspace(), periods
        runs = {workspace: run for workspace, run in runs.items() if run.is_alive()}
        periods = _idle_periods(host, time.monotonic() // _SURVEY_SECONDS) if job.per_project else {host: None}
        for workspace, period in periods.items():
            is_due = period is None or period != before.get(workspace, period)
            if is_due and workspace not in runs and not stopping.is_set():
                runs[workspace] = threading.Thread(target=_run, args=(job, workspace), name=f"checkrein-{job.name}")
                runs[workspace].start()
                runs[workspace].join(TURN_SECONDS)


@functools.lru_cache(maxsize=1)
def _idle_periods(host: Workspace, _now: float) -> dict[Workspace, float | None]:
    """Return a value for each project's workspace, from which `_repeat` tells whether a job is due for that project.

    The value is None for the default project and for a project that has changed lately. Their jobs are always due. For
    any other project, the value is a number that goes up every `IDLE_PAUSE_SECONDS`, and a job is due when the number
    has changed. The projects' numbers change at different moments, so that their jobs do not all start at once.

    `_now` is only a cache key. It lets all jobs share one scan of the projects' folders.
    """
    periods: dict[Workspace, float | None] = {host: None}
    try:
        for workspace in all_projects()[1:]:
            shifted = time.monotonic() + int(workspace.project_id, 16) % IDLE_PAUSE_SECONDS
            periods[workspace] = None if _has_changed_lately(workspace) else shifted // IDLE_PAUSE_SECONDS
    except OSError as error:
        logger.error(f"The projects cannot be listed: {error}")
    return periods


def _has_changed_lately(workspace: Workspace) -> bool:
    """Return whether the project's catalog or settings were written in the last `IDLE_SECONDS`.

    Writing spans to ClickHouse does not change the catalog. So if the store is ClickHouse, any request to the project
    in that time also counts as a change.
    """
    if store_url() and time.monotonic() - workspace.used_at < IDLE_SECONDS:
        return True
    catalog = workspace.catalog.path
    for path in (catalog.with_name(f"{catalog.name}-wal"), catalog, workspace.project / SETTINGS_NAME):
        with suppress(OSError):
            status = path.stat()
            if status.st_size and time.time() - status.st_mtime < IDLE_SECONDS:  # a read creates an empty -wal file
                return True
    return False


def _run(job: PeriodicJob, workspace: Workspace) -> None:
    with in_workspace(workspace):
        done, failed = _counters(job)
        try:
            function = lazy_import(job.function) if isinstance(job.function, str) else job.function
            function()
        except Exception as error:
            if workspace.project_id and not workspace.catalog.path.exists():  # it has just been deleted
                return
            failed.inc()
            logger.error(
                describe_exception(error), exc_info=not isinstance(error, CheckreinError), extra={"job": job.name}
            )
        else:
            done.inc()


def _counters(job: PeriodicJob) -> list[Counter]:
    """Return the current project's Prometheus counters for `job`, as `[successful runs, failed runs]`.

    The first call creates both counters at 0.
    """
    return [project_metrics().job_runs.labels(job.name, outcome) for outcome in ("done", "failed")]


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
