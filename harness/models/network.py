"""One event loop for every provider's connections.

A connection belongs to the loop that made it, and each `Agent.run` has a loop of its own. Calls made here share their
connections across tasks and threads, and can still be cancelled.
"""

import asyncio
import functools
import os
import threading
import time
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")

_THREAD = "checkrein-network"
_starting = threading.Lock()


class Relay:
    """Carries a stream's text from the network loop to the loop that made the relay, and times the first token."""

    def __init__(self) -> None:
        self.first_token_seconds: float | None = None
        self._began = time.perf_counter()
        self._caller = asyncio.get_running_loop()
        self._pieces: asyncio.Queue[str | None] = asyncio.Queue()

    def start_clock(self) -> None:
        self._began = time.perf_counter()

    def arrived(self, text: str | None) -> None:
        """Output has come. Reasoning and tool calls have no `text`, but do stop the clock."""
        if self.first_token_seconds is None:
            self.first_token_seconds = time.perf_counter() - self._began
        if text:
            self._caller.call_soon_threadsafe(self._pieces.put_nowait, text)

    async def run(self, exchange: Coroutine[Any, Any, T], on_text: Callable[[str], None] | None) -> T:
        """Run `exchange` on the network loop. An error in `on_text` hangs up, and is raised as it is."""
        with _starting:
            loop = _loop(os.getpid())
        outcome = asyncio.wrap_future(asyncio.run_coroutine_threadsafe(exchange, loop))
        outcome.add_done_callback(lambda _: self._pieces.put_nowait(None))
        try:
            while on_text and (piece := await self._pieces.get()):
                on_text(piece)
            return await outcome
        finally:
            outcome.cancel()


def is_our_own_call() -> bool:
    return threading.current_thread().name == _THREAD


@functools.cache
def _loop(_process: int) -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name=_THREAD, daemon=True).start()
    return loop
