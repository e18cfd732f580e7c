"""Process-wide set-up for the server: lazy imports, JSON logs, and memory tuning. Workers use the same logs."""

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

from ..core.access import DEFAULT_PROJECT
from ..core.backend import use
from ..core.jsontext import to_json
from ..core.workspace import entered_project
from ..tracing.store import Store

_STANDARD_LOG_FIELDS = {*vars(logging.makeLogRecord({})), "message", "color_message"}
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_import_lock = threading.RLock()


@functools.cache
def lazy_import(path: str) -> Any:
    """Import and return `module` or `module:name`.

    Imports run one at a time, because two threads that import one package through different modules can deadlock.
    """
    with _import_lock:
        return resolve_name(path)


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage().strip(),
        } | {name: value for name, value in vars(record).items() if name not in _STANDARD_LOG_FIELDS}
        if (span := get_current_span().get_span_context()).is_valid:  # as when an agent's tool logs
            line.setdefault("trace_id", f"{span.trace_id:032x}")
        if (project := entered_project()) != DEFAULT_PROJECT:
            line["project"] = project
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return to_json(line)


def log_as_json() -> None:
    """Send this process's logs and warnings to stderr, as one JSON object on each line."""
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("checkrein").setLevel(logging.INFO)
    logging.captureWarnings(True)


def tune_process() -> None:
    """Tune the interpreter and the allocator for speed under load and little memory when idle.

    Call this before any thread starts, and before pyarrow is imported.
    """
    gc.set_threshold(50_000)  # by default, the collector scans each short-lived batch of spans many times
    sys.setswitchinterval(0.002)  # the event loop waits this long for the GIL, for each chunk of a body
    if _GLIBC:
        # All threads and Arrow share one heap. It keeps freed memory for the next request, until `free_memory`.
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
        for option, value in ((_M_ARENA_MAX, 1), (_M_MMAP_THRESHOLD, 32 << 20), (_M_TRIM_THRESHOLD, 128 << 20)):
            _GLIBC.mallopt(option, value)


def free_memory() -> None:
    """Return unused memory to the operating system. The server calls this periodically."""
    use(Store).free_memory()
    if _GLIBC:
        _GLIBC.malloc_trim(0)
