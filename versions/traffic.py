"""What agents ask and tell about live traffic."""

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


@dataclass(frozen=True)
class VersionRoute:
    """What a version or a label stands for now, and the rollout that is running against it."""

    prompt: Prompt
    rollout: Rollout | None = None
    candidate: Prompt | None = None
    allow_hosts: list[str] = field(default_factory=list)  # that the rollout's shadows may connect to

    @property
    def tag(self) -> str:
        return self.prompt.version + (f" {self.rollout.id} {self.rollout.share}" if self.rollout else "")


class Traffic(Service):
    @operation("ingest", "read")
    def route(self, ref: str) -> VersionRoute:
        with self.catalog.read() as db:
            prompt = find_prompt(db, ref)
            rollout = running_rollout(db, prompt.name) if split_ref(ref)[1] == PRODUCTION else None
            if rollout is None or rollout.baseline != prompt.version:
                return VersionRoute(prompt)
            query = "SELECT value FROM rollouts, json_each(plan, '$.allow_hosts') WHERE rollouts.id = ?"
            hosts = [host for (host,) in db.execute(query, (rollout.id,))] if rollout.mode == "shadow" else []
            return VersionRoute(prompt, rollout, find_prompt(db, rollout.candidate_ref), hosts)

    @operation("ingest", "read")
    def changed_route(self, ref: str, tag: str) -> VersionRoute | None:
        """None if the route still has this tag."""
        route = self.route(ref)
        return None if route.tag == tag else route

    @operation("ingest")
    def record(self, assignments: list[Assignment]) -> None:
        """Keep those assignments that the rollout could have made: at a share that it has had, in the unit's own arm.

        A second copy changes nothing. An agent's clock may be wrong, so deadlines count from the arrival.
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


# JOINED: Routes, without waiting on the network: after the first fetch, a thread keeps each one fresh.


POLL_SECONDS = 1
TRUST_SECONDS = 4  # a rollout that the server has not confirmed for this long gets no traffic

logger = logging.getLogger("checkrein")


@dataclass(frozen=True)
class _CachedRoute:
    route: VersionRoute | None  # None until the server has answered once
    asked: float  # when the last fetch that worked began
    changes: int  # the backend's, before the fetch
    fault: str | None = None


class _RoutePoller:
    def __init__(self, backend: Backend, ref: str) -> None:
        self._backend, self._ref = backend, ref
        self._seen: _CachedRoute | None = None
        self._threads: dict[int, threading.Thread] = {}  # by process, since a fork takes no thread along

    def route(self) -> VersionRoute:
        seen = self._seen
        if seen is None or seen.changes != self._backend.admin_calls:  # a process sees its own changes at once
            seen = self._fetch(tag="")
        is_fixed = seen.route and seen.route.prompt.ref == self._ref
        if os.getpid() not in self._threads and not is_fixed:
            thread = threading.Thread(target=self._poll, name="checkrein-labels", daemon=True)
            if self._threads.setdefault(os.getpid(), thread) is thread and threading.main_thread().is_alive():
                thread.start()
        if seen.route is None:
            raise UnavailableError(seen.fault)
        is_trusted = not seen.fault and time.monotonic() - seen.asked < TRUST_SECONDS
        return seen.route if is_trusted else VersionRoute(seen.route.prompt)

    def _fetch(self, tag: str) -> _CachedRoute:
        before, asked, changes = self._seen or _CachedRoute(None, 0, 0), time.monotonic(), self._backend.admin_calls
        try:
            seen = _CachedRoute(
                self._backend.open(Traffic).changed_route(self._ref, tag) or before.route, asked, changes
            )
        except CheckreinError as error:
            if not (tag or isinstance(error, UnavailableError)):
                self._seen = None  # the next caller asks again, and hears why
                raise
            if before.route and not before.fault:
                logger.warning("checkrein keeps %s for %s: %s", before.route.prompt.ref, self._ref, error)
            self._backend.reset_connections()
            seen = dataclasses.replace(before, changes=changes, fault=str(error))
        if seen.route and seen.route.rollout and seen.route.rollout.share:
            self._backend.prepare_to_send()
        self._seen = seen
        return seen

    def _poll(self) -> None:
        context.attach(context.set_value(context._SUPPRESS_INSTRUMENTATION_KEY, True))
        while _pollers.get((self._backend, self._ref)) is self:
            time.sleep(POLL_SECONDS)
            if seen := self._seen:
                with contextlib.suppress(CheckreinError):
                    self._fetch(seen.route.tag if seen.route else "")


_pollers: dict[tuple[Backend, str], _RoutePoller] = {}


def current_route(ref: str) -> VersionRoute:
    """While the server is down it is the last version seen, with no rollout. A workspace is simply read."""
    backend = current_backend()
    return backend.read(lambda: backend.open(Traffic).route(ref), cached=lambda: _poller(backend, ref).route())


def _poller(backend: Backend, ref: str) -> _RoutePoller:
    return _pollers.get((backend, ref)) or _pollers.setdefault((backend, ref), _RoutePoller(backend, ref))
