"""Decides what happens to a framework's tool call.

In a replay, a fork or a shadow, the call goes to the harness's `ToolHandler`. In any other task, the tool runs and the
call is recorded as a span. Outside a task, the tool just runs.
"""

from collections.abc import Callable, Coroutine, Iterable
from typing import Any, Protocol

from ....core.concurrency import run_without_loop
from ..task_context import active_task
from .calls import DECORATED, FrameworkCall
from .registry import was_requested
from .tool_spans import is_inside_tool, logging_faults, recording


class ToolHandler(Protocol):
    """Handles a framework's tool calls during a replay, a fork or a shadow. The harness implements it."""

    def is_active(self) -> bool:
        """Return whether tool calls made in the current context should go to this handler."""

    def handle(self, call: FrameworkCall, is_async: bool) -> Coroutine[Any, Any, Any]:
        """Return the result of `call`, either from a recording or by running the tool.

        If `is_async` is false, the coroutine must never suspend.
        """

    def note_offered(self, names: Iterable[str]) -> None:
        """Remember tools that a framework's own agent loop will run in the current context."""


_handlers: list[ToolHandler] = []


def set_tool_handler(handler: ToolHandler) -> None:
    """Set the process's one `ToolHandler`, which takes over tool calls during a replay, a fork or a shadow."""
    _handlers[:] = [handler]


def note_offered(names: Iterable[str]) -> None:
    """Tell the handler that a framework's own agent loop, and not the application's code, will run these tools."""
    for handler in _handlers:
        handler.note_offered(names)


def run_tool(describe: Callable[[], FrameworkCall], run: Callable[[], Any]) -> Any:
    """Run a framework's synchronous tool call, recording or intercepting it as needed, and return its result.

    `describe()` returns the call as a `FrameworkCall`. `run()` runs the tool as if checkrein were not there.
    """
    handler, call = _route(describe)
    if call is None:
        return run()
    if handler:
        return run_without_loop(handler.handle(call, is_async=False))
    with recording(call) as returned:
        returned(value := call.run())
    return value


async def run_async_tool(describe: Callable[[], FrameworkCall], run: Callable[[], Any]) -> Any:
    """Run an async tool call, as `run_tool` does."""
    handler, call = _route(describe)
    if call is None:
        return await run()
    if handler:
        return await handler.handle(call, is_async=True)
    with recording(call) as returned:
        returned(value := await call.run())
    return value


def _route(describe: Callable[[], FrameworkCall]) -> tuple[ToolHandler | None, FrameworkCall | None]:
    """Return `(handler, call)` for a tool call that is about to run.

    `handler` is None outside a replay, a fork or a shadow. `call` is None if the tool should simply run, without being
    recorded or intercepted here.
    """
    handler, call = next((each for each in _handlers if each.is_active()), None), None
    if handler:
        call = describe()  # An error must propagate, or the tool would really run.
    elif active_task():
        with logging_faults("a tool call"):
            call = describe()
    if call is None or hasattr(call.function, DECORATED):
        return None, None
    is_part_of_a_tool = call.id is None and is_inside_tool() and not was_requested(call.name)
    return handler, None if is_part_of_a_tool else call
