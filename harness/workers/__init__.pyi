from .dispatch import Dispatcher, LoadedTarget, RunEnding, RunEvent, WorkerReport
from .queue import TaskQueue
from .records import Submission, TaskSearch
from .watchdog import run_watchdog
from .worker import TaskWorker, load_targets

__all__ = [
    "Dispatcher",
    "LoadedTarget",
    "RunEnding",
    "RunEvent",
    "Submission",
    "TaskQueue",
    "TaskSearch",
    "TaskWorker",
    "WorkerReport",
    "load_targets",
    "run_watchdog",
]
