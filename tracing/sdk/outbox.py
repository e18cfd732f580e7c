"""A queue that sends telemetry in the background. It never fails its caller, and counts what it drops."""

import atexit
import concurrent.futures.thread  # noqa: F401 (a first send may need it, and it cannot be imported while Python exits)
import logging
import math
import os
import signal
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from types import FrameType
from typing import Any, Generic, TypeVar

from opentelemetry import context

from ...core.concurrency import RESPONSE_THREAD_NAME
from ...core.errors import AccessError, TooLargeError, UnavailableError
from ...core.forks import delay_forks
from .task_context import active_task

T = TypeVar("T")

MAX_WAITING = 50_000  # past this a caller waits for a working receiver, and the item is dropped for a broken one
MAX_WAITING_BYTES = 128 << 20  # the same, but an item with `shrink` is kept without its content
BATCH_SIZE = 2_000
BATCH_BYTES = 8 << 20
MAX_REFUSALS = 100  # of one batch's parts; after that, a refused part is dropped without being split
LINGER_SECONDS = 0.2
MAX_PAUSE_SECONDS = 1  # between tries
EXIT_TIMEOUT_SECONDS = 5  # how long a receiver that is down may hold up a flush or the exit
STOP_TIMEOUT_SECONDS = 8  # for a flush before a process may be killed; Docker allows ten
THREAD_NAME = "checkrein-outbox"

logger = logging.getLogger("checkrein")
_outboxes: weakref.WeakSet["Outbox[Any]"] = weakref.WeakSet()


class Outbox(Generic[T]):
    """`send` raises UnavailableError for a batch that is worth another try.

    A batch that fails in another way is split until only its bad items are left, and those are dropped. `size` gives
    an item's bytes. `shrink` gives an item without its content, to keep when the whole item is too large.

    The thread lives only while there is work, and is no daemon, so Python sends the rest before it exits.
    That includes a multiprocessing child that ends by itself, which runs no atexit handler.
    """

    def __init__(
        self,
        what: str,
        send: Callable[[list[T]], None],
        *,
        size: Callable[[T], int] = sys.getsizeof,
        shrink: Callable[[T], T] | None = None,
        batch_bytes: int = BATCH_BYTES,
    ) -> None:
        self._what, self._send, self._size, self._shrink, self._batch_bytes = what, send, size, shrink, batch_bytes
        self.dropped = self._dropped_at_last_flush = 0
        self.reset()
        _outboxes.add(self)

    def reset(self) -> None:
        self._waiting: deque[tuple[T, int]] = deque()  # each with its size
        self._changed = threading.Condition()
        self._worker: threading.Thread | None = None
        self._accepted = self._finished = self._bytes = 0
        self._failing = self._hurry = False
        self._failing_since = self._last_failure_began = 0.0

    def put(self, item: T, *, more_follows: bool = False) -> None:
        """Queue an item. A pool's worker may be killed once its job returns, so there the last item is waited for."""
        self._enqueue(item)
        if not more_follows and _is_pool_worker() and active_task() is None:
            _flush_working_outboxes()

    def _enqueue(self, item: T) -> None:
        size = self._size(item)
        with self._changed:
            while len(self._waiting) >= MAX_WAITING or self._bytes >= MAX_WAITING_BYTES:
                if not self._failing and threading.current_thread() is not self._worker:
                    self._changed.wait(1)
                elif self._shrink and len(self._waiting) < MAX_WAITING:
                    self._drop(1, "too much is waiting", only_content=True)
                    size = self._size(item := self._shrink(item))
                    break
                else:
                    self._drop(1, "too many are waiting")
                    return
            self._waiting.append((item, size))
            self._bytes += size
            self._accepted += 1
            if self._worker is not None:
                return
            worker = self._worker = threading.Thread(target=self._work, name=THREAD_NAME, daemon=False)
        try:
            if threading.main_thread().is_alive():
                worker.start()
                return
        except RuntimeError:
            pass
        self._hurry = True
        self._work()  # Python is exiting, and will wait for no new thread

    def flush(self, deadline: float = math.inf, *, receiver_recovered: bool = False) -> bool:
        """Wait for all that was put so far. False if any was dropped since the last flush, or is stuck.

        Where the caller has seen that the receiver `receiver_recovered`, only a new try that fails ends the wait early.
        """
        with delay_forks(False), self._changed:
            goal, began = self._accepted, time.monotonic()
            while self._finished < goal:
                now = time.monotonic()
                has_retried = (
                    self._last_failure_began > began if receiver_recovered else now > began + 1.5 * MAX_PAUSE_SECONDS
                )
                if now > deadline or (has_retried and self._is_down()):
                    break
                self._hurry = True
                self._changed.notify_all()
                self._changed.wait(0.1)
            before, self._dropped_at_last_flush = self._dropped_at_last_flush, self.dropped
            return self._finished >= goal and self.dropped == before

    def drain(self, deadline: float) -> None:
        """Wait for all that was put so far, unless the receiver fails."""
        with delay_forks(False), self._changed:
            goal = self._accepted
            while self._finished < goal and not self._failing and time.monotonic() < deadline:
                self._hurry = True
                self._changed.notify_all()
                self._changed.wait(0.1)

    def _is_down(self) -> bool:
        """Counted from the start of the outage, so that it holds up one flush and not each of them."""
        return self._failing and time.monotonic() - self._failing_since >= EXIT_TIMEOUT_SECONDS

    def _work(self) -> None:
        token = context.attach(context.set_value(context._SUPPRESS_INSTRUMENTATION_KEY, True))
        while batch := self._next_batch():
            self._deliver([item for item, _ in batch])
            with self._changed:
                self._finished += len(batch)
                self._bytes -= sum(size for _, size in batch)
                self._changed.notify_all()
        context.detach(token)

    def _next_batch(self) -> list[tuple[T, int]]:
        def is_due() -> bool:
            return self._hurry or len(self._waiting) >= BATCH_SIZE or self._bytes >= self._batch_bytes

        with self._changed:
            if self._waiting:
                self._changed.wait_for(is_due, LINGER_SECONDS)
            batch: list[tuple[T, int]] = []
            room = self._batch_bytes
            while self._waiting and len(batch) < BATCH_SIZE and (not batch or self._waiting[0][1] <= room):
                batch.append(self._waiting.popleft())
                room -= batch[-1][1]
            if not self._waiting:
                self._hurry = False
            if not batch:
                self._worker = None
            return batch

    def _deliver(self, batch: list[T]) -> None:
        parts, refusals = deque([(batch, self._shrink)]), 0  # each with the way to shrink its items, if one is left
        while parts:
            part, shrink = parts.popleft()
            try:
                self._send_until_answered(part)
            except UnavailableError as error:
                return self._abandon(len(part) + sum(len(rest) for rest, _ in parts), error)
            except Exception as error:
                is_too_large = isinstance(error, TooLargeError)
                refusals += not is_too_large
                if len(part) > 1 and refusals < MAX_REFUSALS and not isinstance(error, AccessError):
                    parts.extendleft([(part[len(part) // 2 :], shrink), (part[: len(part) // 2], shrink)])
                elif len(part) == 1 and is_too_large and shrink:
                    self._drop(1, error, only_content=True)
                    parts.appendleft(([shrink(part[0])], None))
                else:
                    self._drop(len(part), error)
        return None

    def _send_until_answered(self, batch: list[T]) -> None:
        """Raises UnavailableError only when Python is exiting, and the receiver has been down for too long."""
        pause = 0.1
        while True:
            began = time.monotonic()
            try:
                with delay_forks():
                    self._send(batch)
            except UnavailableError as error:
                self._last_failure_began = began
                if not self._failing:
                    logger.warning("checkrein cannot deliver %s yet, and keeps trying: %s", self._what, error)
                    self._failing, self._failing_since = True, began
                if not threading.main_thread().is_alive() and self._is_down():
                    raise
                time.sleep(pause)
                pause = min(pause * 2, MAX_PAUSE_SECONDS)
            else:
                self._failing = False
                return

    def _abandon(self, unsent: int, cause: Exception) -> None:
        with self._changed:
            self._drop(unsent + len(self._waiting), cause)
            self._finished += len(self._waiting)
            self._bytes -= sum(size for _, size in self._waiting)
            self._waiting.clear()

    def _drop(self, count: int, cause: object, *, only_content: bool = False) -> None:
        self.dropped += count
        if count > 1 or self.dropped.bit_count() == 1:  # single drops come in floods: log the 1st, 2nd, 4th...
            lost = f"the content of {count}" if only_content else count
            logger.error("checkrein dropped %s %s (%d so far): %s", lost, self._what, self.dropped, cause)


def flush_all(seconds: float = math.inf) -> bool:
    deadline = time.monotonic() + seconds
    couriers = [thread for thread in threading.enumerate() if thread.name == RESPONSE_THREAD_NAME and thread.is_alive()]
    for courier in couriers:  # first, since one that gets no answer hands its item to an outbox
        courier.join(deadline - time.monotonic() if deadline < math.inf else None)
    flushed = [outbox.flush(deadline) for outbox in list(_outboxes)]
    return all(flushed) and not any(courier.is_alive() for courier in couriers)


def _is_pool_worker() -> bool:
    """The workers of multiprocessing's and Celery's pools are daemon processes, which are ended without notice."""
    processes = sys.modules.get("multiprocessing.process")
    return processes is not None and bool(processes.current_process().daemon)


def _flush_working_outboxes() -> None:
    """Wait for what can be sent now. Unlike `flush_all`, it leaves earlier losses for the next flush to report."""
    if threading.current_thread().name != THREAD_NAME:
        deadline = time.monotonic() + STOP_TIMEOUT_SECONDS
        for outbox in list(_outboxes):
            outbox.drain(deadline)


def _reset_all() -> None:
    for outbox in _outboxes:
        outbox.reset()  # the parent sends what was waiting


atexit.register(flush_all)
if hasattr(os, "register_at_fork"):
    # A parent that turns into a daemon leaves by `os._exit`, which runs no exit handler.
    os.register_at_fork(before=_flush_working_outboxes, after_in_child=_reset_all)


# JOINED: Sending what is buffered when the process is told to stop. Python runs no exit handler on SIGTERM.


class _SigtermHandler:
    received = False

    def __init__(self) -> None:
        self._before = signal.getsignal(signal.SIGTERM)

    def __call__(self, number: int, frame: FrameType | None) -> None:
        _SigtermHandler.received = True
        flush_all(STOP_TIMEOUT_SECONDS)
        if callable(self._before):
            self._before(number, frame)
        else:
            signal.signal(number, signal.SIG_DFL)
            os.kill(os.getpid(), number)


def flush_on_sigterm() -> None:
    """Flush, and then do what the signal did before. Only the main thread can set this up."""
    before = signal.getsignal(signal.SIGTERM)
    can_follow = before is signal.SIG_DFL or (callable(before) and not isinstance(before, _SigtermHandler))
    if can_follow and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, _SigtermHandler())


def flush_if_stopping() -> None:
    """A web server finishes its requests after SIGTERM, and may then die by that signal with no further notice."""
    if _SigtermHandler.received:
        flush_all(STOP_TIMEOUT_SECONDS)
