"""The requests, responses and events of the tasks API. Its OpenAPI document is generated from these models."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from ..durable.records import QuestionKind

Status = Literal["queued", "running", "suspended", "completed", "stopped", "failed"]
Name = Annotated[str, Field(min_length=1, max_length=256)]


class RequestModel(BaseModel):
    """The base class of request bodies. Unknown fields are rejected."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


class Submission(RequestModel):
    agent: Name = Field(description="A name under [targets] in the server's checkrein.toml.")
    input: JsonValue = Field(description="Text, a list of content parts, or any other JSON value.")
    user: Name | None = None
    conversation: Name | None = Field(
        None, description="Tasks with the same conversation run in order, and see the earlier turns."
    )
    variables: dict[str, JsonValue] = Field({}, description="Values for the prompt's template.")
    metadata: dict[str, JsonValue] = Field({}, description="Labels for the trace.")
    priority: int = Field(0, ge=-100, le=100, description="Tasks with a higher priority run first.")


class TaskSearch(RequestModel):
    agent: str | None = None
    conversation: str | None = None
    status: Status | None = None
    before: str | None = Field(None, description="The id of the last task on the previous page.")
    limit: int = Field(50, ge=1, le=500)


class WaitingCall(BaseModel):
    id: str = Field(description="Send this as `call` with your answer, so that it cannot apply to another question.")
    call: str
    kind: QuestionKind = Field(description="`approval` asks if a call may run. `outcome` asks if a write took effect.")
    tool: str
    arguments: Any


class Task(BaseModel):
    id: str = Field(description="The task's id, which is also the id of its trace.")
    agent: str
    status: Status
    reason: str | None = Field(description="Why the task is waiting, or why it did not complete.")
    output: Any
    cost_usd: float | None = Field(description="Null until the cost is known, and if any call has no exact price.")
    waiting: list[WaitingCall] = Field(description="The calls that need a person's answer.")
    user: str | None
    conversation: str | None
    priority: int
    created_at: datetime
    changed_at: datetime


class HostedAgent(BaseModel):
    name: str
    workers: int
    queued: int


class StatusEvent(BaseModel):
    """The task has a new status."""

    status: Status
    reason: str | None
    output: JsonValue = Field(None, description="The task's output, once it has ended.")


class TextEvent(BaseModel):
    """More of the model's streamed text. The text starts over after a retry or the loss of a worker."""

    text: str


class StepEvent(BaseModel):
    """A model call or a tool call has ended."""

    path: str
    tool: str | None = Field(description="Null for a model call.")
    failed: bool


EVENTS: dict[str, type[BaseModel]] = {"status": StatusEvent, "text": TextEvent, "step": StepEvent}


class TaskEvent(BaseModel):
    """A stored event of a task, numbered in order."""

    number: int
    kind: str
    data: str  # JSON for the class in EVENTS that `kind` names
