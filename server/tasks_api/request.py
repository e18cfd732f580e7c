"""The request that a route of the tasks API receives."""

from collections.abc import Callable
from typing import TypeVar, cast

from ...core.backend import use
from ...harness.workers.queue import TaskQueue
from ...harness.workers.records import Task
from ..rest_routes import CheckedRequest, CheckedRoute
from .watcher import TaskWatcher

T = TypeVar("T")


class TasksRequest(CheckedRequest):
    """The request that a route of the tasks API receives. It adds methods to use the task queue and to wait for a task.

    As in any `CheckedRequest`, the API key and the body have been checked before the route runs.
    """

    @property
    def watcher(self) -> TaskWatcher:
        return cast(TaskWatcher, self.app.state.watcher)

    def check_key(self) -> None:
        """Raise AccessError if the request's key has been revoked since the request began."""
        self.context.access.caller(self.headers)

    async def run(self, work: Callable[[TaskQueue], T]) -> T:
        """Call `work` with the task queue on a worker thread, and return the result.

        Raises:
            NotFoundError: If the URL's path has an id that is not the whole id of a hosted task.
        """

        def with_queue() -> T:
            queue = use(TaskQueue)
            if "id" in self.path_params:  # other operations would accept a prefix, or a task that is not hosted
                queue.task(self.path_params["id"])
            return work(queue)

        return await self.call(with_queue, "agents")

    async def wait(self, task: Task, seconds: float) -> Task:
        """Wait at most `seconds` for the task to end or be suspended. Return the task in its latest state."""
        if seconds:
            task = await self.watcher.wait_until_inactive(task.id, seconds)
            self.check_key()
        return task


class TasksRoute(CheckedRoute):
    request_class = TasksRequest
