"""Control durable tasks from any process: list them, answer their questions, and pause, stop or instruct them.

The first characters of a task's id are enough. The audit log records who acted: the API key, or the operating system's
user if there is no key. Pass `by` to name a person on whose behalf you act.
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
    """List durable tasks.

    Args:
        ended: How many of the most recently ended tasks to include.

    Returns:
        Every unfinished task, followed by the ended ones. Each group is sorted newest first.
    """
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
    """Approve a waiting tool call. It runs when the task is resumed.

    A task also waits if it is unknown whether a call of a write tool took effect. In that case, find out yourself. Then
    pass `result` if the call took effect, or `again=True` if it did not.

    Args:
        trace_id: The task's id, or its first characters.
        arguments: Arguments to use instead of the model's, as a mapping or a JSON object.
        result: The write's result, if you found that it happened.
        again: True to repeat the write, if you found that it did not happen.
        call: The `id` or `path` of the question to answer. It is required if several questions are waiting. It also
            ensures that no other question gets this answer.
        by: The person on whose behalf you act, for the audit log.

    Returns:
        The question that was answered.

    Raises:
        CheckreinError: If there is no such task or open question, or the answer is not valid for the question.
    """
    edited = arguments if arguments is None or isinstance(arguments, str) else to_json(dict(arguments))
    given = None if result is None else to_text(result)
    decision = HumanDecision(True, by or "", arguments=edited, result=given)
    return use(TaskAdmin).decide(trace_id, decision, call, again)


def reject(trace_id: str, reason: str | None = None, *, call: str | None = None, by: str | None = None) -> Question:
    """Reject a waiting tool call. It does not run, and the model is told so when the task is resumed.

    Args:
        trace_id: The task's id, or its first characters.
        reason: The reason to give the model.
        call: The `id` or `path` of the question to answer. Needed if several are waiting.
        by: The person on whose behalf you act, for the audit log.

    Returns:
        The question that was answered.

    Raises:
        CheckreinError: If there is no such task or open question.
    """
    return use(TaskAdmin).decide(trace_id, HumanDecision(False, by or "", reason), call)


def pause(trace_id: str, *, by: str | None = None) -> None:
    """Suspend a running task after its current step.

    Args:
        trace_id: The task's id, or its first characters.
        by: The person on whose behalf you act, for the audit log.

    Raises:
        CheckreinError: If there is no such task, or it is neither running nor queued.
    """
    use(TaskAdmin).signal(trace_id, "pause", by)


def instruct(trace_id: str, text: str, *, by: str | None = None) -> None:
    """Add a user message to a task's conversation before its next model call.

    Args:
        trace_id: The task's id, or its first characters.
        text: The message.
        by: The person on whose behalf you act, for the audit log.

    Raises:
        CheckreinError: If there is no such task, or it has ended.
    """
    use(TaskAdmin).instruct(trace_id, text, by)


def stop(trace_id: str, *, by: str | None = None) -> None:
    """End a task.

    A running task ends after its current step. A task that is not running ends immediately.

    Args:
        trace_id: The task's id, or its first characters.
        by: The person on whose behalf you act, for the audit log.

    Raises:
        CheckreinError: If there is no such task, or it has already ended.
    """
    if mark_if_interrupted(use(TaskAdmin).signal(trace_id, "stop", by)).status != "running":
        end(trace_id, "stopped", STOPPED)


def end(trace_id: str, status: Literal["stopped", "failed"], reason: str) -> None:
    """End a task that no process is running, and record `status` on its trace.

    If the task's process was killed before it sent all its spans, the missing spans are sent from the journal.
    """
    wait_for_lease(trace_id)
    run = _claim(trace_id, use(Journal).claim_to_end)
    assert run.saved is not None
    with TaskCall.from_json(run.saved.call).task(run.saved.record.agent, run.trace_id) as task:
        run.attach_to_task(task)
        task.status = status
        task.span.set_attribute(names.REASON, reason)
    run.release(status, reason)


def claim(trace_id: str) -> DurableRun:
    """Take a task's lease, which is the exclusive right to run it, so that this process can resume the task."""
    return _claim(trace_id, use(Journal).claim)


def wait_for_lease(trace_id: str) -> None:
    """If the task's process ran on this host and has died, wait for the task's lease to expire.

    A remote server cannot tell that the process has died, so it lets no other process take the task until the lease
    expires.
    """
    for _ in range(LEASE_SECONDS + 1):
        record = use(TaskAdmin).task(trace_id)
        if mark_if_interrupted(record) == record:
            return
        warn_once(f"The process of the task {record.trace_id[:8]} has died. Waiting up to {LEASE_SECONDS} seconds.")
        time.sleep(1)


def _claim(trace_id: str, take: Callable[[str, LeaseHolder], SavedTask]) -> DurableRun:
    saved = take(trace_id, holder := new_holder())
    return DurableRun(saved.record.trace_id, holder, saved)
