"""What the spans of a running task share, carried in OpenTelemetry's context."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from opentelemetry import context
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import Span

from ..core.backend import Backend
from . import names
from .span import Attributes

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
