"""Sets the purpose of traces, such as an evaluation or a replay, and collects their spans."""

import functools
import os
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

LOADING = "loading"  # the purpose of traces that start while a target's module is being imported
COMMAND_PURPOSE_VARIABLE = "CHECKREIN_COMMAND_PURPOSE"  # set for the process of a `cmd:` target


@dataclass
class Observation:
    """The attributes that `observe` sets on its tasks, and the spans that those tasks have finished."""

    attributes: Attributes
    spans: list[ReadableSpan] = field(default_factory=list)

    def trace(self) -> Trace | None:
        """Return the spans collected so far as one trace, or None if there are none."""
        return Trace(from_sdk(self.spans), use(Store).prices()) if self.spans else None

    def traces(self) -> list[Trace]:
        """Return the spans collected so far as one trace for each trace id."""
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
    """Mark each task that starts in this block with `purpose` and the given ids, and collect the tasks' spans.

    Each such task starts a new trace, even if the block is inside another task.

    Args:
        purpose: Why the tasks run, such as "eval", "judge" or "replay".
        run: The id of the evaluation run.
        case: The id of the case.
        trial: The number of the trial.
        source: The id of a trace whose text these tasks copy, or several ids with spaces between them. Pruning such a
            trace also deletes these tasks' traces.
    """
    attributes = {names.PURPOSE: purpose, names.RUN: run, names.CASE: case, names.TRIAL: trial, names.SOURCE: source}
    observation = Observation(without_none(attributes))
    token, outside = _observation.set(observation), context.attach(context.Context())
    try:
        yield observation
    finally:
        context.detach(outside)
        _observation.reset(token)


def current_observation() -> Observation | None:
    return _observation.get()


def purpose_attributes() -> Attributes:
    """Return the span attributes that record the purpose, such as "eval", of a trace that starts now.

    The result is empty for production traffic.
    """
    if observation := _observation.get():
        return observation.attributes
    purpose = LOADING if is_loading() else next(reversed(_process_purposes), command_purpose())
    return without_none({names.PURPOSE: purpose})


@functools.cache
def command_purpose() -> str | None:
    """Return the purpose for which checkrein started this process as a `cmd:` target, or None if it did not."""
    return os.environ.get(COMMAND_PURPOSE_VARIABLE) or None


@contextmanager
def process_purpose(purpose: str) -> Iterator[None]:
    """Make `purpose` the default purpose of every trace that starts in this process during the block.

    This is for a command that serves no production traffic. Unlike `observe`, it also applies to threads that do not
    inherit the caller's context.
    """
    _process_purposes.append(purpose)
    try:
        yield
    finally:
        _process_purposes.pop()
