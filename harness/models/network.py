"""One event loop for every provider's connections.

A connection belongs to the loop that made it, and each `Agent.run` has a loop of its own. Calls made here share their
connections across tasks and threads, and can still be cancelled.
"""

import asyncio
import functools
import os
import threading
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")

_starting = threading.Lock()


async def on_network_loop(coroutine: Coroutine[Any, Any, T]) -> T:
    with _starting:
        loop = _loop(os.getpid())
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(coroutine, loop))


@functools.cache
def _loop(_process: int) -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="checkrein-network", daemon=True).start()
    return loop
