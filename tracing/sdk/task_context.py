"""What the spans of a running task share, carried in OpenTelemetry's context."""

from __future__ import annotations

import inspect
import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from opentelemetry import context
from opentelemetry.context.context import _RuntimeContext
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import Span

from ...core.backend import Backend
from .. import names
from ..span import Attributes

_KEY = context.create_key("checkrein-recording")


@dataclass
class ActiveTask:
    span: Span  # the task's own
    backend: Backend
    inherited: Attributes  # put on each span that begins within the task
    collected: list[ReadableSpan] | None = field(default=None, repr=False)  # where someone is observing
    counters: dict[tuple[int, ...], Iterator[int]] = field(default_factory=dict)  # numbers the steps under each path
    shared: dict[object, Any] = field(default_factory=dict)  # what the tasks of one trace keep until it ends

    @property
    def purpose(self) -> str:
        return str(self.inherited[names.PURPOSE])

    def in_context(self, parent: context.Context) -> context.Context:
        return context.set_value(_KEY, self, parent)


def active_task(within: context.Context | None = None) -> ActiveTask | None:
    recording = context.get_value(_KEY, within)
    return recording if isinstance(recording, ActiveTask) else None


# JOINED: Keeping a task current in the generator that opened it with `with`.
# JOINED:
# JOINED: Starlette takes each chunk of a sync generator in a fresh copy of the request's context, which forgets the t
# JOINED: ask after
# JOINED: the first `yield`. So OpenTelemetry is told to look for such a generator among the callers, while any is ope
# JOINED: n.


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
