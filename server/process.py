"""Code that the server imports at its first use."""

import ctypes
import functools
import gc
import logging
import os
import platform
import sys
import threading
from datetime import UTC, datetime
from pkgutil import resolve_name
from typing import Any

from opentelemetry.trace import get_current_span

from ..core.backend import use
from ..core.jsontext import to_json
from ..tracing.store import Store

_one_at_a_time = threading.RLock()


@functools.cache
def lazy_import(path: str) -> Any:
    """`module:name`. Two threads that begin to import one package by different modules can deadlock."""
    with _one_at_a_time:
        return resolve_name(path)


# JOINED: The log of a server or a worker: one JSON object a line, on stderr.


_STANDARD = {*vars(logging.makeLogRecord({})), "message", "color_message"}


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage().strip(),
        } | {name: value for name, value in vars(record).items() if name not in _STANDARD}
        if (span := get_current_span().get_span_context()).is_valid:  # as in a line that a tool writes
            line.setdefault("trace_id", f"{span.trace_id:032x}")
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return to_json(line)


def log_as_json() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("checkrein").setLevel(logging.INFO)
    logging.captureWarnings(True)


# JOINED: The process's own settings, which make the server quick under load and small at rest.


_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def tune() -> None:
    """Before any thread starts, and before Arrow is imported."""
    gc.set_threshold(50_000)  # by default, a batch of spans is searched for cycles many times in its short life
    sys.setswitchinterval(0.002)  # the event loop waits this long, behind a busy thread, for each piece of a body
    if _GLIBC:
        # One heap for all, which keeps what a request frees for the next one, until `free_memory` returns it.
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
        for option, value in ((_M_ARENA_MAX, 1), (_M_MMAP_THRESHOLD, 32 << 20), (_M_TRIM_THRESHOLD, 128 << 20)):
            _GLIBC.mallopt(option, value)


def free_memory() -> None:
    """For a server's timer."""
    use(Store).free_memory()
    if _GLIBC:
        _GLIBC.malloc_trim(0)
