"""What a person can do with a task, from any process. An id's first characters are enough.

The audit log names the API key, or this machine's user where there is none. `by` names a person whom you act for.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from typing import Any, Literal

from ...core.backend import use
from ...core.errors import warn_once
from ...core.jsontext import to_json, to_text
from ...tracing import names
from ..task import TaskCall
from .admin import TaskAdmin
from .journal import LEASE_SECONDS, Journal
from .records import (
    STOPPED,
    HumanDecision,
    LeaseHolder,
    Question,
    SavedTask,
    TaskRecord,
    mark_if_interrupted,
    new_holder,
)
from .run import DurableRun

__all__ = ["approve", "instruct", "pause", "reject", "stop", "tasks"]


def tasks(ended: int = 20) -> list[TaskRecord]:
    """Every task that has not ended, and the latest that have."""
    return [mark_if_interrupted(record) for record in use(TaskAdmin).tasks(ended)]


def approve(
    trace_id: str,
    *,
    arguments: Mapping[str, Any] | str | None = None,
    result: Any = None,
    again: bool = False,
    call: str | None = None,
    by: str | None = None,
) -> Question:
    """Let a waiting tool call run when the task is resumed, perhaps with other `arguments`.

    For a write whose outcome is unknown, give its `result` if it did take effect, or `again` if it did not.
    `call` is the `id` or the `path` of the question that you have seen, so that no other gets this answer.
    """
    edited = arguments if arguments is None or isinstance(arguments, str) else to_json(dict(arguments))
    given = None if result is None else to_text(result)
    decision = HumanDecision(True, by or "", arguments=edited, result=given)
    return use(TaskAdmin).decide(trace_id, decision, call, again)


def reject(trace_id: str, reason: str | None = None, *, call: str | None = None, by: str | None = None) -> Question:
    """The call does not run, and the model is told the reason when the task is resumed."""
    return use(TaskAdmin).decide(trace_id, HumanDecision(False, by or "", reason), call)


def pause(trace_id: str, *, by: str | None = None) -> None:
    """Suspend a running task once its current step ends."""
    use(TaskAdmin).signal(trace_id, "pause", by)


def instruct(trace_id: str, text: str, *, by: str | None = None) -> None:
    """Add a message to a task's conversation before its next model call."""
    use(TaskAdmin).instruct(trace_id, text, by)


def stop(trace_id: str, *, by: str | None = None) -> None:
    """End a task: a running one once its current step ends, and any other now."""
    if mark_if_interrupted(use(TaskAdmin).signal(trace_id, "stop", by)).status != "running":
        end(trace_id, "stopped", STOPPED)


def end(trace_id: str, status: Literal["stopped", "failed"], reason: str) -> None:
    """End a task that no process runs. Its trace gets that status, and any spans that a kill lost."""
    wait_for_lease(trace_id)
    run = _claim(trace_id, use(Journal).claim_to_end)
    assert run.saved is not None
    with TaskCall.from_json(run.saved.call).task(run.saved.record.agent, run.trace_id) as task:
        run.resume_under(task)
        task.status = status
        task.span.set_attribute(names.REASON, reason)
    run.release(status, reason)


def claim(trace_id: str) -> DurableRun:
    """Take a task's lease, to go on with it."""
    return _claim(trace_id, use(Journal).claim)


def wait_for_lease(trace_id: str) -> None:
    """Wait until the lease of a holder that died on this host has lapsed, where the server cannot see it die."""
    for _ in range(LEASE_SECONDS + 1):
        record = use(TaskAdmin).task(trace_id)
        if mark_if_interrupted(record) == record:
            return
        warn_once(f"The process of the task {record.trace_id[:8]} has died. Waiting up to {LEASE_SECONDS} seconds.")
        time.sleep(1)


def _claim(trace_id: str, take: Callable[[str, LeaseHolder], SavedTask]) -> DurableRun:
    saved = take(trace_id, holder := new_holder())
    return DurableRun(saved.record.trace_id, holder, saved)
