"""Sending what is buffered when the process is told to stop. Python runs no exit handler on SIGTERM."""

import os
import signal
import threading
from types import FrameType

from .outbox import STOP_TIMEOUT_SECONDS, flush_all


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
