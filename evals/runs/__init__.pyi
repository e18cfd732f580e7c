from .run import Run, RunRef, load_run, stored_runs
from .run_log import RunExcerpt, RunListing, RunLog, success_threshold
from .trial import NOT_RUN, RunCode, RunInfo, RunSpec, Scoring, Trial

__all__ = [
    "NOT_RUN",
    "Run",
    "RunCode",
    "RunExcerpt",
    "RunInfo",
    "RunListing",
    "RunLog",
    "RunRef",
    "RunSpec",
    "Scoring",
    "Trial",
    "load_run",
    "stored_runs",
    "success_threshold",
]
