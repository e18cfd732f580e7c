"""What callers give and get. The REST API and its OpenAPI description are both made from these."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from ..durable.records import QuestionKind

Status = Literal["queued", "running", "suspended", "completed", "stopped", "failed"]
Name = Annotated[str, Field(min_length=1, max_length=256)]


class RequestModel(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


class Submission(RequestModel):
    agent: Name = Field(description="A name under [targets] in the server's checkrein.toml.")
    input: JsonValue = Field(description="Text, a list of content parts, or any other JSON value.")
    user: Name | None = None
    conversation: Name | None = Field(None, description="Tasks that share it run in order, and see earlier turns.")
    variables: dict[str, JsonValue] = Field({}, description="Values for the prompt's template.")
    metadata: dict[str, JsonValue] = Field({}, description="Labels for the trace.")
    priority: int = Field(0, ge=-100, le=100, description="A higher one is taken first.")


class TaskSearch(RequestModel):
    agent: str | None = None
    conversation: str | None = None
    status: Status | None = None
    before: str | None = Field(None, description="The id of the last task of the page before.")
    limit: int = Field(50, ge=1, le=500)


class WaitingCall(BaseModel):
    id: str = Field(description="Give it as `call`, and your answer can reach no other question.")
    call: str
    kind: QuestionKind = Field(description="`outcome` is a write that may or may not have taken effect.")
    tool: str
    arguments: Any


class Task(BaseModel):
    id: str = Field(description="Also the id of its trace.")
    agent: str
    status: Status
    reason: str | None = Field(description="Why it waits, or why it did not complete.")
    output: Any
    cost_usd: float | None = Field(description="Null until it is known, and where a call has no exact price.")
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
    output: JsonValue = Field(None, description="Only once the task has ended.")


class TextEvent(BaseModel):
    """More of the model's words. After a retry or a lost worker, they start again."""

    text: str


class StepEvent(BaseModel):
    """A model call or a tool call has ended."""

    path: str
    tool: str | None = Field(description="Null for a model call.")
    failed: bool


EVENTS: dict[str, type[BaseModel]] = {"status": StatusEvent, "text": TextEvent, "step": StepEvent}


class TaskEvent(BaseModel):
    number: int
    kind: str
    data: str  # the JSON of its class in EVENTS
