"""Code that the server imports at its first use."""

import functools
import threading
from pkgutil import resolve_name
from typing import Any

_one_at_a_time = threading.RLock()


@functools.cache
def lazy_import(path: str) -> Any:
    """`module:name`. Two threads that begin to import one package by different modules can deadlock."""
    with _one_at_a_time:
        return resolve_name(path)
