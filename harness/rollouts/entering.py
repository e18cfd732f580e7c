"""Entering the current task in a rollout."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, cast

from ...core.backend import Backend, LocalBackend
from ...core.errors import CheckreinError
from ...tracing import names
from ...tracing.outbox import Outbox
from ...tracing.recording import current_recording
from ...tracing.tasks import stamp
from ..prompts.prompt import Prompt
from .arms import Assignment, assign, is_shadowed, takes_part
from .controller import ensure_controller
from .traffic import Traffic, VersionRoute

if TYPE_CHECKING:
    from ...core.remote import RemoteBackend


def enter_rollout(route: VersionRoute) -> Prompt:
    """The version of the task's arm. Only a production task that is being traced has one: no other can be judged."""
    rollout, recording = route.rollout, current_recording()
    if not (rollout and route.candidate and recording and recording.span.is_recording()):
        return route.prompt
    known = recording.inherited
    if recording.purpose != names.PRODUCTION or not takes_part(rollout, known.get(names.ENV)):
        return route.prompt
    ensure_controller(recording.backend)
    trace_id = f"{recording.span.get_span_context().trace_id:032x}"
    if rollout.mode == "shadow":
        stamp({names.SHADOWED: rollout.id} if is_shadowed(rollout, trace_id) else {})
        return route.prompt
    if known.get(names.ROLLOUT) != rollout.id:
        assignment = assign(rollout, trace_id, known.get(names.USER), known.get(names.CONVERSATION))
        _record_assignment(recording.backend, assignment)
        stamp(assignment.attributes)
    return route.candidate if known[names.ARM] == "canary" else route.prompt


def _record_assignment(backend: Backend, assignment: Assignment) -> None:
    """A canary's assignment has left the process when this returns, so that a kill counts against it.

    The control's goes in batches, as spans do. Were it as sure, a canary that kills its process would turn the
    control's last tasks, whose spans die in the buffer, into failures too, and so hide behind them.
    """
    later = functools.partial(_outbox(backend).put, assignment)
    if not assignment.canary:
        later()
    elif isinstance(backend, LocalBackend):
        try:
            backend.open(Traffic).record([assignment])
        except CheckreinError:
            later()
    else:
        from ...core.wire import operations, write_json

        record = operations(Traffic)["record"]
        cast("RemoteBackend", backend).courier.post(record.path, write_json({"assignments": [assignment]}), later)


@functools.lru_cache(maxsize=8)
def _outbox(backend: Backend) -> Outbox[Assignment]:
    return Outbox("canary assignments", backend.open(Traffic).record)
