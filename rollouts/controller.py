"""The process that controls rollouts where no server does, and sends their alerts.

Its arguments are the folder to look for settings from, and the workspace. It ends once nothing is left to wait for.
"""

import contextlib
import sys
import time
from pathlib import Path

from filelock import Timeout

from ..core.backend import LocalBackend, set_backend, use
from ..core.errors import UnavailableError
from ..core.workspace import Workspace
from ..versions.controller_launch import LOOK_SECONDS, control_lock
from .alerts.service import Alerts
from .alerts.webhooks import channels
from .service import Rollouts, check_running

PAUSE_SECONDS = 2
IDLE_SECONDS = 30  # while tasks keep coming, waiting is cheaper than another start
MAX_FAULTS = 30  # in a row


def main(workspace: Workspace) -> None:
    set_backend(LocalBackend(workspace))
    with contextlib.suppress(Timeout):  # another controls
        while True:
            with control_lock(workspace).acquire(timeout=1):  # an agent holds it for a moment when it looks
                _control(workspace)
            time.sleep(LOOK_SECONDS + 1)  # an agent that has just seen the lock held does not look again till then
            if not workspace.catalog.path.exists():
                return
            use(Alerts).announce()
            if not _has_work(workspace):
                return


def _control(workspace: Workspace) -> None:
    faults, busy_at = 0, time.monotonic()
    while workspace.catalog.path.exists():
        try:
            if _has_work(workspace):
                busy_at = time.monotonic()
            try:
                check_running()
            finally:
                if channels(workspace.settings.alerts):  # else a server, which may have a webhook, goes first
                    use(Alerts).announce()
            is_idle = time.monotonic() - busy_at > IDLE_SECONDS or not use(Rollouts).statuses(only_running=True)
            if is_idle and not _has_work(workspace):
                return
            faults = 0
        except UnavailableError:
            if (faults := faults + 1) >= MAX_FAULTS:
                raise
        time.sleep(PAUSE_SECONDS)


def _has_work(workspace: Workspace) -> bool:
    """Whether a task waits for a control step, or an alert for its webhook."""
    if any(status.has_open_tasks for status in use(Rollouts).statuses(only_running=True)):
        return True
    with workspace.catalog.read() as db:
        waiting = db.execute("SELECT DISTINCT channel FROM alert_messages WHERE state = 'waiting'").fetchall()
    return any(channel in channels(workspace.settings.alerts) for (channel,) in waiting)


if __name__ == "__main__":
    main(Workspace(Path(sys.argv[1]), Path(sys.argv[2])))
