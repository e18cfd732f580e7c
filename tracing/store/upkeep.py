"""Starting compaction when it is due, in a process of its own, so that an agent never pays its time or memory."""

import logging
import subprocess
import sys
import threading
import time

from filelock import BaseFileLock, FileLock, Timeout

from ...core.workspace import Workspace
from .inventory import Backlog

DUE = Backlog(spans=10_000, bytes=32 << 20, pieces=500)
_PAUSE_SECONDS = 2

logger = logging.getLogger("checkrein")


def is_due(backlog: Backlog) -> bool:
    return backlog.spans >= DUE.spans or backlog.bytes >= DUE.bytes or backlog.pieces >= DUE.pieces


def upkeep_lock(workspace: Workspace, wait: bool = True) -> BaseFileLock:
    """Whoever replaces segments holds this. The system frees it when its holder dies."""
    workspace.catalog.create()
    return FileLock(workspace.home / "upkeep.lock", timeout=-1 if wait else 0)


class BackgroundCompaction:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._running = threading.Lock()

    def start_if_due(self, backlog: Backlog) -> None:
        if is_due(backlog) and self._running.acquire(blocking=False):
            try:
                with upkeep_lock(self._workspace, wait=False):
                    pass
                threading.Thread(target=self._watch, args=(self._start(),), daemon=True).start()
            except (Timeout, OSError, RuntimeError):  # another is at it, or none can start now: a later append retries
                self._running.release()

    def _start(self) -> subprocess.Popen[bytes]:
        command = [sys.executable, "-P", "-m", f"{__package__}.compaction", str(self._workspace.home)]
        null = subprocess.DEVNULL
        return subprocess.Popen(command, stdin=null, stdout=null, stderr=subprocess.PIPE, start_new_session=True)

    def _watch(self, process: subprocess.Popen[bytes]) -> None:
        _, errors = process.communicate()
        if process.returncode:
            logger.warning("Compaction failed, and will be tried again: %s", errors.decode(errors="replace")[-500:])
            time.sleep(_PAUSE_SECONDS)
        self._running.release()
