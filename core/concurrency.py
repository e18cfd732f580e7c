"""Running users' sync and async code from either kind of caller, with context variables preserved.

This module also keeps event loops that outlive a task. An async client is bound to the loop that it first ran on. In
production that loop lives as long as the process, so agents keep such clients in globals. If an evaluation or a replay
gave each task a new loop, those clients would fail with "Event loop is closed".
"""

import asyncio
import atexit
import contextlib
import contextvars
import functools
import inspect
import os
import re
import threading
import time
import weakref
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")

RESPONSE_THREAD_NAME = "checkrein-response"  # of threads that await an HTTP response. A flush waits for them.
MAX_IDLE_THREADS = 4
STUCK_SECONDS = 60  # how long blocking code may stall the shared loop before later tasks get a new one
POLL_SECONDS = 0.1

_WRONG_LOOP_ERROR = re.compile("Event loop is closed|attached to a different loop|bound to a different event loop")
_idle_runners: list[asyncio.Runner] = []
_persistent_loops: weakref.WeakSet[asyncio.AbstractEventLoop] = weakref.WeakSet()
_shared_loops: dict[int, "SharedLoop"] = {}  # by process id, since a forked child has no other threads
_shared_loop_lock = threading.Lock()
_inherited_runners: list[asyncio.Runner] = []  # referenced so that a forked child never closes them
_idle_threads: list[SimpleQueue[Callable[[], None]]] = []  # the work queue of each idle thread


def run_sync(coroutine: Coroutine[Any, Any, T], run: Callable[[Coroutine[Any, Any, T]], T] = asyncio.run) -> T:
    """Run a coroutine to completion with `run`. This also works inside a running event loop, as in a notebook."""
    if not _loop_is_running():
        return run(coroutine)
    started: Future[asyncio.Task[Any] | None] = Future()

    async def report_task_and_run() -> T:
        started.set_result(asyncio.current_task())
        return await coroutine

    finished = _in_thread(lambda: run(report_task_and_run()))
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
    """If `returned` is a sync or async generator, read it to its end and return what it yielded.

    The result is one joined string if every item is a string, and otherwise a list. A value that is not a generator is
    returned unchanged.
    """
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
    """Call `work` on a daemon thread, and return a future for its result. An idle thread is reused if there is one.

    A `ThreadPoolExecutor` is not used, because it would limit concurrency, and a hung call in it would block the
    process's exit.
    """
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
        inbox = _idle_threads.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_thread_main, args=(inbox,), daemon=True).start()
    inbox.put(functools.partial(contextvars.copy_context().run, run))
    return future


def _thread_main(inbox: SimpleQueue[Callable[[], None]]) -> None:
    inbox.get()()
    while len(_idle_threads) < MAX_IDLE_THREADS:
        _idle_threads.append(inbox)
        inbox.get()()


def is_wrong_loop_error(message: str) -> bool:
    """Return whether an error message says that an object was used on a different event loop than its own."""
    return _WRONG_LOOP_ERROR.search(message) is not None


def run_on_persistent_loop(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine as `asyncio.run` does, but keep the loop open for the next call."""
    try:
        runner = _idle_runners.pop()
    except IndexError:  # never uvloop, whose connections a replay's firewall could not see
        runner = asyncio.Runner(loop_factory=asyncio.new_event_loop if os.name == "nt" else asyncio.SelectorEventLoop)
        _persistent_loops.add(runner.get_loop())
    try:
        result = runner.run(coroutine, context=contextvars.copy_context())
    except (KeyboardInterrupt, SystemExit):  # these leave unfinished tasks, which a later run must not resume
        runner.close()
        raise
    except BaseException:
        _idle_runners.append(runner)
        raise
    _idle_runners.append(runner)
    return result


def is_persistent_loop(loop: asyncio.AbstractEventLoop) -> bool:
    """Return whether `run_on_persistent_loop` created `loop`. Such a loop is paused between calls of that function."""
    return loop in _persistent_loops


def has_connections(loop: asyncio.AbstractEventLoop) -> bool:
    """Return whether any client has a connection open on this loop."""
    references = loop._transports.valuerefs() if hasattr(loop, "_transports") else ()
    return any(not transport.is_closing() for reference in references if (transport := reference()))


class SharedLoop(asyncio.SelectorEventLoop):
    """An event loop that runs on its own thread, and that any number of other threads can use as their default loop.

    `run_sync` in pydantic-ai and in the OpenAI Agents SDK calls `run_until_complete` on the thread's default loop. On
    this loop that call only waits for the result, so parallel tasks share one loop and its clients.
    """

    _nest_patched = True  # so that nest_asyncio leaves `run_until_complete` as it is

    def __init__(self) -> None:
        self.alive_at = time.monotonic()
        self._thread = threading.Thread(target=self._serve, name="checkrein-shared-loop", daemon=True)
        super().__init__()
        self._thread.start()

    def run_until_complete(self, future: Any) -> Any:
        if self.is_running():
            return super().run_until_complete(future)
        task, done = asyncio.ensure_future(future, loop=self), threading.Event()
        self.call_soon_threadsafe(task.add_done_callback, lambda _: done.set())
        done.wait()
        return task.result()

    def call_soon(self, callback: Any, *args: Any, context: Any = None) -> asyncio.Handle:  # type: ignore[override]
        return (super().call_soon if self.is_running() else self.call_soon_threadsafe)(callback, *args, context=context)

    def is_running(self) -> bool:
        """Return False on every thread but the loop's own, so that the loop looks idle to the threads that share it."""
        return threading.current_thread() is self._thread and super().is_running()

    def run_forever(self) -> None:
        raise RuntimeError("This event loop is shared between tasks. Use run_until_complete, or a loop of your own.")

    async def shutdown_asyncgens(self) -> None:
        """Do nothing, because other threads may still be using the loop's async generators."""

    def close(self) -> None:
        """Do nothing: other threads still use the loop."""

    def _serve(self) -> None:
        self._heartbeat()
        while True:
            with contextlib.suppress(SystemExit, KeyboardInterrupt):  # the thread that waits for the task gets these
                super().run_forever()

    def _heartbeat(self) -> None:
        self.alive_at = time.monotonic()
        self.call_later(1, self._heartbeat, context=contextvars.Context())


def shared_loop() -> SharedLoop:
    """Return this process's shared loop. Start a new one if there is none, or if blocking code has stalled it."""
    with _shared_loop_lock:
        loop = _shared_loops.get(os.getpid())
        if loop is None or time.monotonic() - loop.alive_at > STUCK_SECONDS:
            loop = _shared_loops[os.getpid()] = SharedLoop()
        return loop


def with_shared_loop(function: Callable[[], Any]) -> Callable[[], Any]:
    """Wrap `function` for a worker thread. While `function` runs, the shared loop is that thread's default event loop.

    An async function is returned unchanged.
    """
    if inspect.iscoroutinefunction(function):
        return function

    def run() -> Any:
        asyncio.set_event_loop(shared_loop())
        try:
            return function()
        finally:
            asyncio.set_event_loop(None)

    return run


async def run_on_loop(loop: asyncio.AbstractEventLoop, start: Callable[[], Awaitable[T]]) -> T:
    """Await `start()` on `loop`, which belongs to another thread, and return the result.

    If `loop` is not running, or stops before there is a result, `start()` is awaited on the caller's own loop instead.
    So `start` may be called twice.
    """

    async def work() -> Callable[[], T]:
        try:
            result = await start()
        except asyncio.CancelledError:
            raise
        except BaseException as error:  # a SystemExit must not end the other loop
            return functools.partial(_raise, error)
        return lambda: result

    def is_alive() -> bool:
        return isinstance(loop, SharedLoop) or loop.is_running()

    if is_alive():
        coroutine = work()
        try:
            outcome = asyncio.wrap_future(asyncio.run_coroutine_threadsafe(coroutine, loop))
        except RuntimeError:  # it has just closed
            coroutine.close()
            return await start()
        try:
            while is_alive() and not outcome.done():
                await asyncio.wait([outcome], timeout=POLL_SECONDS)
        finally:
            outcome.cancel()
        if not outcome.cancelled():
            return outcome.result()()
    return await start()


def _raise(error: BaseException) -> Any:
    raise error


@atexit.register
def _close_runners() -> None:
    while _idle_runners:
        with contextlib.suppress(RuntimeError):  # no thread can start while Python exits
            _idle_runners.pop().close()


def _forget_after_fork() -> None:
    """Drop the parent's threads and loops. The child shares the loops' selectors, so it must not use or close them."""
    global _shared_loop_lock
    _idle_threads.clear()
    _inherited_runners.extend(_idle_runners)
    _idle_runners.clear()
    _shared_loop_lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_after_fork)


def run_without_loop(coroutine: Coroutine[Any, Any, Any]) -> Any:
    """Run a coroutine in the calling thread, with no event loop, and return its result.

    The coroutine must never suspend. This lets a sync tool pass through async middleware and still run in its caller's
    thread.
    """
    try:
        coroutine.send(None)
    except StopIteration as finished:
        return finished.value
    raise AssertionError("middleware for an external tool call awaited something")
