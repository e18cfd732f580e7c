"""Starting and stopping a trial process, and receiving its messages."""

import itertools
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ....core.backend import current_backend
from ....core.errors import CheckreinError, describe_exception
from ....tracing.sdk.delivery import span_outbox, to_sdk
from ....tracing.span import Span
from ...revisions import Checkout
from . import messages as m
from .start import GREETING

EXIT_SECONDS = 4


@dataclass(frozen=True)
class Died:
    """The message that every unfinished request and trial receives when the trial process ends."""

    reason: str


class TrialProcess:
    """A child process that runs the trials of one revision.

    It runs in its own operating-system session, so Ctrl-C does not reach it, and its running trials can finish.

    Attributes:
        death: Why the process ended, or None while it runs.
    """

    def __init__(self, python: str, checkout: Checkout, variables: Mapping[str, str], flags: list[str]) -> None:
        command = [python, "-P", *flags, Path(__file__).with_name("start.py"), checkout.tree, checkout.root]
        try:
            self._process = subprocess.Popen(
                list(map(str, command)),
                cwd=checkout.folder,
                env=variables,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                start_new_session=True,
            )
        except OSError as error:
            raise CheckreinError(f"{python} cannot be started: {error.strerror}. Give a Python's path.") from error
        assert self._process.stdin and self._process.stdout
        self._input, self._output = self._process.stdin, self._process.stdout
        self._pipe = m.MessagePipe(self._output, self._input)
        self.death: str | None = None
        self.has_greeted = False
        self._killed_for: str | None = None
        self._outbox, self._numbers, self._lock = span_outbox(current_backend()), itertools.count(1), threading.Lock()
        self._receivers: dict[int, Callable[[Any], None]] = {}
        self._threads = [threading.Thread(target=work, daemon=True) for work in (self._end_children, self._read)]
        for thread in self._threads:
            thread.start()

    def open(self, receive: Callable[[Any], None]) -> int:
        """Start an exchange, which is the messages of one request or one trial, and return its number for `send`.

        A background thread calls `receive` with each message and span that arrives for the exchange.
        """
        with self._lock:
            self._receivers[exchange := next(self._numbers)] = receive
            if self.death:
                receive(Died(self.death))
        return exchange

    def forget(self, exchange: int) -> None:
        with self._lock:
            self._receivers.pop(exchange, None)

    def send(self, exchange: int, message: object) -> None:
        try:
            with suppress(OSError, ValueError):  # the process has ended, which the exchange will be told
                self._pipe.send(exchange, message)
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise CheckreinError(
                f"A value cannot be passed between processes ({describe_exception(error)}). Use plain values."
            ) from error

    def request(self, message: object) -> Future[Any]:
        """Send a request, and return the future of its reply, which may be a `Raised` or a `Died`."""
        reply: Future[Any] = Future()

        def receive(received: Any) -> None:
            if not reply.done():
                reply.set_result(received)

        self.send(self.open(receive), message)
        return reply

    def kill(self, reason: str) -> None:
        """End the process, and every process that it has started."""
        self._killed_for = self._killed_for or reason
        if self._process.poll() is None:
            self._kill_group()

    def ask_to_exit(self) -> None:
        with suppress(OSError):
            self._input.close()

    def close(self) -> None:
        """Wait a moment for the process to exit, and otherwise kill it."""
        try:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(EXIT_SECONDS if self._input.closed else 0)
        finally:
            self.kill("The evaluation ended.")
        self.ask_to_exit()
        for thread in self._threads:
            thread.join(EXIT_SECONDS)

    def _read(self) -> None:
        with self._output:
            self.has_greeted = GREETING.lstrip() in iter(self._output.readline, b"")
            for exchange, message in self._pipe.received():
                if isinstance(message, Span):
                    self._outbox.put(message := to_sdk(message), more_follows=True)
                with self._lock:
                    if receive := self._receivers.get(exchange):
                        receive(message)
        status = self._process.wait()
        how = f"exited with the status {status}" if status >= 0 else f"was killed by the signal {-status}"
        with self._lock:
            self.death = self._killed_for or f"The target's process {how}."
            for receive in self._receivers.values():
                receive(Died(self.death))

    def _end_children(self) -> None:
        """Wait until the trial process exits, and then kill the processes that it started.

        A surviving child could keep the pipe open, and the reader would then never notice the exit.
        """
        self._process.wait()
        self._kill_group()

    def _kill_group(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            if sys.platform == "win32":
                self._process.kill()
            else:
                os.killpg(self._process.pid, signal.SIGKILL)
