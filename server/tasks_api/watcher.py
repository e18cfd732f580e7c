"""Long polls and event streams.

Workers write to the catalog from other processes, so the server must poll it. One loop polls for all of a project's
waiting requests.
"""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Callable, Iterator

from ...core.backend import use
from ...core.errors import CheckreinError
from ...core.workspace import Workspace, current_workspace
from ...harness.workers.queue import TaskQueue
from ...harness.workers.records import Task
from ..context import ServerContext

POLL_SECONDS = 0.05
KEEP_ALIVE_SECONDS = 15

_Subscriptions = dict[asyncio.Event, str]  # the trace id that each waiting request watches


class TaskWatcher:
    """Wakes the requests that wait on a task when that task has a new event."""

    def __init__(self, context: ServerContext) -> None:
        self._context = context
        self._subscriptions: dict[Workspace, _Subscriptions] = {}  # only of the projects that are being polled
        self._pollers: dict[Workspace, asyncio.Task[None]] = {}

    async def wait_until_inactive(self, trace_id: str, seconds: float) -> Task:
        """Wait at most `seconds` for the task to end or be suspended. Return the task in its latest state."""
        deadline = asyncio.get_running_loop().time() + seconds
        with self._subscribe(trace_id) as changed:
            while True:
                task = await self._context.executor.run("agents", lambda: use(TaskQueue).task(trace_id))
                left = deadline - asyncio.get_running_loop().time()
                if task.status not in ("queued", "running") or left <= 0 or self._context.is_closing:
                    return task
                await _wait_and_clear(changed, left)

    async def stream(self, trace_id: str, after: int, check_key: Callable[[], object]) -> AsyncIterator[str]:
        """Yield a task's events in the format of server-sent events, until the task ends.

        Only the events whose number is greater than `after` are sent. The stream also ends if the API key is revoked or
        the task is pruned. The client then gets the error when it reconnects.
        """
        with self._subscribe(trace_id) as changed, contextlib.suppress(CheckreinError):
            yield "retry: 1000\n\n"
            while not self._context.is_closing:
                read = functools.partial(use(TaskQueue).events, trace_id, after)
                events, has_ended = await self._context.executor.run("agents", read)
                check_key()  # after the read, so that no event newer than a revocation is sent
                if events:
                    after = events[-1].number
                    yield "".join(f"id: {each.number}\nevent: {each.kind}\ndata: {each.data}\n\n" for each in events)
                if has_ended:
                    return
                if not events and not await _wait_and_clear(changed, KEEP_ALIVE_SECONDS):
                    yield ":\n\n"

    @contextlib.contextmanager
    def _subscribe(self, trace_id: str) -> Iterator[asyncio.Event]:
        """Yield a flag that is set whenever the task may have changed."""
        workspace = current_workspace()
        subscriptions = self._subscriptions.setdefault(workspace, {})
        subscriptions[changed := asyncio.Event()] = trace_id
        if workspace not in self._pollers or self._pollers[workspace].done():
            self._pollers[workspace] = asyncio.create_task(self._poll(workspace))  # which inherits the project
        try:
            yield changed
        finally:
            del subscriptions[changed]

    async def _poll(self, workspace: Workspace) -> None:
        """Poll a project's catalog for new task events, and wake the HTTP requests that wait on those tasks.

        This runs for as long as any request is waiting. The first poll wakes every request, since it has no earlier
        poll to compare with.
        """
        latest: int | None = None
        while subscriptions := self._subscriptions[workspace]:
            wakes_all, changed_ids = latest is None, set[str]()
            try:
                read = functools.partial(use(TaskQueue).tasks_with_new_events, latest)
                found, latest = await self._context.executor.run("agents", read)
                changed_ids.update(found)
            except CheckreinError:
                wakes_all = True
            for changed, trace_id in subscriptions.items():
                if wakes_all or trace_id in changed_ids or self._context.is_closing:
                    changed.set()
            await asyncio.sleep(POLL_SECONDS)
        del self._subscriptions[workspace], self._pollers[workspace]


async def _wait_and_clear(flag: asyncio.Event, seconds: float) -> bool:
    """Wait until the flag is set, and clear it. Return False on a timeout."""
    try:
        await asyncio.wait_for(flag.wait(), seconds)
    except TimeoutError:
        return False
    flag.clear()
    return True
