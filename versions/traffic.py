"""The service through which agents learn which version a label points to, and report their canary assignments.

With a server, a background thread keeps each answer (a `VersionRoute`) cached, so only the first fetch waits on the
network.
"""

from __future__ import annotations

import contextlib
import dataclasses
import logging
import os
import threading
import time
from dataclasses import dataclass, field

from opentelemetry import context

from ..core.backend import Backend, current_backend
from ..core.errors import CheckreinError, UnavailableError
from ..core.service import Service, operation
from .arms import Assignment, Rollout, is_canary, running_rollout
from .prompt import Prompt
from .registry import PRODUCTION, find_prompt, split_ref

POLL_SECONDS = 1
TRUST_SECONDS = 4  # a rollout that the server has not confirmed for this long gets no traffic

logger = logging.getLogger("checkrein")


@dataclass(frozen=True)
class VersionRoute:
    """The version that a reference currently names, and the rollout that is running against it, if any."""

    prompt: Prompt
    rollout: Rollout | None = None
    candidate: Prompt | None = None
    allow_hosts: list[str] = field(default_factory=list)  # hosts that the rollout's shadows may connect to

    @property
    def tag(self) -> str:
        """A string that changes whenever the version, the rollout or its traffic share does, like an HTTP ETag."""
        return self.prompt.version + (f" {self.rollout.id} {self.rollout.share}" if self.rollout else "")


class Traffic(Service):
    """The rollout operations that an agent may call with its API key."""

    @operation("ingest", "read")
    def route(self, ref: str) -> VersionRoute:
        """Return the prompt version that `ref` names, together with any rollout that is running against it.

        Only the `production` label can have a rollout.
        """
        with self.catalog.read() as db:
            prompt = find_prompt(db, ref)
            rollout = running_rollout(db, prompt.name) if split_ref(ref)[1] == PRODUCTION else None
            if rollout is None or rollout.mode == "watch" or rollout.baseline != prompt.version:
                return VersionRoute(prompt)
            query = "SELECT value FROM rollouts, json_each(plan, '$.allow_hosts') WHERE rollouts.id = ?"
            hosts = [host for (host,) in db.execute(query, (rollout.id,))] if rollout.mode == "shadow" else []
            return VersionRoute(prompt, rollout, find_prompt(db, rollout.candidate_ref), hosts)

    @operation("ingest", "read")
    def changed_route(self, ref: str, tag: str) -> VersionRoute | None:
        """Return the version that `ref` names and its rollout, or None if they have not changed.

        `tag` is the `VersionRoute.tag` of the result that the caller already has.
        """
        route = self.route(ref)
        return None if route.tag == tag else route

    @operation("ingest")
    def record(self, assignments: list[Assignment]) -> None:
        """Store tasks' assignments to canary arms, ignoring duplicates and invalid ones.

        A valid assignment meets three conditions. Its rollout is running. Its traffic share is one of the planned
        shares that the rollout has reached so far. Its arm is the one that `is_canary` gives.

        The time at which each assignment arrived is stored too. Deadlines count from that time, since an agent's clock
        may be wrong.
        """
        now = time.time_ns()
        with self.catalog.write() as db:
            db.executemany(
                """
                INSERT OR IGNORE INTO assignments (trace_id, rollout, unit, canary, share, time_ns, arrived_ns)
                SELECT :trace_id, id, :unit, :canary, :share, :time_ns, :now FROM rollouts
                WHERE id = :rollout AND state = 'running' AND :share <= share
                    AND EXISTS (SELECT 1 FROM json_each(plan, '$.shares') WHERE abs(value - :share) < 1e-12)
                """,
                [
                    vars(each) | {"time_ns": min(each.time_ns, now), "now": now}
                    for each in assignments
                    if each.time_ns > 0 and each.canary == is_canary(each.rollout, each.unit, each.share)
                ],
            )


def current_route(ref: str) -> VersionRoute:
    """Return the version that `ref` names, with any rollout that is running against it.

    A local workspace is read directly. With a server, the result comes from a cache that a background thread refreshes.
    While the server is down, the result is the last version seen, with no rollout.
    """
    backend = current_backend()
    return backend.read(lambda: backend.open(Traffic).route(ref), cached=lambda: _poller(backend, ref).route())


@dataclass(frozen=True)
class _CachedRoute:
    route: VersionRoute | None  # None until the server has answered once
    fetched_at: float  # the monotonic time at which the last successful fetch began
    admin_calls: int  # the backend's count of changes made by this process, before the fetch
    error: str | None = None  # set if the last fetch failed


class _RoutePoller:
    """Caches the server's `VersionRoute` for one prompt reference, and refreshes it in a background thread."""

    def __init__(self, backend: Backend, ref: str) -> None:
        self._backend, self._ref = backend, ref
        self._cached: _CachedRoute | None = None
        self._threads: dict[int, threading.Thread] = {}  # by process id, since threads do not survive a fork

    def route(self) -> VersionRoute:
        cached = self._cached
        if cached is None or cached.admin_calls != self._backend.admin_calls:  # a process sees its own changes at once
            cached = self._fetch(tag="")
        is_exact_version = cached.route and cached.route.prompt.ref == self._ref
        if os.getpid() not in self._threads and not is_exact_version:
            thread = threading.Thread(target=self._poll, name="checkrein-labels", daemon=True)
            if self._threads.setdefault(os.getpid(), thread) is thread and threading.main_thread().is_alive():
                thread.start()
        if cached.route is None:
            raise UnavailableError(cached.error)
        is_trusted = not cached.error and time.monotonic() - cached.fetched_at < TRUST_SECONDS
        return cached.route if is_trusted else VersionRoute(cached.route.prompt)

    def _fetch(self, tag: str) -> _CachedRoute:
        before = self._cached or _CachedRoute(None, 0, 0)
        fetched_at, admin_calls = time.monotonic(), self._backend.admin_calls
        try:
            changed = self._backend.open(Traffic).changed_route(self._ref, tag)
            cached = _CachedRoute(changed or before.route, fetched_at, admin_calls)
        except CheckreinError as error:
            if not (tag or isinstance(error, UnavailableError)):
                self._cached = None  # so that the next caller fetches again, and gets the error too
                raise
            if before.route and not before.error:
                logger.warning(
                    "checkrein cannot refresh %s, and keeps %s: %s", self._ref, before.route.prompt.ref, error
                )
            self._backend.reset_connections()
            cached = dataclasses.replace(before, admin_calls=admin_calls, error=str(error))
        if cached.route and cached.route.rollout and cached.route.rollout.share:
            self._backend.prepare_to_send()
        self._cached = cached
        return cached

    def _poll(self) -> None:
        context.attach(context.set_value(context._SUPPRESS_INSTRUMENTATION_KEY, True))
        while _pollers.get((self._backend, self._ref)) is self:
            time.sleep(POLL_SECONDS)
            if cached := self._cached:
                with contextlib.suppress(CheckreinError):
                    self._fetch(cached.route.tag if cached.route else "")


_pollers: dict[tuple[Backend, str], _RoutePoller] = {}


def _poller(backend: Backend, ref: str) -> _RoutePoller:
    return _pollers.get((backend, ref)) or _pollers.setdefault((backend, ref), _RoutePoller(backend, ref))
