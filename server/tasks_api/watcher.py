"""Waiting on tasks. Workers write to the catalog from other processes, so one timer reads it for all who wait."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Callable, Iterator

from ...core.backend import use
from ...core.errors import CheckreinError
from ...harness.workers.queue import TaskQueue
from ...harness.workers.records import Task, TaskEvent
from .loader import LazyTasksApi
from .routes import Stream

LOOK_SECONDS = 0.05
KEEP_ALIVE_SECONDS = 15


class TaskWatcher:
    def __init__(self, door: LazyTasksApi) -> None:
        self._door = door
        self._bells: dict[asyncio.Event, str] = {}
        self._watch: asyncio.Task[None] | None = None

    async def at_rest(self, trace_id: str, seconds: float) -> Task:
        """The task once it has ended or is suspended, or as it is when the time is up."""
        deadline = asyncio.get_running_loop().time() + seconds
        with self._bell(trace_id) as bell:
            while True:
                task = await self._door.intake.run("agents", lambda: use(TaskQueue).task(trace_id))
                left = deadline - asyncio.get_running_loop().time()
                if task.status not in ("queued", "running") or left <= 0 or self._door.is_closing:
                    return task
                await _rings(bell, left)

    async def stream(self, asked: Stream, check_key: Callable[[], object]) -> AsyncIterator[str] | None:
        """None if the task has ended, and its reader has had every event."""
        events, is_over = await self._events(asked.trace_id, asked.after)
        return None if is_over and not events else self._lines(asked.trace_id, asked.after, check_key)

    async def _lines(self, trace_id: str, after: int, check_key: Callable[[], object]) -> AsyncIterator[str]:
        """A revoked key or a pruned task ends the stream, and its reader is told why when it comes back."""
        with self._bell(trace_id) as bell, contextlib.suppress(CheckreinError):
            yield "retry: 1000\n\n"
            while not self._door.is_closing:
                events, is_over = await self._events(trace_id, after)
                check_key()  # after the read, so that nothing newer than a revocation goes out
                if events:
                    after = events[-1].number
                    yield "".join(f"id: {each.number}\nevent: {each.kind}\ndata: {each.data}\n\n" for each in events)
                if is_over:
                    return
                if not events and not await _rings(bell, KEEP_ALIVE_SECONDS):
                    yield ":\n\n"

    async def _events(self, trace_id: str, after: int) -> tuple[list[TaskEvent], bool]:
        return await self._door.intake.run("agents", lambda: use(TaskQueue).events(trace_id, after))

    @contextlib.contextmanager
    def _bell(self, trace_id: str) -> Iterator[asyncio.Event]:
        self._bells[bell := asyncio.Event()] = trace_id
        if self._watch is None or self._watch.done():
            self._watch = asyncio.create_task(self._keep_watch())
        try:
            yield bell
        finally:
            del self._bells[bell]

    async def _keep_watch(self) -> None:
        """With no place in the events yet, it cannot tell who has missed one, and wakes all."""
        latest: int | None = None
        while self._bells:
            wakes_all, changed = latest is None, set[str]()
            try:
                found, latest = await self._door.intake.run(
                    "agents", functools.partial(use(TaskQueue).tasks_with_new_events, latest)
                )
                changed.update(found)
            except CheckreinError:
                wakes_all = True
            for bell, trace_id in self._bells.items():
                if wakes_all or trace_id in changed or self._door.is_closing:
                    bell.set()
            await asyncio.sleep(LOOK_SECONDS)


async def _rings(bell: asyncio.Event, seconds: float) -> bool:
    try:
        await asyncio.wait_for(bell.wait(), seconds)
    except TimeoutError:
        return False
    bell.clear()
    return True
