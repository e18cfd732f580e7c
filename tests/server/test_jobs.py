from pkgutil import resolve_name

from checkrein.server import JOBS, REGISTRY, PeriodicJob, running_jobs
from support.server import eventually


def runs(name, outcome):
    return REGISTRY.get_sample_value("checkrein_job_runs_total", {"name": name, "outcome": outcome}) or 0


def test_a_job_that_fails_is_logged_and_run_again_beside_the_others(caplog):
    with running_jobs([PeriodicJob("broken", "math:sqrt", 0.01), PeriodicJob("sound", "time:time", 0.01)]):
        eventually(lambda: runs("broken", "failed") >= 2 and runs("sound", "done") >= 2)
    assert {record.job for record in caplog.records} == {"broken"}


def test_every_job_names_a_function():
    assert all(callable(resolve_name(job.function)) for job in JOBS)
