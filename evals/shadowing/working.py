"""The process that shadows stored traces, and grades pairs."""

import asyncio
import dataclasses
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from ...core.backend import use
from ...core.errors import AccessError, CheckreinError, UnavailableError
from ...core.terminal import note, progress
from ...core.threads import call, run_sync
from ...harness.interception import intercept
from ...harness.prompts import resolve
from ...harness.replaying.hosts import Hosts
from ...harness.shadowing.log import ShadowLog
from ...harness.shadowing.pairs import ShadowPair
from ...harness.shadowing.playback import only_reads
from ...harness.shadowing.stored import Follower, RefusedError
from ...tracing import flush, names
from ...tracing.queries import Filter
from ...tracing.store import Store
from ...tracing.store.service import find_trace
from ..rollouts import Rollouts, RolloutStatus
from .findings import find_ignored_setting
from .grading import PairGrader

BATCH = 20  # shadows between two control steps
GRADERS = 4
PAUSE_SECONDS = 2

T = TypeVar("T")


class ShadowWorker:
    """Several may work on one rollout, also beside agents that shadow themselves: a task is claimed once."""

    def __init__(
        self,
        name: str,
        follower: Follower | None,
        grader: PairGrader,
        since_ns: int | None = None,
        allow_hosts: Sequence[str] = (),
    ) -> None:
        self._status, self._follower, self._grader = use(Rollouts).status(name), follower, grader
        self._rollout = rollout = self._status.rollout
        if rollout.mode != "shadow":
            raise CheckreinError(
                f"The latest rollout of {name} is a canary. Start a shadow with "
                f"`checkrein rollout start {rollout.name}@VERSION --shadow`."
            )
        where: dict[str, list[str | None]] = {"purpose": [names.PRODUCTION], "version": [rollout.baseline_ref]}
        since_ns = rollout.started_ns if since_ns is None else since_ns
        self._wanted = Filter(since_ns, where=where | ({"env": [rollout.env]} if rollout.env else {}))
        self._hosts = Hosts([*self._status.plan.allow_hosts, *allow_hosts])
        self._seen: set[str] = set()
        self._graded: set[str] = set()

    def run(self, follow: bool = False) -> RolloutStatus:
        """With `follow`, until the rollout ends. Otherwise until what is stored now is done."""
        with intercept(whole_process=True, recording=only_reads):
            while True:
                try:
                    self._pass()
                except RefusedError as error:
                    flush()
                    self._check()
                    raise CheckreinError(
                        f"{error} This ends the shadow. Start another with `checkrein rollout start`."
                    ) from error
                except UnavailableError as error:
                    if not follow:
                        raise
                    note(f"{error} Trying again.")
                if not follow and self._follower and not self._has_ended:
                    self._end_if_untested()
                if not follow or self._has_ended:
                    return self._status
                time.sleep(PAUSE_SECONDS)

    @property
    def _has_ended(self) -> bool:
        return self._status.rollout.state != "running"

    def _pass(self) -> None:
        if self._follower and not self._has_ended:
            self._shadow_all(self._follower)
        self._check()  # so that an end is seen before the last pairs are graded
        with progress("Grading", len(waiting := self._ungraded())) as advance:
            _each(self._grade, waiting, GRADERS, advance)
        flush()  # the judge's own spans, so that a cost report agrees with what the rollout has spent
        if waiting:
            self._check()

    def _shadow_all(self, follower: Follower) -> None:
        rollout = self._rollout
        self._seen |= {pair.trace_id for pair in use(ShadowLog).pairs(rollout.id)}
        sampled = use(Store).sample(self._wanted, rollout.sample)
        waiting = [trace_id for trace_id in sampled if trace_id not in self._seen][: self._status.plan.pairs]

        def shadow(trace_id: str) -> None:
            if source := find_trace(trace_id):
                follower.shadow(rollout, source, self._hosts)
            self._seen.add(trace_id)

        with progress("Shadowing", len(waiting)) as advance:
            for start in range(0, len(waiting), BATCH):
                _each(shadow, waiting[start : start + BATCH], follower.concurrency, advance)
                flush()
                _each(self._grade, self._ungraded(), GRADERS)
                self._check()
                if self._has_ended:
                    return

    def _end_if_untested(self) -> None:
        """The controller waits for many pairs before it calls a setting ignored, and no more are coming."""
        rollout, pairs = self._rollout, use(ShadowLog).pairs(self._rollout.id)
        if reason := find_ignored_setting(pairs, resolve(rollout.candidate_ref), resolve(rollout.baseline_ref)):
            use(ShadowLog).settle(rollout.id, dataclasses.replace(pairs[-1], refusal=reason))
            self._check()

    def _ungraded(self) -> list[ShadowPair]:
        pairs = use(ShadowLog).pairs(self._rollout.id)
        return [pair for pair in pairs if self._grader.wants(pair) and pair.trace_id not in self._graded]

    def _grade(self, pair: ShadowPair) -> None:
        log, limit = use(ShadowLog), self._status.plan.max_usd
        if self._grader.can_spend and limit and (log.totals(self._rollout.id).spent_usd or 0) >= limit:
            return
        if graded := self._grader.grade(pair):
            log.settle(self._rollout.id, graded)
            self._graded.add(pair.trace_id)

    def _check(self) -> None:
        """A key that may not take a control step leaves that to its server."""
        try:
            self._status = use(Rollouts).check(self._rollout.id)
        except AccessError:
            self._status = use(Rollouts).status(self._rollout.id)


def _each(
    work: Callable[[T], None], items: Sequence[T], concurrency: int, advance: Callable[[], None] = lambda: None
) -> None:
    queue = iter(items)

    async def worker() -> None:
        for item in queue:
            await call(work, item)
            advance()

    async def workers() -> None:
        await asyncio.gather(*(worker() for _ in range(concurrency)))

    run_sync(workers())
