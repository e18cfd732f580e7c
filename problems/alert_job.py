"""The server's periodic search for problems that should raise an alert.

Each search runs in a separate process, at a low priority. So it never holds the server's interpreter lock, and the
libraries and memory that it needs are freed when it ends.

That process runs this module with `python -m`, and gets three arguments: the folder from which to look for the settings
file, the workspace's folder, and the time at which alerts were turned on in this server.
"""

import os
import subprocess
import sys
import threading
import time
from pathlib import Path

from ..core.backend import LocalBackend, set_backend
from ..core.errors import CheckreinError
from ..core.workspace import Workspace, current_workspace, per_workspace
from ..tracing.clickhouse.address import store_url
from .alert_state import has_waiting_alerts, resolve_stale_alerts

TIME_LIMIT_SECONDS = 900
MAX_SEARCHES = 2  # at the same time, over all projects

_searches: list[subprocess.Popen[bytes]] = []  # the processes that may still be running
_starting = threading.Lock()


class ProblemSearchJob:
    """One project's periodic job. It starts a search for problems when a search is due and new spans have arrived.

    The search runs in another process. Calling the job does not wait for the search to end.
    """

    def __init__(self) -> None:
        self._began_ns = time.time_ns()
        self._started_at = time.monotonic()
        self._searched_writes = 0
        self._process: subprocess.Popen[bytes] | None = None

    def __call__(self) -> None:
        if self._process:
            self._collect(self._process)
            return
        workspace = current_workspace()
        settings = workspace.settings.alerts
        if not settings.problems:
            self._began_ns = time.time_ns()
        if time.monotonic() - self._started_at < 60 * settings.problems_minutes:
            return
        writes = _count_writes(workspace)
        has_news = writes != self._searched_writes or store_url()  # other hosts write to ClickHouse unseen
        if settings.problems and (has_news or has_waiting_alerts(workspace)):
            with _starting:
                _searches[:] = [process for process in _searches if process.poll() is None]
                if len(_searches) < MAX_SEARCHES:
                    self._started_at, self._searched_writes = time.monotonic(), writes
                    self._process = self._start(workspace)
                    _searches.append(self._process)
        else:
            self._started_at = time.monotonic()
            resolve_stale_alerts(workspace)

    def _start(self, workspace: Workspace) -> subprocess.Popen[bytes]:
        arguments = str(workspace.start), str(workspace.home), str(self._began_ns)
        env = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # numpy's other threads would only spin
        null, pipe = subprocess.DEVNULL, subprocess.PIPE
        command = [sys.executable, "-P", "-m", __name__, *arguments]
        return subprocess.Popen(command, stdin=null, stdout=null, stderr=pipe, env=env)

    def _collect(self, process: subprocess.Popen[bytes]) -> None:
        """Check on the search's process, and kill it if it has exceeded its time limit.

        If the process has ended, forget it so that a new search can start. Raise `CheckreinError` if it failed.
        """
        is_late = process.poll() is None and time.monotonic() - self._started_at > TIME_LIMIT_SECONDS
        if is_late:
            process.kill()
        try:
            _, errors = process.communicate(timeout=0.1)
        except subprocess.TimeoutExpired:
            return
        self._process = None
        if process.returncode:
            self._searched_writes = -1
            cause = f"It took over {TIME_LIMIT_SECONDS} seconds." if is_late else errors.decode(errors="replace")[-500:]
            raise CheckreinError(f"The search for problems failed, and will be retried. {cause}")


_job_of = per_workspace(lambda _: ProblemSearchJob())


def search_if_due() -> None:
    """Run the current project's `ProblemSearchJob`."""
    _job_of(current_workspace())()


def _count_writes(workspace: Workspace) -> int:
    """Return a number that rises whenever spans are stored in the workspace's files."""
    with workspace.catalog.read() as db:
        query = "SELECT total(seq) FROM sqlite_sequence WHERE name IN ('staged', 'segments')"
        return int(db.execute(query).fetchone()[0])


def main(workspace: Workspace, began_ns: int) -> None:
    """Search for problems once, and store any alerts. The server process sends those alerts later."""
    if hasattr(os, "nice"):
        os.nice(10)
    from .service import Problems

    set_backend(LocalBackend(workspace))
    Problems(workspace).watch(began_ns)


if __name__ == "__main__":
    main(Workspace(Path(sys.argv[1]), Path(sys.argv[2])), int(sys.argv[3]))
