"""A background event loop that owns every provider and MCP connection.

A connection belongs to the loop that opened it, and tasks run on many loops. Running all calls on this one lets tasks
and threads share connections, and the calls can still be cancelled.
"""

import asyncio
import functools
import os
import threading
import time
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from ...core.messages import ToolCall

T = TypeVar("T")

_starting = threading.Lock()


class StreamRelay:
    """Passes a model's streamed output from the background event loop to the caller's event loop.

    It also measures the time to the first token.
    """

    def __init__(
        self, on_text: Callable[[str], None] | None = None, on_call: Callable[[ToolCall], None] | None = None
    ) -> None:
        self._on_text, self._on_call = on_text, on_call
        self.first_token_seconds: float | None = None
        self._began = time.perf_counter()
        self._caller = asyncio.get_running_loop()
        self._pieces: asyncio.Queue[Callable[[], None] | None] = asyncio.Queue()

    def start_clock(self) -> None:
        self._began = time.perf_counter()

    def output_received(self, text: str | None) -> None:
        """Report that the model streamed some output, and pass any `text` on to the caller.

        `text` is None for reasoning and tool calls. They still count when measuring the time to first token.
        """
        if self.first_token_seconds is None:
            self.first_token_seconds = time.perf_counter() - self._began
        if text and self._on_text:
            self._caller.call_soon_threadsafe(self._pieces.put_nowait, functools.partial(self._on_text, text))

    def call_received(self, call: ToolCall) -> None:
        """Pass a streamed tool call, which has now arrived in full, to the caller's `on_call` callback."""
        if self._on_call:
            self._caller.call_soon_threadsafe(self._pieces.put_nowait, functools.partial(self._on_call, call))

    async def run(self, exchange: Coroutine[Any, Any, T]) -> T:
        """Run the coroutine `exchange` on the background event loop, and return its result.

        Meanwhile, the `on_text` and `on_call` callbacks are called on the caller's event loop. An exception in a
        callback cancels `exchange`, and is raised unchanged.
        """
        outcome = asyncio.wrap_future(asyncio.run_coroutine_threadsafe(exchange, network_loop()))
        outcome.add_done_callback(lambda _: self._pieces.put_nowait(None))
        try:
            while deliver := await self._pieces.get():
                deliver()
            return await outcome
        finally:
            outcome.cancel()


def network_loop() -> asyncio.AbstractEventLoop:
    """Return the background event loop that owns this process's provider and MCP connections, starting it if needed."""
    with _starting:
        return _loop(os.getpid())


@functools.cache
def _loop(_process: int) -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="checkrein-network", daemon=True).start()
    return loop
