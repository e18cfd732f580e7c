"""Many trials at once."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable

from ...core.display import plural
from ...core.terminal import note
from .bench import Attempt, Bench, Job
from .limits import Limits


async def run_jobs(
    bench: Bench, jobs: Iterable[Job], limits: Limits, keep: Callable[[Job, Attempt], Awaitable[None]]
) -> None:
    """Begin jobs in order for as long as the limits allow, and hand each result to `keep`.

    After an error or a first Ctrl-C the running trials still finish and are kept, since they are being paid for.
    """
    running: set[asyncio.Task[None]] = set()
    errors: list[Exception] = []

    async def work(job: Job) -> None:
        try:
            attempt = await bench.attempt(job)
            await keep(job, attempt)
            limits.count(attempt)
        except Exception as error:
            errors.append(error)
            limits.stop(str(error))
        finally:
            limits.release()

    try:
        for job in jobs:
            if not await limits.admit():
                break
            running.add(task := asyncio.create_task(work(job)))
            task.add_done_callback(running.discard)
        await _finish(running)
    except asyncio.CancelledError:
        if running:
            note(f"Finishing {plural(len(running), 'running trial')}. Press Ctrl-C again to drop them.")
        await _finish(running)
        raise
    if errors:
        raise errors[0]


async def _finish(tasks: set[asyncio.Task[None]]) -> None:
    if tasks:
        await asyncio.wait(tasks)
