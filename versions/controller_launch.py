"""Starts the background rollout controller, `rollouts.controller`, when no server controls the workspace.

The controller runs in its own process, which outlives the agent.
"""

import functools
import logging
import os
import subprocess
import sys
import threading
import time

from filelock import BaseFileLock, FileLock, Timeout

from ..core.backend import Backend
from ..core.files import file_mode
from ..core.workspace import Workspace

MODULE = "checkrein.rollouts.controller"
PROBE_SECONDS = 2  # between two checks for a running controller
START_SECONDS = 10  # the time that a new controller gets to take the lock, and the backoff after a failure

logger = logging.getLogger("checkrein")


def control_lock(workspace: Workspace) -> BaseFileLock:
    """Return the file lock held by whichever process runs the workspace's rollouts: a server or a background
    controller.

    The operating system releases the lock if that process is killed.
    """
    return FileLock(workspace.home / "rollouts.lock", timeout=0, mode=file_mode(workspace.home), thread_local=False)


def ensure_controller(backend: Backend) -> None:
    """Start the background process that monitors and advances rollouts, unless it is already running.

    Does nothing if `backend` is a server, which does that work itself. This is cheap enough to call in every task.
    """
    backend.maintain(lambda workspace: _starter(workspace, os.getpid()).start_if_needed())


class _Starter:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._next_probe = 0.0

    def start_if_needed(self) -> None:
        if (now := time.monotonic()) < self._next_probe:
            return
        self._next_probe = now + PROBE_SECONDS
        if not self._workspace.settings.rollouts.auto_control:
            return
        try:
            with control_lock(self._workspace):
                self._next_probe = now + START_SECONDS
            threading.Thread(target=self._watch, args=(self._start(),), daemon=True).start()
        except Timeout:  # a controller is running
            pass
        except (OSError, RuntimeError) as error:
            self._log_failure(error)

    def _start(self) -> subprocess.Popen[bytes]:
        command = [sys.executable, "-P", "-m", MODULE, str(self._workspace.start), str(self._workspace.home)]
        env = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # numpy's other threads would only spin
        null, pipe = subprocess.DEVNULL, subprocess.PIPE
        return subprocess.Popen(command, stdin=null, stdout=null, stderr=pipe, env=env, start_new_session=True)

    def _watch(self, process: subprocess.Popen[bytes]) -> None:
        _, errors = process.communicate()
        self._next_probe = 0.0
        if process.returncode:
            self._log_failure(errors.decode(errors="replace")[-500:])

    def _log_failure(self, cause: object) -> None:
        logger.warning("The rollout controller failed, and a later task will restart it: %s", cause)
        self._next_probe = time.monotonic() + START_SECONDS


@functools.lru_cache(maxsize=8)
def _starter(workspace: Workspace, _process: int) -> _Starter:
    """Return the cached object that starts the workspace's rollout controller.

    `_process` is the process id. It is part of the cache key, so that a forked child process gets its own object.
    """
    return _Starter(workspace)
