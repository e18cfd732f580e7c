"""Many jobs at once, within limits."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Protocol, TypeVar

from ...core.display import plural
from ...core.terminal import note
from .limits import JobLimits, JobUsage


class _HasUsage(Protocol):
    @property
    def spent(self) -> JobUsage | None:
        """None for a job that says nothing of what others will cost."""


Job = TypeVar("Job")
Done = TypeVar("Done", bound=_HasUsage)


async def run_jobs(
    do: Callable[[Job], Awaitable[Done]],
    jobs: Iterable[Job],
    limits: JobLimits,
    keep: Callable[[Job, Done], Awaitable[None]],
) -> None:
    """Begin jobs in order for as long as the limits allow, and hand each result to `keep`.

    After an error or a first Ctrl-C the running jobs still finish and are kept, since they are being paid for.
    """
    running: set[asyncio.Task[None]] = set()
    errors: list[Exception] = []

    keeping = asyncio.Semaphore(limits.concurrency)

    @contextmanager
    def stopping_on_error() -> Iterator[None]:
        try:
            yield
        except Exception as error:
            errors.append(error)
            limits.stop(str(error))

    async def work(job: Job) -> None:
        with stopping_on_error(), ExitStack() as place:
            place.callback(limits.release)
            done = await do(job)
            with stopping_on_error():
                if spent := done.spent:
                    limits.count(spent)
            async with keeping:
                place.close()  # the next job need not wait for the disk
                await keep(job, done)

    try:
        for job in jobs:
            if not await limits.admit():
                break
            running.add(task := asyncio.create_task(work(job)))
            task.add_done_callback(running.discard)
        await _finish(running)
    except asyncio.CancelledError:
        if running:
            note(f"Finishing {plural(len(running), f'running {limits.unit}')}. Press Ctrl-C again to drop them.")
        await _finish(running)
        raise
    if errors:
        raise errors[0]


async def _finish(tasks: set[asyncio.Task[None]]) -> None:
    if tasks:
        await asyncio.wait(tasks)
