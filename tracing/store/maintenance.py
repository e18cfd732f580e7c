"""The maintenance lock, and starting maintenance in a background process, so that it never slows an agent.

Maintenance is compaction, remapping, retention and the verification of files. `background.py` does the work.
"""

import functools
import importlib.util
import logging
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterable

from filelock import BaseFileLock, FileLock, Timeout

from ...core.distribution import IS_SDK_ONLY
from ...core.workspace import Workspace, per_workspace
from ..storage.checksums import check_is_due
from ..storage.manifest import Backlog, Segment, compaction_is_due

RETENTION_PAUSE_SECONDS = 3600
_PAUSE_SECONDS = 2

logger = logging.getLogger("checkrein")


def retention_is_due(workspace: Workspace) -> bool:
    """Return whether it is time to delete the data that is older than the retention settings allow.

    That is done every hour, and as soon as the settings change. It is never due if no retention is set.
    """
    retention, stamp = workspace.settings.retention, workspace.home / "retention.stamp"
    if not (retention.traces_days or retention.content_days) or not workspace.catalog.path.exists():
        return False
    try:
        is_recent = time.time() - stamp.stat().st_mtime < RETENTION_PAUSE_SECONDS
        return not is_recent or stamp.read_text(encoding="utf-8") != retention.model_dump_json()
    except FileNotFoundError:
        return True


def note_retention(workspace: Workspace) -> None:
    """Record that retention has been applied with the current settings."""
    (workspace.home / "retention.stamp").write_text(workspace.settings.retention.model_dump_json(), encoding="utf-8")


def maintenance_lock(workspace: Workspace, wait: bool = True) -> BaseFileLock:
    """Return the lock that must be held to replace segments. The operating system releases it if its holder dies."""
    workspace.catalog.create()
    return FileLock(workspace.home / "upkeep.lock", timeout=-1 if wait else 0)


class BackgroundMaintenance:
    """Starts the maintenance process for a workspace, at most one at a time."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._running = threading.Lock()

    def start_if_due(self, backlog: Backlog) -> None:
        """Start maintenance if compaction or retention is due."""
        if compaction_is_due(backlog) or retention_is_due(self._workspace):
            self.start_if_idle()

    def start_if_unchecked(self, segments: Iterable[Segment]) -> None:
        """Start maintenance if any of the segments is due for verification."""
        if any(map(check_is_due, segments)):
            self.start_if_idle()

    def start_if_idle(self) -> None:
        """Start maintenance, unless it is already running or its libraries are not installed."""
        if _can_run_maintenance() and self._running.acquire(blocking=False):
            try:
                with maintenance_lock(self._workspace, wait=False):
                    pass
                threading.Thread(target=self._watch, args=(self._start(),), daemon=True).start()
            except (Timeout, OSError, RuntimeError):  # already running, or cannot start; a later append retries
                self._running.release()

    def _start(self) -> subprocess.Popen[bytes]:
        folders = str(self._workspace.start), str(self._workspace.home)
        command = [sys.executable, "-P", "-m", f"{__package__}.background", *folders]
        # The server sets this variable for its own process only.
        env = {name: value for name, value in os.environ.items() if name != "ARROW_DEFAULT_MEMORY_POOL"}
        env["OPENBLAS_NUM_THREADS"] = "1"  # numpy's other threads would only spin
        null, pipe = subprocess.DEVNULL, subprocess.PIPE
        return subprocess.Popen(command, stdin=null, stdout=null, stderr=pipe, env=env, start_new_session=True)

    def _watch(self, process: subprocess.Popen[bytes]) -> None:
        _, errors = process.communicate()
        if process.returncode:
            logger.warning("Maintenance failed, and will be retried: %s", errors.decode(errors="replace")[-500:])
            time.sleep(_PAUSE_SECONDS)
        self._running.release()


@per_workspace
def background_maintenance(workspace: Workspace) -> BackgroundMaintenance:
    """Return the `BackgroundMaintenance` that this process's services share for a workspace."""
    return BackgroundMaintenance(workspace)


@functools.cache
def _can_run_maintenance() -> bool:
    """Return whether the libraries that maintenance needs are installed, without importing them.

    Return False if only checkrein-sdk is installed. Any such libraries then belong to the application, and their
    versions may not suit checkrein.
    """
    return not IS_SDK_ONLY and all(map(importlib.util.find_spec, ("duckdb", "numpy", "pyarrow")))
