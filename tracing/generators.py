"""Keeping a task current in the generator that opened it with `with`.

Starlette takes each chunk of a sync generator in a fresh copy of the request's context, which forgets the task after
the first `yield`. So OpenTelemetry is told to look for such a generator among the callers, while any is open.
"""

import inspect
import sys
import threading
from types import FrameType
from typing import Any

from opentelemetry import context
from opentelemetry.context.context import _RuntimeContext

_held: dict[FrameType, list[tuple[context.Context, context.Context]]] = {}  # outside and inside each open block
_installing = threading.Lock()


class _Resuming(_RuntimeContext):
    def __init__(self, plain: _RuntimeContext) -> None:
        self._plain = plain

    def attach(self, context: context.Context) -> Any:
        return self._plain.attach(context)

    def detach(self, token: Any) -> None:
        self._plain.detach(token)

    def get_current(self) -> context.Context:
        current = self._plain.get_current()
        if not _held:
            return current
        blocks: list[tuple[context.Context, context.Context]] = []
        frame: FrameType | None = sys._getframe()
        while frame:
            blocks[:0] = _held.get(frame, ())
            frame = frame.f_back
        for outside, inside in blocks:
            if current is outside:
                current = inside
        return current


def enter_generator_block(frame: FrameType, outside: context.Context, inside: context.Context) -> FrameType | None:
    """If `frame` is a generator's, note that it has entered a block, and return it for `exit_generator_block`."""
    if not frame.f_code.co_flags & inspect.CO_GENERATOR:
        return None
    with _installing:
        if not isinstance(context._RUNTIME_CONTEXT, _Resuming):
            context._RUNTIME_CONTEXT = _Resuming(context._RUNTIME_CONTEXT)
    _held.setdefault(frame, []).append((outside, inside))
    return frame


def exit_generator_block(frame: FrameType | None) -> None:
    if frame:
        _held[frame].pop()
        if not _held[frame]:
            del _held[frame]
