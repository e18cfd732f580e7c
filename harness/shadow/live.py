"""Shadows in an agent's own process. They start after production has answered, and no task waits for them."""

from __future__ import annotations

import asyncio
import concurrent.futures.thread  # noqa: F401 (its exit hook must run after ours, so it must be registered first)
import copy
import dataclasses
import logging
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ...core.backend import current_backend, use
from ...core.errors import describe_exception
from ...tracing import names
from ...tracing.sdk.observation import Observation
from ...tracing.sdk.task_context import active_task
from ...versions.controller_launch import ensure_controller
from ...versions.lookup import enter_shadow
from ...versions.traffic import current_route
from ..task import TaskCall

if TYPE_CHECKING:
    from ...versions import Prompt
    from ..scope import BaseAgent
    from .pairs import ShadowPair

MAX_WAITING = 100
WORKERS = 4
IDLE_SECONDS = 30  # before an idle worker exits and closes its connection
START_DELAY_SECONDS = 0.05  # lets production's caller get its answer before a worker competes for the GIL
EXIT_WAIT_SECONDS = 3  # how long an exiting process waits for its shadows

logger = logging.getLogger("checkrein")


@dataclass(frozen=True)
class _ShadowJob:
    rollout: str
    prompt: str  # the reference to the prompt that has the rollout
    agent: BaseAgent
    call: TaskCall
    had_deps: bool
    spans: list[Any]
    ended: float  # when the production task ended, on the monotonic clock
    loop: asyncio.AbstractEventLoop  # the loop that ran the production task


class ShadowQueue:
    """A bounded queue of shadows, and the threads that run them."""

    def __init__(self) -> None:
        self._has_exit_hook = False
        self.reset()

    def reset(self) -> None:
        self._waiting: deque[_ShadowJob] = deque()
        self._changed = threading.Condition()
        self._workers = self._running = self._dropped = 0
        self._is_closed = False

    def offer(self, job: _ShadowJob) -> None:
        """Queue a job, starting a worker if one is needed.

        If the queue is full or closed, drop the job and count it.
        """
        with self._changed:
            if self._is_closed or len(self._waiting) >= MAX_WAITING:
                self._dropped += 1
                return
            self._waiting.append(job)
            self._changed.notify_all()
            if self._workers >= min(self._running + len(self._waiting), WORKERS):
                return
            try:
                if not self._has_exit_hook:
                    # By `atexit`, Python refuses to start threads, which would count as the candidate's failure.
                    threading._register_atexit(self._close)  # type: ignore[attr-defined]
                    self._has_exit_hook = True
                threading.Thread(target=self._work, name="checkrein-shadow", daemon=True).start()
                self._workers += 1
            except RuntimeError:  # Python is exiting, or cannot start another thread
                self._waiting.pop()
                self._dropped += 1

    def wait(self, seconds: float) -> bool:
        """Wait up to `seconds` for all shadows to end, and return whether they did."""
        with self._changed:
            return self._changed.wait_for(lambda: not self._running and not self._waiting, seconds)

    def _close(self) -> None:
        self.wait(EXIT_WAIT_SECONDS)
        self._is_closed = True

    def _work(self) -> None:
        while taken := self._next():
            try:
                time.sleep(max(taken[0].ended + START_DELAY_SECONDS - time.monotonic(), 0))
                self._shadow(*taken)
            except Exception as error:
                logger.warning("checkrein could not shadow a task: %s", describe_exception(error))
            with self._changed:
                self._running -= 1
                self._changed.notify_all()

    def _next(self) -> tuple[_ShadowJob, int] | None:
        """Wait for a job and return `(job, dropped)`, or None if the worker thread should exit.

        `dropped` is how many jobs the queue has refused since a job was last taken.
        """
        with self._changed:
            if not self._changed.wait_for(lambda: self._waiting, IDLE_SECONDS) or self._is_closed:
                self._workers -= 1
                return None
            dropped, self._dropped = self._dropped, 0
            self._running += 1
            return self._waiting.popleft(), dropped

    def _shadow(self, job: _ShadowJob, dropped: int) -> None:
        from ..replays.firewall import AllowedHosts
        from ..replays.recording import Recording
        from .pairs import ShadowLog
        from .runner import ShadowPlayback, claim_shadow, make_pair, run_shadow

        route, source = current_route(job.prompt), Observation({}, job.spans).trace()
        if not (source and route.candidate and route.rollout and route.rollout.id == job.rollout):
            return
        recording = Recording(source)
        took_part = any(version.startswith(f"{route.candidate.name}@") for version in recording.versions)
        if took_part and source.status != "suspended" and (seconds := claim_shadow(job.rollout, source, dropped)):
            ensure_controller(current_backend())  # the controller may have exited during a long task

            def run(version: Prompt) -> ShadowPair:
                playback = ShadowPlayback(recording, needs_no_deps=not job.had_deps, loop=job.loop)
                return run_shadow(job.agent, job.call, playback, version, seconds, AllowedHosts(route.allow_hosts))

            pair = make_pair(job.rollout, run, route.candidate, route.prompt)
            if not self._is_closed:
                use(ShadowLog).save_pair(job.rollout, pair)


shadows = ShadowQueue()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=shadows.reset)


def prepare_shadow(agent: BaseAgent, call: TaskCall) -> Callable[[], None] | None:
    """Return a callback that queues a shadow of the current task, or None if the task is not sampled for one.

    Call this function when the task starts, and call the callback when the task ends. The shadow does not get the
    caller's `on_text` or `deps`, since they may be closed or in use by the time it runs.
    """
    task = active_task()
    if task is None:
        return None
    prompt = str(agent.prompt)
    for inner in agent.agents_within():  # to shadow a member's prompt, the whole task is run again
        if names.SHADOWED not in task.inherited:
            prompt = str(inner.prompt)
            enter_shadow(inner.prompt)
    if not (rollout := task.inherited.get(names.SHADOWED)):
        return None
    spans = task.collected = [] if task.collected is None else task.collected
    parts = {name: getattr(call, name) for name in ("input", "history", "variables", "metadata")}
    copies: dict[str, Any] = {name: copy.copy(value) for name, value in parts.items() if isinstance(value, list | dict)}
    shadow_call = dataclasses.replace(call, deps=None, on_text=None, trace_id=None, **copies)
    had_deps, loop = call.deps is not None, asyncio.get_running_loop()
    return lambda: shadows.offer(
        _ShadowJob(rollout, prompt, agent, shadow_call, had_deps, spans, time.monotonic(), loop)
    )
