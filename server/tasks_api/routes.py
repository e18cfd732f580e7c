"""The routes of the tasks API. Each function's docstring is its description in the OpenAPI document."""

import contextlib
from typing import Annotated

from fastapi import APIRouter, Header, Query, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field, JsonValue

from ...core.errors import ConflictError
from ...harness import control
from ...harness.workers.queue import TaskQueue
from ...harness.workers.records import EVENTS, HostedAgent, RequestModel, Submission, Task, TaskSearch
from ..rest_routes import KEY_ERRORS, MAX_BODY_BYTES, Error, Responses, json_response, needs_scope
from .request import TasksRequest, TasksRoute

MAX_WAIT_SECONDS = 300
EVENT_STREAM = "text/event-stream"


class WaitQuery(RequestModel):
    wait: float = Field(0, ge=0, le=MAX_WAIT_SECONDS, description="Seconds to wait until the task ends or suspends.")


class EventsQuery(RequestModel):
    after: int = Field(0, ge=0, lt=2**63, description="Send only the events after this id.")


class CallChoice(RequestModel):
    call: str | None = Field(None, description="The `id` or `call` of an entry of `waiting`. Optional if there is one.")


class Approval(CallChoice):
    arguments: dict[str, JsonValue] | None = Field(None, description="Run the call with these arguments instead.")
    result: JsonValue = Field(None, description="If you find that a write in doubt did happen, give its result here.")
    again: bool = Field(False, description="If you find that a write in doubt did not happen, set this to rerun it.")


class Rejection(CallChoice):
    reason: str | None = Field(None, description="The reason that is given to the model.")


class Agents(BaseModel):
    agents: list[HostedAgent]


class Tasks(BaseModel):
    tasks: list[Task]


_ERRORS: Responses = KEY_ERRORS | {
    400: {"model": Error, "description": "The request is invalid, or the answer does not suit the waiting call."},
    404: {"model": Error, "description": "There is no such agent or task."},
    503: {
        "model": Error,
        "description": "The queue is full, or the server is overloaded. Nothing was stored: retry after Retry-After.",
        "headers": {"Retry-After": {"description": "In seconds.", "schema": {"type": "integer"}}},
    },
}
_POST_ERRORS: Responses = {
    409: {
        "model": Error,
        "description": "The request conflicts with the task's status, an earlier use of its idempotency key, "
        "or its conversation's user.",
    },
    413: {"model": Error, "description": f"The body is over {MAX_BODY_BYTES >> 20} MiB."},
}
_WITH_LOCATION = {"model": Task, "headers": {"Location": {"schema": {"type": "string"}}}}
_SUBMIT_RESPONSES: Responses = {
    200: {"description": "The task that this idempotency key created earlier.", **_WITH_LOCATION},
    201: {"description": "The new task, which is on disk.", **_WITH_LOCATION},
}
_EVENT_KINDS = ", ".join(f"`{name}` ({model.__name__})" for name, model in EVENTS.items())
_EVENT_RESPONSES: Responses = {
    200: {
        "description": f"Each event has an `id`, and its `data` is JSON. Ignore any kind other than {_EVENT_KINDS}.",
        "content": {EVENT_STREAM: {"schema": {"type": "string"}}},
    },
    204: {"description": "The task has ended, and has no event after the given one."},
}
_RUN, _RUN_OR_APPROVE = needs_scope("run"), needs_scope("run", "approve")
_APPROVE = needs_scope("approve") | {"requestBody": {"required": False}}

router = APIRouter(prefix="/v1", route_class=TasksRoute, responses=_ERRORS)


@router.get("/agents", response_model=Agents, openapi_extra=_RUN)
async def list_agents(request: TasksRequest) -> Response:
    """List the hosted agents, with their numbers of workers and queued tasks."""
    return json_response(Agents(agents=await request.run(lambda queue: queue.agents())))


@router.post("/tasks", response_model=Task, responses=_SUBMIT_RESPONSES | _POST_ERRORS, openapi_extra=_RUN)
async def submit_task(
    request: TasksRequest,
    body: Submission,
    query: Annotated[WaitQuery, Query()],
    key: Annotated[
        str | None,
        Header(
            alias="Idempotency-Key",
            min_length=1,
            max_length=256,
            description="A repeat with the same body returns the first task, with 200. Another body gets 409.",
        ),
    ] = None,
) -> Response:
    """Queue a task, or the next turn of a conversation."""
    task, is_new = await request.run(lambda queue: queue.submit(body, key))
    location = {"Location": f"/v1/tasks/{task.id}"}
    return json_response(await request.wait(task, query.wait), 201 if is_new else 200, location)


@router.get("/tasks", response_model=Tasks, openapi_extra=_RUN_OR_APPROVE)
async def list_tasks(request: TasksRequest, query: Annotated[TaskSearch, Query()]) -> Response:
    """List tasks, newest first."""
    return json_response(Tasks(tasks=await request.run(lambda queue: queue.tasks(query))))


@router.get("/tasks/{id}", response_model=Task, openapi_extra=_RUN_OR_APPROVE)
async def get_task(request: TasksRequest, id: str, query: Annotated[WaitQuery, Query()]) -> Response:
    """Read a task."""
    return json_response(await request.wait(await request.run(lambda queue: queue.task(id)), query.wait))


@router.get("/tasks/{id}/events", response_class=Response, responses=_EVENT_RESPONSES, openapi_extra=_RUN_OR_APPROVE)
async def stream_events(
    request: TasksRequest,
    id: str,
    query: Annotated[EventsQuery, Query()],
    last: Annotated[int | None, Header(alias="Last-Event-ID", ge=0, lt=2**63, description="Overrides `after`.")] = None,
) -> Response:
    """Stream a task's progress as server-sent events, from its start until it ends."""
    after = query.after if last is None else last
    events, has_ended = await request.run(lambda queue: queue.events(id, after))
    if has_ended and not events:
        return Response(status_code=204)  # tells an EventSource not to reconnect
    unbuffered = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
    return StreamingResponse(request.watcher.stream(id, after, request.check_key), 200, unbuffered, EVENT_STREAM)


@router.post("/tasks/{id}/pause", response_model=Task, responses=_POST_ERRORS, openapi_extra=_RUN)
async def pause_task(request: TasksRequest, id: str) -> Response:
    """Suspend a task. A queued task is suspended at once, and a running task when its current step ends."""

    def pause(queue: TaskQueue) -> Task:
        control.pause(id)
        return queue.task(id)

    return json_response(await request.run(pause))


@router.post("/tasks/{id}/resume", response_model=Task, responses=_POST_ERRORS, openapi_extra=_RUN)
async def resume_task(request: TasksRequest, id: str) -> Response:
    """Put a suspended task back in the queue."""
    return json_response(await request.run(lambda queue: queue.resume(id)))


@router.post("/tasks/{id}/stop", response_model=Task, responses=_POST_ERRORS, openapi_extra=_RUN)
async def stop_task(request: TasksRequest, id: str) -> Response:
    """Stop a task: a running task when its current step ends, and any other at once. An ended task is unchanged."""

    def stop(queue: TaskQueue) -> Task:
        with contextlib.suppress(ConflictError):
            control.stop(id)
        return queue.task(id)

    return json_response(await request.run(stop))


@router.post("/tasks/{id}/approve", response_model=Task, responses=_POST_ERRORS, openapi_extra=_APPROVE)
async def approve_call(request: TasksRequest, id: str, body: Approval) -> Response:
    """Approve the tool call that a task is waiting on. If no other call is waiting, the task resumes."""

    def approve(queue: TaskQueue) -> Task:
        control.approve(id, **body.model_dump())
        return queue.requeue_if_answered(id)

    return json_response(await request.run(approve))


@router.post("/tasks/{id}/reject", response_model=Task, responses=_POST_ERRORS, openapi_extra=_APPROVE)
async def reject_call(request: TasksRequest, id: str, body: Rejection) -> Response:
    """Reject the tool call that a task is waiting on. If no other call is waiting, the task resumes."""

    def reject(queue: TaskQueue) -> Task:
        control.reject(id, **body.model_dump())
        return queue.requeue_if_answered(id)

    return json_response(await request.run(reject))
