"""Starts the background rollout controller, `rollouts.controller`, when no server controls the workspace.

The controller runs in its own process, which outlives the agent. checkrein-sdk does not include the controller, so an
agent that has only checkrein-sdk just checks whether one is running.
"""

import contextlib
import functools
import logging
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from ..core.backend import Backend
from ..core.distribution import IS_SDK_ONLY
from ..core.errors import warn_once
from ..core.files import file_mode
from ..core.forks import delay_forks
from ..core.workspace import Workspace

MODULE = "checkrein.rollouts.controller"
PROBE_SECONDS = 2  # between two checks for a running controller
START_SECONDS = 10  # the time that a new controller gets to take the lock, and the backoff after a failure
UNCONTROLLED = (
    "The agent has only checkrein-sdk, and nothing controls this workspace, so a harmful candidate could not be rolled "
    "back. Run `checkrein serve` on the workspace, or install checkrein beside the agent."
)

logger = logging.getLogger("checkrein")


def control_lock(workspace: Workspace) -> BaseFileLock:
    """Return the file lock held by whichever process runs the workspace's rollouts: a server or a background
    controller.

    The operating system releases the lock if that process is killed.
    """
    return FileLock(workspace.home / "rollouts.lock", timeout=0, mode=file_mode(workspace.home), thread_local=False)


def ensure_controller(backend: Backend) -> None:
    """Start a controller unless one is running or the backend is a server. Cheap enough to call in every task."""
    if not IS_SDK_ONLY:
        backend.maintain(lambda workspace: _starter(workspace, os.getpid()).start_if_needed())


def may_assign(backend: Backend, rollout_id: str) -> bool:
    """Return whether a task may be assigned to an arm of the canary `rollout_id`.

    That is allowed only if something can roll a harmful candidate back. With the full checkrein package the answer is
    always True, because the agent can start a controller. With only checkrein-sdk, a server or a controller must
    already be running. A refusal is recorded, so that the rollout's status can report it.
    """
    if not IS_SDK_ONLY:
        return True
    period = int(time.monotonic() / PROBE_SECONDS)
    return backend.maintain(lambda workspace: _probe(workspace, rollout_id, period)) is not False


def uncontrolled_ns(workspace: Workspace, rollout_id: str) -> int | None:
    """Return the approximate time at which `may_assign` last refused a task because no controller was running.

    Return None if no task was ever refused, or if a task has been accepted since.
    """
    try:
        return _refusal_stamp(workspace, rollout_id).stat().st_mtime_ns
    except OSError:
        return None


def _refusal_stamp(workspace: Workspace, rollout_id: str) -> Path:
    return workspace.home / f"uncontrolled-{rollout_id}.stamp"


@functools.lru_cache(maxsize=64)
def _probe(workspace: Workspace, rollout_id: str, _period: int) -> bool:
    """Return whether a server or a background controller is controlling the workspace's rollouts.

    If not, warn, and record the time for `uncontrolled_ns`. `_period` is only a cache key. It changes every
    `PROBE_SECONDS`, which makes the cached result expire.
    """
    mode, stamp, is_held = file_mode(workspace.home), _refusal_stamp(workspace, rollout_id), False
    # Agents take turns, or one would take another's probe for a controller.
    with contextlib.suppress(OSError), delay_forks(), FileLock(workspace.home / "probe.lock", timeout=1, mode=mode):
        try:
            with control_lock(workspace):
                pass
        except Timeout:
            is_held = True
            stamp.unlink(missing_ok=True)
        else:
            stamp.touch(mode)
    if not is_held:
        warn_once(f"checkrein gives no task an arm of the canary. {UNCONTROLLED}")
    return is_held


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
