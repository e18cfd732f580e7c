"""Calling the backend from an agent's event loop."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar, cast

from ..core.backend import LocalBackend, current_backend
from ..core.concurrency import call_nonblocking

P = ParamSpec("P")
T = TypeVar("T")


async def ask_backend(operation: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """A local write takes less time than a change of threads. A remote one must not block the loop."""
    if isinstance(current_backend(), LocalBackend):
        return operation(*args, **kwargs)
    return cast(T, await call_nonblocking(operation, *args, **kwargs))
