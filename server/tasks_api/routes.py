"""Every route of the API, once. Requests are checked, and the OpenAPI document is made, from this table."""

import contextlib
import typing
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, Field, JsonValue

from ...core.access import KeyScope
from ...core.backend import use
from ...core.errors import ConflictError
from ...harness import control
from ...harness.workers.queue import TaskQueue
from ...harness.workers.records import HostedAgent, RequestModel, Submission, Task, TaskSearch

MAX_WAIT_SECONDS = 300


class WaitQuery(RequestModel):
    wait: float = Field(0, ge=0, le=MAX_WAIT_SECONDS, description="Seconds to wait for it to end or to be suspended.")


class Place(RequestModel):
    after: int = Field(0, ge=0, lt=2**63, description="Only the events after this id.")


class Once(RequestModel):
    key: str | None = Field(
        None,
        alias="Idempotency-Key",
        min_length=1,
        max_length=256,
        description="The same key and body give the first task again, with 200. With another body, it is 409.",
    )


class Reconnection(RequestModel):
    last: int | None = Field(None, alias="Last-Event-ID", ge=0, lt=2**63, description="As `after`, over which it wins.")


class CallChoice(RequestModel):
    call: str | None = Field(None, description="The `id` or the `call` of one in `waiting`. By default, the only one.")


class Approval(CallChoice):
    arguments: dict[str, JsonValue] | None = Field(None, description="Run the call with these instead.")
    result: JsonValue = Field(None, description="A write whose outcome is unknown did take effect, and gave this.")
    again: bool = Field(False, description="A write whose outcome is unknown did not take effect: run it.")


class Rejection(CallChoice):
    reason: str | None = Field(None, description="What the model is told.")


class Agents(BaseModel):
    agents: list[HostedAgent]


class Tasks(BaseModel):
    tasks: list[Task]


@dataclass(frozen=True)
class Submitted:
    task: Task
    is_new: bool


@dataclass(frozen=True)
class Stream:
    trace_id: str
    after: int


def list_agents() -> Agents:
    """List the hosted agents, with their workers and queued tasks."""
    return Agents(agents=use(TaskQueue).agents())


def submit_task(body: Submission, query: WaitQuery, headers: Once) -> Submitted:
    """Queue a task, or the next turn of a conversation."""
    return Submitted(*use(TaskQueue).submit(body, headers.key))


def list_tasks(query: TaskSearch) -> Tasks:
    """List tasks, the newest first."""
    return Tasks(tasks=use(TaskQueue).tasks(query))


def get_task(id: str, query: WaitQuery) -> Task:
    """Read a task."""
    return use(TaskQueue).task(id)


def stream_events(id: str, query: Place, headers: Reconnection) -> Stream:
    """Follow a task as server-sent events, from its start until it ends."""
    return Stream(id, query.after if headers.last is None else headers.last)


def pause_task(id: str) -> Task:
    """Suspend a queued task now, and a running one once its current step ends."""
    control.pause(id)
    return use(TaskQueue).task(id)


def resume_task(id: str) -> Task:
    """Put a suspended task back in the queue."""
    return use(TaskQueue).resume(id)


def stop_task(id: str) -> Task:
    """End a task: a running one once its current step ends, and any other now. One that has ended stays as it is."""
    with contextlib.suppress(ConflictError):
        control.stop(id)
    return use(TaskQueue).task(id)


def approve_call(id: str, body: Approval) -> Task:
    """Approve the call that a task waits on. With no other call waiting, the task goes on."""
    control.approve(id, **body.model_dump())
    return use(TaskQueue).requeue_if_answered(id)


def reject_call(id: str, body: Rejection) -> Task:
    """Reject the call that a task waits on. With no other call waiting, the task goes on."""
    control.reject(id, **body.model_dump())
    return use(TaskQueue).requeue_if_answered(id)


@dataclass(frozen=True)
class Endpoint:
    """The function takes any of `id`, `body`, `query` and `headers`, by name."""

    method: str
    path: str
    function: Callable[..., Any]
    scopes: tuple[KeyScope, ...] = ("run",)  # a key needs one of them

    @property
    def hints(self) -> dict[str, Any]:
        return typing.get_type_hints(self.function)


ENDPOINTS = [
    Endpoint("GET", "/v1/agents", list_agents),
    Endpoint("POST", "/v1/tasks", submit_task),
    Endpoint("GET", "/v1/tasks", list_tasks, ("run", "approve")),
    Endpoint("GET", "/v1/tasks/{id}", get_task, ("run", "approve")),
    Endpoint("GET", "/v1/tasks/{id}/events", stream_events, ("run", "approve")),
    Endpoint("POST", "/v1/tasks/{id}/pause", pause_task),
    Endpoint("POST", "/v1/tasks/{id}/resume", resume_task),
    Endpoint("POST", "/v1/tasks/{id}/stop", stop_task),
    Endpoint("POST", "/v1/tasks/{id}/approve", approve_call, ("approve",)),
    Endpoint("POST", "/v1/tasks/{id}/reject", reject_call, ("approve",)),
]
