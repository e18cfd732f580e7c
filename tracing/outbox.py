"""A queue that sends telemetry in the background. It never fails its caller, and counts what it drops."""

import atexit
import logging
import math
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from opentelemetry import context

from ..core.errors import UnavailableError
from ..core.threads import COURIER

T = TypeVar("T")

MAX_WAITING = 50_000  # past this a caller waits for a working receiver, and the item is dropped for a broken one
BATCH_SIZE = 2_000
LINGER_SECONDS = 0.2
MAX_PAUSE_SECONDS = 1  # between tries
EXIT_PATIENCE_SECONDS = 5  # how long a receiver that is down may hold up a flush or the exit

logger = logging.getLogger("checkrein")
_outboxes: weakref.WeakSet["Outbox[Any]"] = weakref.WeakSet()


class Outbox(Generic[T]):
    """`send` raises UnavailableError for a batch that is worth another try.

    The thread lives only while there is work, and is no daemon, so Python sends the rest before it exits.
    That includes a multiprocessing child, which runs no atexit handler.
    """

    def __init__(self, what: str, send: Callable[[list[T]], None]) -> None:
        self._what, self._send = what, send
        self.dropped = self._dropped_at_last_flush = 0
        self.reset()
        _outboxes.add(self)

    def reset(self) -> None:
        self._waiting: deque[T] = deque()
        self._changed = threading.Condition()
        self._worker: threading.Thread | None = None
        self._accepted = self._finished = 0
        self._failing = self._hurry = False
        self._failing_since = self._last_failure_began = 0.0

    def put(self, item: T) -> None:
        with self._changed:
            while len(self._waiting) >= MAX_WAITING:
                if self._failing or threading.current_thread() is self._worker:
                    self._drop(1, "too many are waiting")
                    return
                self._changed.wait(1)
            self._waiting.append(item)
            self._accepted += 1
            if self._worker is not None:
                return
            worker = self._worker = threading.Thread(target=self._work, name="checkrein-outbox", daemon=False)
        try:
            if threading.main_thread().is_alive():
                worker.start()
                return
        except RuntimeError:
            pass
        self._hurry = True
        self._work()  # Python is exiting, and will wait for no new thread

    def flush(self, deadline: float = math.inf, *, is_back: bool = False) -> bool:
        """Wait for all that was put so far. False if any was dropped since the last flush, or is stuck.

        Where the caller has seen that the receiver `is_back`, only a new try that fails ends the wait early.
        """
        with self._changed:
            goal, began = self._accepted, time.monotonic()
            while self._finished < goal:
                now = time.monotonic()
                has_retried = self._last_failure_began > began if is_back else now > began + 1.5 * MAX_PAUSE_SECONDS
                if now > deadline or (has_retried and self._is_down()):
                    break
                self._hurry = True
                self._changed.notify_all()
                self._changed.wait(0.1)
            before, self._dropped_at_last_flush = self._dropped_at_last_flush, self.dropped
            return self._finished >= goal and self.dropped == before

    def _is_down(self) -> bool:
        """Counted from the start of the outage, so that it holds up one flush and not each of them."""
        return self._failing and time.monotonic() - self._failing_since >= EXIT_PATIENCE_SECONDS

    def _work(self) -> None:
        token = context.attach(context.set_value(context._SUPPRESS_INSTRUMENTATION_KEY, True))
        while batch := self._next_batch():
            self._deliver(batch)
            with self._changed:
                self._finished += len(batch)
                self._changed.notify_all()
        context.detach(token)

    def _next_batch(self) -> list[T]:
        with self._changed:
            if self._waiting:
                self._changed.wait_for(lambda: self._hurry or len(self._waiting) >= BATCH_SIZE, LINGER_SECONDS)
            batch = [self._waiting.popleft() for _ in range(min(BATCH_SIZE, len(self._waiting)))]
            if not self._waiting:
                self._hurry = False
            if not batch:
                self._worker = None
            return batch

    def _deliver(self, batch: list[T]) -> None:
        pause = 0.1
        while True:
            began = time.monotonic()
            try:
                self._send(batch)
            except UnavailableError as error:
                self._last_failure_began = began
                if not self._failing:
                    logger.warning("checkrein cannot deliver %s yet, and keeps trying: %s", self._what, error)
                    self._failing, self._failing_since = True, began
                if not threading.main_thread().is_alive() and self._is_down():
                    return self._abandon(batch, error)
                time.sleep(pause)
                pause = min(pause * 2, MAX_PAUSE_SECONDS)
            except Exception as error:
                return self._drop(len(batch), error)
            else:
                self._failing = False
                return None

    def _abandon(self, batch: list[T], cause: Exception) -> None:
        with self._changed:
            self._drop(len(batch) + len(self._waiting), cause)
            self._finished += len(self._waiting)
            self._waiting.clear()

    def _drop(self, count: int, cause: object) -> None:
        self.dropped += count
        if count > 1 or self.dropped.bit_count() == 1:  # single drops come in floods: log the 1st, 2nd, 4th...
            logger.error("checkrein dropped %d %s (%d so far): %s", count, self._what, self.dropped, cause)


def flush_all(seconds: float = math.inf) -> bool:
    deadline = time.monotonic() + seconds
    couriers = [thread for thread in threading.enumerate() if thread.name == COURIER and thread.is_alive()]
    for courier in couriers:  # first, since one that gets no answer hands its item to an outbox
        courier.join(deadline - time.monotonic() if deadline < math.inf else None)
    flushed = [outbox.flush(deadline) for outbox in list(_outboxes)]
    return all(flushed) and not any(courier.is_alive() for courier in couriers)


def _reset_all() -> None:
    for outbox in _outboxes:
        outbox.reset()  # the parent sends what was waiting


atexit.register(flush_all)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_all)
