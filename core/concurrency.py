"""Crossing between sync and async code, with context variables kept."""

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


# JOINED: Event loops that outlive a task, for running a user's agent again and again.
# JOINED:
# JOINED: An async client belongs to the loop that it first ran on. In production that loop lives as long as the proce
# JOINED: ss, so
# JOINED: agents keep such clients in globals. On a new loop for each task they fail with "Event loop is closed".


STUCK_SECONDS = 60  # for which blocking code may hold the shared loop before later tasks get a new one
POLL_SECONDS = 0.1

_LOOP_FAULT = re.compile("Event loop is closed|attached to a different loop|bound to a different event loop")
_idle_runners: list[asyncio.Runner] = []
_kept: weakref.WeakSet[asyncio.AbstractEventLoop] = weakref.WeakSet()
_shared: dict[int, "SharedLoop"] = {}  # by process, since a fork takes no thread along


def is_wrong_loop_error(message: str) -> bool:
    """Whether an error's text says that an object was used on another loop than its own."""
    return _LOOP_FAULT.search(message) is not None


def run_on_persistent_loop(coroutine: Coroutine[Any, Any, T]) -> T:
    """Like `asyncio.run`, but the loop stays open, and the next call runs on it too."""
    try:
        runner = _idle_runners.pop()
    except IndexError:  # the standard loop even if uvloop is the default, since a replay must see its connections
        runner = asyncio.Runner(loop_factory=asyncio.new_event_loop if os.name == "nt" else asyncio.SelectorEventLoop)
        _kept.add(runner.get_loop())
    try:
        result = runner.run(coroutine, context=contextvars.copy_context())
    except (KeyboardInterrupt, SystemExit):  # these leave tasks half done, which must not wake in a later run
        runner.close()
        raise
    except BaseException:
        _idle_runners.append(runner)
        raise
    _idle_runners.append(runner)
    return result


def is_persistent_loop(loop: asyncio.AbstractEventLoop) -> bool:
    """Whether the loop is one of `run_on_persistent_loop`, and so runs only during such a call."""
    return loop in _kept


def has_connections(loop: asyncio.AbstractEventLoop) -> bool:
    """Whether a client keeps a connection open on this loop."""
    references = loop._transports.valuerefs() if hasattr(loop, "_transports") else ()
    return any(not transport.is_closing() for reference in references if (transport := reference()))


class SharedLoop(asyncio.SelectorEventLoop):
    """A loop that runs on a thread of its own, and that any number of other threads can use as their default loop.

    The `run_sync` of pydantic-ai and of the OpenAI Agents SDK calls `run_until_complete` on the thread's default
    loop. Here that only waits, so parallel tasks share one loop and its clients.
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
        """To any other thread it looks like an idle loop."""
        return threading.current_thread() is self._thread and super().is_running()

    def run_forever(self) -> None:
        raise RuntimeError("This event loop is shared between tasks. Use run_until_complete, or a loop of your own.")

    async def shutdown_asyncgens(self) -> None:
        """Do nothing: the generators may be another thread's."""

    def close(self) -> None:
        """Do nothing: other threads still use the loop."""

    def _serve(self) -> None:
        self._beat()
        while True:
            with contextlib.suppress(SystemExit, KeyboardInterrupt):  # whoever waits for that task gets it
                super().run_forever()

    def _beat(self) -> None:
        self.alive_at = time.monotonic()
        self.call_later(1, self._beat, context=contextvars.Context())


_starting = threading.Lock()


def shared_loop() -> SharedLoop:
    with _starting:
        loop = _shared.get(os.getpid())
        if loop is None or time.monotonic() - loop.alive_at > STUCK_SECONDS:
            loop = _shared[os.getpid()] = SharedLoop()
        return loop


def with_shared_loop(function: Callable[[], Any]) -> Callable[[], Any]:
    """Wrap a function for a worker thread, so that the shared loop is that thread's default while it runs."""
    if inspect.iscoroutinefunction(function):
        return function

    def run() -> Any:
        asyncio.set_event_loop(shared_loop())
        try:
            return function()
        finally:
            asyncio.set_event_loop(None)

    return run


async def run_on_loop(loop: asyncio.AbstractEventLoop, begin: Callable[[], Awaitable[T]]) -> T:
    """Await `begin()` on another thread's loop. If that loop has stopped, or stops first, begin again on this one."""

    async def work() -> Callable[[], T]:
        try:
            result = await begin()
        except asyncio.CancelledError:
            raise
        except BaseException as error:  # a SystemExit must not end the other loop
            return functools.partial(_raise, error)
        return lambda: result

    def runs() -> bool:
        return isinstance(loop, SharedLoop) or loop.is_running()

    if runs():
        coroutine = work()
        try:
            outcome = asyncio.wrap_future(asyncio.run_coroutine_threadsafe(coroutine, loop))
        except RuntimeError:  # it has just closed
            coroutine.close()
            return await begin()
        try:
            while runs() and not outcome.done():
                await asyncio.wait([outcome], timeout=POLL_SECONDS)
        finally:
            outcome.cancel()
        if not outcome.cancelled():
            return outcome.result()()
    return await begin()


def _raise(error: BaseException) -> Any:
    raise error


@atexit.register
def _close_runners() -> None:
    while _idle_runners:
        with contextlib.suppress(RuntimeError):  # Python starts no thread while it exits
            _idle_runners.pop().close()


def _forget_after_fork() -> None:
    """The child must neither use nor close its parent's loops, whose selector it shares."""
    global _starting
    _inherited.extend(_idle_runners)
    _idle_runners.clear()
    _starting = threading.Lock()


_inherited: list[asyncio.Runner] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_after_fork)
