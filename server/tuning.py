"""The process's own settings, which make the server quick under load and small at rest."""

import ctypes
import gc
import os
import platform
import sys

from ..core.backend import use
from ..tracing.store import Store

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
