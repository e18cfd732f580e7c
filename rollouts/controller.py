"""The background process that controls rollouts and sends their alerts when no server runs.

`versions.controller_launch` starts it with `-m`. Its arguments are the folder from which to search for settings, and
the workspace's folder. It exits when no task or alert is pending.
"""

import contextlib
import sys
import time
from pathlib import Path

from filelock import Timeout

from ..core.backend import LocalBackend, set_backend, use
from ..core.errors import UnavailableError
from ..core.workspace import Workspace
from ..versions.controller_launch import PROBE_SECONDS, control_lock
from .alerts.service import Alerts
from .alerts.webhooks import channels
from .service import Rollouts, check_running

PAUSE_SECONDS = 2
IDLE_SECONDS = 30  # how long to wait for new work before exiting, which is cheaper than restarting for each task
MAX_ERRORS = 30  # give up after this many consecutive steps find the backend unavailable


def main(workspace: Workspace) -> None:
    """Control the workspace's rollouts until no work is left. Return at once if another controller runs."""
    set_backend(LocalBackend(workspace))
    with contextlib.suppress(Timeout):  # another controller holds the lock
        while True:
            with control_lock(workspace).acquire(timeout=1):  # agents hold the lock briefly to probe it
                _control(workspace)
            # An agent that just saw the lock held starts no controller until its next probe, so check for work again.
            time.sleep(PROBE_SECONDS + 1)
            if not workspace.catalog.path.exists():
                return
            use(Alerts).announce()
            if not _has_work(workspace):
                return


def _control(workspace: Workspace) -> None:
    """Repeatedly check the running rollouts and send alerts, until no work is left or the workspace is deleted."""
    errors, busy_at = 0, time.monotonic()
    while workspace.catalog.path.exists():
        try:
            if _has_work(workspace):
                busy_at = time.monotonic()
            try:
                check_running()
            finally:
                if channels(workspace.settings.alerts):  # otherwise leave it to a server, which may have one
                    use(Alerts).announce()
            is_idle = time.monotonic() - busy_at > IDLE_SECONDS or not use(Rollouts).statuses(only_running=True)
            if is_idle and not _has_work(workspace):
                return
            errors = 0
        except UnavailableError:
            if (errors := errors + 1) >= MAX_ERRORS:
                raise
        time.sleep(PAUSE_SECONDS)


def _has_work(workspace: Workspace) -> bool:
    """Return whether the controller still has work to do.

    Work means a running rollout's task that was not evaluated yet, or an alert waiting to be sent to a configured
    webhook.
    """
    if any(status.has_open_tasks for status in use(Rollouts).statuses(only_running=True)):
        return True
    with workspace.catalog.read() as db:
        waiting = db.execute("SELECT DISTINCT channel FROM alert_messages WHERE state = 'waiting'").fetchall()
    return any(channel in channels(workspace.settings.alerts) for (channel,) in waiting)


if __name__ == "__main__":
    main(Workspace(Path(sys.argv[1]), Path(sys.argv[2])))
