"""Running many jobs concurrently, within limits on concurrency, request rate and cost.

A job is a trial, the rescoring of a trial, or the judging of a pair.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Protocol, TypeVar

from ...core.display import dollars, plural
from ...core.errors import CheckreinError
from ...core.terminal import print_note
from ...core.token_bucket import TokenBucket
from ...tracing.cost.prices import price_lines
from ...tracing.cost.rates import lacks_rate
from ...tracing.traces.trace import Trace
from ..runs.trial import Outcome

MISSING_IN_A_ROW = 20  # stop after this many consecutive jobs without a result
JOBS_TO_SEE_A_CALL = 5  # under a spending cap, a model call must be recorded within this many jobs


@dataclass(frozen=True)
class JobUsage:
    """The traces and outcome of one finished job, such as a trial.

    `JobLimits` uses them to count the job's model calls and cost.
    """

    traces: Sequence[Trace]
    outcome: Outcome
    error: str | None


class JobLimits:
    """Decides when the next job may start, and when no more should.

    `rpm` is in model calls per minute, and `max_cost` is in dollars. Both include the scorers' calls. `unit` is the
    word for a job in messages.
    """

    def __init__(
        self, concurrency: int = 8, rpm: float | None = None, max_cost: float | None = None, unit: str = "trial"
    ) -> None:
        for name, value in {"concurrency": concurrency, "rpm": rpm, "max_cost": max_cost}.items():
            check_positive(name, value)
        self.concurrency, self.rpm, self.max_cost, self.unit = concurrency, rpm, max_cost, unit
        self._calls_allowed = TokenBucket(rpm or math.inf)
        self.stopped: str | None = None  # the reason, once no more jobs may start
        self.spent_usd = self._max_job_usd = 0.0
        self._running = self._finished = self._calls = self._missing_in_a_row = 0
        self._changed = asyncio.Event()

    async def admit(self) -> bool:
        """Wait until the limits allow another job to start, and return True. Return False if no more jobs may start.

        After a True, the caller must call `release` when its job ends.
        """
        while not self.stopped:
            if pause := self._seconds_to_wait():
                self._changed = asyncio.Event()
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._changed.wait(), None if pause == math.inf else pause)
            elif self.max_cost and self.spent_usd + self.spent_usd / max(self._finished, 1) > self.max_cost:
                spent, cap = dollars(self.spent_usd), dollars(self.max_cost)
                self.stop(f"{spent} was spent, and one more {self.unit} would exceed the cap of {cap}.")
            else:
                self._running += 1
                self._calls_allowed.take(1, time.monotonic())
                return True
        return False

    def release(self) -> None:
        self._running -= 1
        self._changed.set()

    def count(self, usage: JobUsage) -> None:
        """Count a finished job's model calls and cost against the limits.

        `admit` charges the rate limit for one model call per job, because the real number is known only at the end. Any
        further calls are charged here, which delays the jobs that follow.
        """
        calls = sum(len(trace.model_calls) for trace in usage.traces)
        cost = sum(trace.priced_usd or 0 for trace in usage.traces)
        self._calls_allowed.correct(max(calls - 1, 0))
        self._finished, self._calls = self._finished + 1, self._calls + calls
        self.spent_usd, self._max_job_usd = self.spent_usd + cost, max(self._max_job_usd, cost)
        self._missing_in_a_row = self._missing_in_a_row + 1 if usage.outcome == "missing" else 0
        if self._missing_in_a_row >= MISSING_IN_A_ROW:
            self.stop(f"{MISSING_IN_A_ROW} {self.unit}s in a row gave no result. Last error: {usage.error}")
        if self.max_cost:
            self._check_cost_is_known(usage)

    def stop(self, reason: str) -> None:
        self.stopped = self.stopped or reason
        self._changed.set()

    def _seconds_to_wait(self) -> float:
        """Return how long to wait before starting a job. Infinity means until a running job ends.

        Under a spending cap, jobs run one at a time until a cost is known. After that, each running job is assumed to
        cost as much as the most expensive one so far.
        """
        committed = self.spent_usd + (self._running + 1) * self._max_job_usd
        may_overspend = self.max_cost and self._running and (not self._has_seen_a_cost or committed > self.max_cost)
        if self._running >= self.concurrency or may_overspend:
            return math.inf
        return self._calls_allowed.wait(time.monotonic())

    @property
    def _has_seen_a_cost(self) -> bool:
        """Whether the cost of the next job can be estimated.

        It can once a job has cost something, or once `JOBS_TO_SEE_A_CALL` jobs have finished at no cost.
        """
        return self._max_job_usd > 0 or self._finished >= JOBS_TO_SEE_A_CALL

    def _check_cost_is_known(self, usage: JobUsage) -> None:
        """Raise `CheckreinError` if the spending cap cannot be enforced because costs are unknown."""
        calls = [call for trace in usage.traces for call in trace.model_calls]
        if unpriced := next((call for call in calls if call.cost_source == "unpriced"), None):
            model = str(unpriced.facts.get("request_model") or unpriced.facts.get("model"))
            raise CheckreinError(
                f"The spending cap cannot be enforced, because the cost of a call to {model} is not known. "
                f"Leave out --max-cost, or give its price in checkrein.toml:\n{price_lines(model)}"
            )
        if inexact := next((call for call in calls if lacks_rate(call.inexact)), None):
            raise CheckreinError(
                f"The spending cap cannot be enforced, because the cost of a call to {inexact.facts.get('model')} is "
                f"inexact: {inexact.inexact}. Leave out --max-cost, or give the missing rate in checkrein.toml."
            )
        if self._finished >= JOBS_TO_SEE_A_CALL and not self._calls and usage.outcome == "completed":
            raise CheckreinError(
                f"The spending cap cannot be enforced, because {self._finished} trials recorded no model call. "
                "Turn on an OpenTelemetry instrumentation for the target's model client, or leave out --max-cost."
            )


def check_positive(name: str, value: float | None) -> None:
    if value is not None and not 0 < value < math.inf:
        raise CheckreinError(f"`{name}` is {value:g}. Give a number above 0.")


class _HasUsage(Protocol):
    @property
    def usage(self) -> JobUsage | None:
        """The job's traces and outcome, or None to leave the job out of the limits' counts and cost estimates."""


JobT = TypeVar("JobT")
ResultT = TypeVar("ResultT", bound=_HasUsage)


async def run_jobs(
    run_job: Callable[[JobT], Awaitable[ResultT]],
    jobs: Iterable[JobT],
    limits: JobLimits,
    on_done: Callable[[JobT, ResultT], Awaitable[None]],
    is_wanted: Callable[[JobT], bool] = lambda job: True,
) -> None:
    """Start the jobs in order for as long as the limits allow, and pass each result to `on_done`.

    After an error or a first Ctrl-C, the running jobs still finish and reach `on_done`, because they are already being
    paid for. A job is skipped if `is_wanted` returns False when its turn comes.
    """
    running: set[asyncio.Task[None]] = set()
    errors: list[Exception] = []

    callbacks = asyncio.Semaphore(limits.concurrency)

    @contextmanager
    def stopping_on_error() -> Iterator[None]:
        try:
            yield
        except Exception as error:
            errors.append(error)
            limits.stop(str(error))

    async def work(job: JobT) -> None:
        with stopping_on_error(), ExitStack() as slot:
            slot.callback(limits.release)
            done = await run_job(job)
            with stopping_on_error():
                if usage := done.usage:
                    limits.count(usage)
            async with callbacks:
                slot.close()  # release the slot, so that the next job does not wait for the disk
                await on_done(job, done)

    try:
        for job in filter(is_wanted, jobs):
            if not await limits.admit():
                break
            if not is_wanted(job):  # a result arrived while the job waited
                limits.release()
                continue
            running.add(task := asyncio.create_task(work(job)))
            task.add_done_callback(running.discard)
        await _finish(running)
    except asyncio.CancelledError:
        if running:
            print_note(f"Finishing {plural(len(running), f'running {limits.unit}')}. Press Ctrl-C again to drop them.")
        await _finish(running)
        raise
    if errors:
        raise errors[0]


async def _finish(tasks: set[asyncio.Task[None]]) -> None:
    if tasks:
        await asyncio.wait(tasks)
