"""Tracks the running task in OpenTelemetry's context.

A generator that contains `with tracing.task(...)` needs extra care. Starlette reads each chunk of a sync generator in a
fresh copy of the request's context, so the task would be lost after the first `yield`. To prevent that, while such a
`with` block is open, each lookup of the current context also searches the call stack for the generator. If the
generator is there, its task's context is used.
"""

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
_open_blocks: dict[FrameType, list[tuple[context.Context, context.Context]]] = {}  # (outside, inside) contexts
_install_lock = threading.Lock()


@dataclass
class ActiveTask:
    """The state that all spans of a running task share."""

    span: Span  # the task's own span
    backend: Backend
    inherited: Attributes  # set on each span that starts within the task
    collected: list[ReadableSpan] | None = field(default=None, repr=False)  # finished spans, inside `observe`
    counters: dict[tuple[int, ...], Iterator[int]] = field(default_factory=dict)  # numbers the steps under each path
    shared: dict[object, Any] = field(default_factory=dict)  # state shared by all tasks of one trace

    @property
    def purpose(self) -> str:
        """Why the task runs, such as "production" or "eval"."""
        return str(self.inherited[names.PURPOSE])

    def in_context(self, parent: context.Context) -> context.Context:
        """Return a copy of `parent` in which this task is the active one."""
        return context.set_value(_KEY, self, parent)


def active_task(within: context.Context | None = None) -> ActiveTask | None:
    """Return the task that is running in the current context, or in `within`. Return None outside a task."""
    task = context.get_value(_KEY, within)
    return task if isinstance(task, ActiveTask) else None


class _GeneratorAwareContext(_RuntimeContext):
    """A wrapper around OpenTelemetry's context storage that keeps a generator's task current after a `yield`."""

    def __init__(self, wrapped: _RuntimeContext) -> None:
        self._wrapped = wrapped

    def attach(self, context: context.Context) -> Any:
        return self._wrapped.attach(context)

    def detach(self, token: Any) -> None:
        self._wrapped.detach(token)

    def get_current(self) -> context.Context:
        current = self._wrapped.get_current()
        if not _open_blocks:
            return current
        blocks: list[tuple[context.Context, context.Context]] = []
        frame: FrameType | None = sys._getframe()
        while frame:
            blocks[:0] = _open_blocks.get(frame, ())
            frame = frame.f_back
        for outside, inside in blocks:
            if current is outside:
                current = inside
        return current


def enter_generator_block(frame: FrameType, outside: context.Context, inside: context.Context) -> FrameType | None:
    """Record that the generator running in `frame` has entered a task's `with` block.

    `outside` and `inside` are the OpenTelemetry contexts before and within the block. Return the frame to pass to
    `exit_generator_block`. If `frame` is not a generator's, do nothing and return None.
    """
    if not frame.f_code.co_flags & inspect.CO_GENERATOR:
        return None
    with _install_lock:
        if not isinstance(context._RUNTIME_CONTEXT, _GeneratorAwareContext):
            context._RUNTIME_CONTEXT = _GeneratorAwareContext(context._RUNTIME_CONTEXT)
    _open_blocks.setdefault(frame, []).append((outside, inside))
    return frame


def exit_generator_block(frame: FrameType | None) -> None:
    """Record that a generator has left its innermost task block."""
    if frame:
        _open_blocks[frame].pop()
        if not _open_blocks[frame]:
            del _open_blocks[frame]
