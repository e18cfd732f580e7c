"""Checks that a framework's function is the one that a hook was written for."""

import inspect
from collections.abc import Callable
from typing import Any


def require_parameters(function: Callable[..., Any], *expected: str) -> None:
    """Raise `TypeError` unless the function has all these parameters."""
    if missing := set(expected) - inspect.signature(function).parameters.keys():
        raise TypeError(f"{function.__name__} lacks {', '.join(sorted(missing))}")
