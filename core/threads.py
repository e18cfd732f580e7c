"""Crossing between sync and async code, with context variables kept."""

import asyncio
import contextlib
import contextvars
import functools
import inspect
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")

RESPONSE_THREAD_NAME = (
    "checkrein-courier"  # the name of a thread that awaits the answer to a request, which a flush waits for
)
MAX_IDLE_THREADS = 4

_idle: list[SimpleQueue[Callable[[], None]]] = []  # the inbox of each thread that waits for work
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def run_sync(coroutine: Coroutine[Any, Any, T], run: Callable[[Coroutine[Any, Any, T]], T] = asyncio.run) -> T:
    """Run a coroutine to its end with `run`, also where an event loop is already running, as in a notebook."""
    if not _loop_is_running():
        return run(coroutine)
    started: Future[asyncio.Task[Any] | None] = Future()

    async def announced() -> T:
        started.set_result(asyncio.current_task())
        return await coroutine

    finished = _in_thread(lambda: run(announced()))
    try:
        return finished.result()
    except KeyboardInterrupt:
        if task := started.result():
            with contextlib.suppress(RuntimeError):  # its loop has just closed
                task.get_loop().call_soon_threadsafe(task.cancel)
        raise


async def call_nonblocking(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a user's function, sync or async, without blocking the event loop."""
    if inspect.iscoroutinefunction(function):
        return await function(*args, **kwargs)
    result = await asyncio.wrap_future(_in_thread(lambda: function(*args, **kwargs)))
    return await result if inspect.isawaitable(result) else result


async def consume_generator(returned: Any) -> Any:
    """A generator's chunks, joined if they are text. Anything else as it is."""
    if inspect.isasyncgen(returned):
        chunks: list[Any] = [chunk async for chunk in returned]
    elif inspect.isgenerator(returned):
        chunks = await call_nonblocking(list, returned)
    else:
        return returned
    return "".join(chunks) if all(isinstance(chunk, str) for chunk in chunks) else chunks


def _loop_is_running() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def _in_thread(work: Callable[[], T]) -> Future[T]:
    """An idle daemon thread, or a new one: an executor would cap concurrency, and a hung call would block the exit."""
    future: Future[T] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except StopIteration as error:  # an asyncio future cannot carry it
                future.set_exception(RuntimeError(f"StopIteration: {error}"))
            except BaseException as error:
                future.set_exception(error)

    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_serve, args=(inbox,), daemon=True).start()
    inbox.put(functools.partial(contextvars.copy_context().run, run))
    return future


def _serve(inbox: SimpleQueue[Callable[[], None]]) -> None:
    inbox.get()()
    while len(_idle) < MAX_IDLE_THREADS:
        _idle.append(inbox)
        inbox.get()()
