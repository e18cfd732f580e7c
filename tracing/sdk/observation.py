"""Marking the tasks of an evaluation, a judge or a replay, and collecting their spans."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from opentelemetry import context
from opentelemetry.sdk.trace import ReadableSpan

from ...core.backend import use
from ...core.import_state import is_loading
from .. import names
from ..genai import without_none
from ..span import Attributes
from ..store import Store
from ..traces.trace import Trace
from .delivery import from_sdk

LOADING = "loading"  # the purpose of what a module does while it is imported as a target


@dataclass
class Observation:
    attributes: Attributes
    spans: list[ReadableSpan] = field(default_factory=list)

    def trace(self) -> Trace | None:
        """What the tasks have recorded so far."""
        return Trace(from_sdk(self.spans), use(Store).prices()) if self.spans else None

    def traces(self) -> list[Trace]:
        """The same, where there may have been several tasks."""
        by_id: dict[int, Observation] = {}
        for span in self.spans:
            by_id.setdefault(span.context.trace_id if span.context else 0, Observation({})).spans.append(span)
        return [trace for each in by_id.values() if (trace := each.trace())]


_observation: ContextVar[Observation | None] = ContextVar("observation", default=None)
_process_purposes: list[str] = []


@contextmanager
def observe(
    purpose: str, run: str | None = None, case: str | None = None, trial: int | None = None, source: str | None = None
) -> Iterator[Observation]:
    """Tasks begun in this block are traces of their own, marked with why they ran, and their spans are collected.

    `source` is the id of a trace whose text they copy. Pruning that one takes them too.
    """
    marks = {names.PURPOSE: purpose, names.RUN: run, names.CASE: case, names.TRIAL: trial, names.SOURCE: source}
    observation = Observation(without_none(marks))
    token, outside = _observation.set(observation), context.attach(context.Context())
    try:
        yield observation
    finally:
        context.detach(outside)
        _observation.reset(token)


def current_observation() -> Observation | None:
    return _observation.get()


def purpose_attributes() -> Attributes:
    """The attributes that say why a trace which begins here is not production. Empty if it is."""
    if observation := _observation.get():
        return observation.attributes
    purpose = LOADING if is_loading() else next(reversed(_process_purposes), None)
    return without_none({names.PURPOSE: purpose})


@contextmanager
def process_purpose(purpose: str) -> Iterator[None]:
    """For a command that serves no production: give this purpose to traces on threads that have no context."""
    _process_purposes.append(purpose)
    try:
        yield
    finally:
        _process_purposes.pop()
