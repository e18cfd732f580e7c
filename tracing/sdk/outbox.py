"""A queue that sends telemetry in the background, and the hooks that flush it on exit, `os.fork` and SIGTERM.

A failure to send never reaches the caller. Whatever is dropped is counted and logged.
"""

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

MAX_WAITING = 50_000  # queued items; past this, `put` blocks, or drops the item if the receiver is failing
MAX_WAITING_BYTES = 128 << 20  # likewise, except that with `shrink` only the item's content is dropped
BATCH_SIZE = 2_000
BATCH_BYTES = 8 << 20
MAX_REFUSALS = 100  # per batch; after this many, refused items are dropped without further splitting
LINGER_SECONDS = 0.2  # how long to wait for a batch to fill
MAX_PAUSE_SECONDS = 1  # between retries
EXIT_TIMEOUT_SECONDS = 5  # how long an unreachable receiver may delay a flush or the exit
STOP_TIMEOUT_SECONDS = 8  # for a flush before a process may be killed; Docker allows ten
THREAD_NAME = "checkrein-outbox"

logger = logging.getLogger("checkrein")
_outboxes: weakref.WeakSet["Outbox[Any]"] = weakref.WeakSet()


class Outbox(Generic[T]):
    """A bounded queue that a background thread sends in batches.

    The thread runs only while there is work. It is not a daemon, so Python sends the remaining items before it exits.
    That includes a multiprocessing child that ends normally, which runs no atexit handler.

    Args:
        what: A plural name for the items, for log messages.
        send: Sends one batch. If it raises UnavailableError, the batch is retried. After another error the batch is
            split until only the bad items are left, and those are dropped.
        size: Returns an item's size in bytes.
        shrink: Returns an item without its content, to keep when the whole item is too large.
        batch_bytes: The largest size of a batch.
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
        self._description, self._send, self._size, self._shrink, self._batch_bytes = (
            what,
            send,
            size,
            shrink,
            batch_bytes,
        )
        self.dropped = self._dropped_at_last_flush = 0
        self.reset()
        _outboxes.add(self)

    def reset(self) -> None:
        """Empty the queue and forget its background thread. A child process must do this after `os.fork`."""
        self._waiting: deque[tuple[T, int]] = deque()  # each with its size
        self._changed = threading.Condition()
        self._worker: threading.Thread | None = None
        self._accepted = self._finished = self._bytes = 0
        self._failing = self._send_now = False
        self._failing_since = self._last_failure_began = 0.0

    def put(self, item: T, *, more_follows: bool = False) -> None:
        """Queue an item to be sent in the background.

        In a pool's worker process, which may be killed as soon as its job returns, this also waits for delivery. It
        does not wait while a task is running, or if `more_follows` is true.
        """
        self._enqueue(item)
        if not more_follows and _is_pool_worker() and active_task() is None:
            _drain_all()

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
        self._send_now = True
        self._work()  # Python is exiting, and will wait for no new thread

    def flush(self, deadline: float = math.inf, *, receiver_recovered: bool = False) -> bool:
        """Wait until all items queued so far are sent, or until `deadline` on the `time.monotonic` clock.

        Return False if an item is still unsent, or if one was dropped since the last flush.

        If the receiver has been failing for `EXIT_TIMEOUT_SECONDS`, the wait ends early. Pass `receiver_recovered` if
        you know that the receiver works again. The wait then ends early only if a new attempt to send fails.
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
                self._send_now = True
                self._changed.notify_all()
                self._changed.wait(0.1)
            before, self._dropped_at_last_flush = self._dropped_at_last_flush, self.dropped
            return self._finished >= goal and self.dropped == before

    def drain(self, deadline: float) -> None:
        """Wait until all items queued so far are sent, the receiver fails, or `deadline` passes."""
        with delay_forks(False), self._changed:
            goal = self._accepted
            while self._finished < goal and not self._failing and time.monotonic() < deadline:
                self._send_now = True
                self._changed.notify_all()
                self._changed.wait(0.1)

    def _is_down(self) -> bool:
        """Return whether sends have been failing for at least `EXIT_TIMEOUT_SECONDS`.

        The time counts from the first failure, not from the start of a flush. So a long outage delays one flush, and
        later ones give up quickly.
        """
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
            return self._send_now or len(self._waiting) >= BATCH_SIZE or self._bytes >= self._batch_bytes

        with self._changed:
            if self._waiting:
                self._changed.wait_for(is_due, LINGER_SECONDS)
            batch: list[tuple[T, int]] = []
            bytes_left = self._batch_bytes
            while self._waiting and len(batch) < BATCH_SIZE and (not batch or self._waiting[0][1] <= bytes_left):
                batch.append(self._waiting.popleft())
                bytes_left -= batch[-1][1]
            if not self._waiting:
                self._send_now = False
            if not batch:
                self._worker = None
            return batch

    def _deliver(self, batch: list[T]) -> None:
        """Send a batch. If it is refused, split it in halves to isolate the bad items."""
        parts, refusals = deque([(batch, self._shrink)]), 0  # a part's `shrink` is None once it has been applied
        while parts:
            part, shrink = parts.popleft()
            try:
                self._send_with_retries(part)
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

    def _send_with_retries(self, batch: list[T]) -> None:
        """Send a batch, and retry with backoff while the receiver is unavailable.

        The retries stop only when Python is exiting and sends have been failing for `EXIT_TIMEOUT_SECONDS`.
        """
        pause = 0.1
        while True:
            began = time.monotonic()
            try:
                with delay_forks():
                    self._send(batch)
            except UnavailableError as error:
                self._last_failure_began = began
                if not self._failing:
                    logger.warning("checkrein cannot deliver %s yet, and keeps trying: %s", self._description, error)
                    self._failing, self._failing_since = True, began
                if not threading.main_thread().is_alive() and self._is_down():
                    raise
                time.sleep(pause)
                pause = min(pause * 2, MAX_PAUSE_SECONDS)
            else:
                self._failing = False
                return

    def _abandon(self, unsent: int, cause: Exception) -> None:
        """Drop the unsent part of a batch, and everything that is still queued."""
        with self._changed:
            self._drop(unsent + len(self._waiting), cause)
            self._finished += len(self._waiting)
            self._bytes -= sum(size for _, size in self._waiting)
            self._waiting.clear()

    def _drop(self, count: int, cause: object, *, only_content: bool = False) -> None:
        self.dropped += count
        if count > 1 or self.dropped.bit_count() == 1:  # single drops come in bursts: log the 1st, 2nd, 4th...
            lost = f"the content of {count}" if only_content else count
            logger.error("checkrein dropped %s %s (%d so far): %s", lost, self._description, self.dropped, cause)


def flush_all(seconds: float = math.inf) -> bool:
    """Flush every outbox, waiting at most `seconds`. Return whether everything was delivered."""
    deadline = time.monotonic() + seconds
    senders = [thread for thread in threading.enumerate() if thread.name == RESPONSE_THREAD_NAME and thread.is_alive()]
    for sender in senders:  # first, because a send that fails puts its item in an outbox
        sender.join(deadline - time.monotonic() if deadline < math.inf else None)
    flushed = [outbox.flush(deadline) for outbox in list(_outboxes)]
    return all(flushed) and not any(sender.is_alive() for sender in senders)


def _is_pool_worker() -> bool:
    """Return whether this is a daemon process, such as a worker in a multiprocessing or Celery pool.

    A pool may kill its workers without warning.
    """
    processes = sys.modules.get("multiprocessing.process")
    return processes is not None and bool(processes.current_process().daemon)


def _drain_all() -> None:
    """Wait until each outbox has sent its items or its receiver fails, for at most `STOP_TIMEOUT_SECONDS`.

    Unlike `flush_all`, this does not reset the record of dropped items, so the next flush still reports them.
    """
    if threading.current_thread().name != THREAD_NAME:
        deadline = time.monotonic() + STOP_TIMEOUT_SECONDS
        for outbox in list(_outboxes):
            outbox.drain(deadline)


def _reset_all() -> None:
    for outbox in _outboxes:
        outbox.reset()  # the parent process sends the queued items


atexit.register(flush_all)
if hasattr(os, "register_at_fork"):
    # A parent that daemonizes exits through `os._exit`, which runs no exit handler.
    os.register_at_fork(before=_drain_all, after_in_child=_reset_all)


class _SigtermHandler:
    """A SIGTERM handler that flushes every outbox, and then passes the signal to the previous or default handler.

    It is needed because Python runs no atexit handler on SIGTERM.
    """

    received = False

    def __init__(self) -> None:
        self._previous = signal.getsignal(signal.SIGTERM)

    def __call__(self, number: int, frame: FrameType | None) -> None:
        _SigtermHandler.received = True
        flush_all(STOP_TIMEOUT_SECONDS)
        if callable(self._previous):
            self._previous(number, frame)
        else:
            signal.signal(number, signal.SIG_DFL)
            os.kill(os.getpid(), number)


def flush_on_sigterm() -> None:
    """Install the SIGTERM handler, unless the signal is ignored or this is not the main thread."""
    before = signal.getsignal(signal.SIGTERM)
    can_follow = before is signal.SIG_DFL or (callable(before) and not isinstance(before, _SigtermHandler))
    if can_follow and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, _SigtermHandler())


def flush_if_stopping() -> None:
    """Flush if SIGTERM has been received.

    A web server finishes its open requests after SIGTERM, and may then exit by that signal without calling any handler.
    """
    if _SigtermHandler.received:
        flush_all(STOP_TIMEOUT_SECONDS)
