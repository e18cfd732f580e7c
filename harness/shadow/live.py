"""Shadows within an agent's own process. They begin after production has answered, and nothing waits for them."""

from __future__ import annotations

import asyncio
import concurrent.futures.thread  # noqa: F401 (its exit hook must come after ours, and so be registered before)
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
IDLE_SECONDS = 30  # before a worker ends, and its connection with it
START_DELAY_SECONDS = 0.05  # so that production's caller has its answer before a worker wants the interpreter
EXIT_WAIT_SECONDS = 3

logger = logging.getLogger("checkrein")


@dataclass(frozen=True)
class _ShadowJob:
    rollout: str
    prompt: str  # the reference that is under the rollout
    agent: BaseAgent
    call: TaskCall
    had_deps: bool
    spans: list[Any]
    ended: float  # production's task, on the monotonic clock
    loop: asyncio.AbstractEventLoop  # production's


class ShadowQueue:
    """A bounded queue, and its workers."""

    def __init__(self) -> None:
        self._has_exit_hook = False
        self.reset()

    def reset(self) -> None:
        self._waiting: deque[_ShadowJob] = deque()
        self._changed = threading.Condition()
        self._workers = self._running = self._unreported = 0
        self._is_closed = False

    def offer(self, job: _ShadowJob) -> None:
        with self._changed:
            if self._is_closed or len(self._waiting) >= MAX_WAITING:
                self._unreported += 1
                return
            self._waiting.append(job)
            self._changed.notify_all()
            if self._workers >= min(self._running + len(self._waiting), WORKERS):
                return
            try:
                if not self._has_exit_hook:
                    # `atexit` is too late: by then Python starts no thread, and the candidate would take the blame.
                    threading._register_atexit(self._close)  # type: ignore[attr-defined]
                    self._has_exit_hook = True
                threading.Thread(target=self._work, name="checkrein-shadow", daemon=True).start()
                self._workers += 1
            except RuntimeError:  # Python is exiting, or has no thread to spare
                self._waiting.pop()
                self._unreported += 1

    def wait(self, seconds: float) -> bool:
        """Whether all shadows ended in that time."""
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
        """A job, and how many were dropped since the last."""
        with self._changed:
            if not self._changed.wait_for(lambda: self._waiting, IDLE_SECONDS) or self._is_closed:
                self._workers -= 1
                return None
            dropped, self._unreported = self._unreported, 0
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
            ensure_controller(current_backend())  # the task may have outlasted the one that it started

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
    """If the task that has just opened is in a shadow's sample, the function to call once it has ended.

    The shadow gets neither the caller's stream nor its deps, which may be closed or in use by then.
    """
    recording = active_task()
    if recording is None:
        return None
    prompt = str(agent.prompt)
    for inner in agent.agents_within():  # the shadow of a member's prompt runs the whole task
        if names.SHADOWED not in recording.inherited:
            prompt = str(inner.prompt)
            enter_shadow(inner.prompt)
    if not (rollout := recording.inherited.get(names.SHADOWED)):
        return None
    spans = recording.collected = [] if recording.collected is None else recording.collected
    parts = {name: getattr(call, name) for name in ("input", "history", "variables", "metadata")}
    copies: dict[str, Any] = {name: copy.copy(value) for name, value in parts.items() if isinstance(value, list | dict)}
    own = dataclasses.replace(call, deps=None, on_text=None, trace_id=None, **copies)
    had_deps, loop = call.deps is not None, asyncio.get_running_loop()
    return lambda: shadows.offer(_ShadowJob(rollout, prompt, agent, own, had_deps, spans, time.monotonic(), loop))
