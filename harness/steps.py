"""The requests that go through the seam, and their answers."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Callable, Coroutine, Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from ..core.jsontext import parse_or_keep
from ..core.messages import ToolCall
from ..tracing.span import Attributes, Span
from .models import ModelReply, ModelRequest
from .tools.base import InternalTool, Tool

if TYPE_CHECKING:
    from .durable.run import DurableRun
    from .scope import Scope

StepPath = tuple[int, ...]


@dataclass(frozen=True)
class ToolRequest:
    call: ToolCall
    tool: Tool | None  # None if the model made the name up
    preface: str = ""  # what the model is told ahead of the result
    marks: Attributes = field(default_factory=dict)  # for the span, once the call is answered

    @property
    def key(self) -> tuple[str, str]:
        """The same for the same call, however it is spaced or its arguments are ordered."""
        return self.call.name, json.dumps(parse_or_keep(self.call.arguments), sort_keys=True)


@dataclass(frozen=True)
class ToolResult:
    content: str  # what the model is told
    error_type: str | None = None
    ran: bool = True  # False if the call never reached the function
    is_json: bool = False  # whether the function returned something other than text


Request = ModelRequest | ToolRequest
Answer = ModelReply | ToolResult


@dataclass
class StepNotes:
    """What the inner layers tell the outer ones about a step."""

    spans: list[Any] = field(default_factory=list)  # the SDK's span of each attempt
    approval: Span | None = None
    charge: Attributes = field(default_factory=dict)  # the attributes that price the answer
    replayed: bool = False
    stays_open: bool = False  # whether another will end its span
    instructions: list[str] = field(default_factory=list)  # what a person added to the conversation at this step


@dataclass(frozen=True)
class Step:
    """A request at its place in the task's tree. The place is given when it is issued, so timing never changes it.

    A call from another framework has neither an owner nor a place.
    """

    request: Request
    owner: Scope | None = None
    path: StepPath = ()
    notes: StepNotes = field(default_factory=StepNotes)
    aside: bool = False  # a model call that is no turn of the conversation

    @property
    def scope(self) -> Scope:
        assert self.owner is not None, "this layer serves only an Agent's own steps"
        return self.owner

    @property
    def run(self) -> DurableRun | None:
        return self.owner.run if self.owner else None

    @property
    def tool(self) -> Tool | None:
        return self.request.tool if isinstance(self.request, ToolRequest) else None

    @property
    def is_internal(self) -> bool:
        return isinstance(self.tool, InternalTool)

    @property
    def writes(self) -> bool:
        return self.tool is not None and self.tool.options.effect == "write"

    def changed(self, **changes: Any) -> Step:
        """The same step, with some fields of its request replaced."""
        return dataclasses.replace(self, request=dataclasses.replace(self.request, **changes))

    def instructed(self, instructions: list[str]) -> Step:
        """The same model call, after a person's words have joined the conversation."""
        if not instructions or not isinstance(self.request, ModelRequest):
            return self
        added = [{"role": "user", "content": text} for text in instructions]
        self.scope.messages += added
        self.notes.instructions += instructions
        return self.changed(messages=[*self.request.messages, *added])


Proceed = Callable[[Step], Coroutine[Any, Any, Answer]]
Middleware = Callable[[Step, Proceed], Coroutine[Any, Any, Answer]]
Ask = Callable[[ModelRequest], Coroutine[Any, Any, ModelReply]]
TurnMiddleware = Callable[["Scope", ModelRequest, Ask], Coroutine[Any, Any, ModelReply]]

running_step: ContextVar[Step | None] = ContextVar("running_step", default=None)  # set while a tool runs


class LimitError(Exception):
    """This agent must stop here, and return what it has."""


class BoundError(LimitError):
    """A limit that follows from the code and the steps alone, and not from time or a race. A replay meets it again."""


class ChoreError(Exception):
    """A recorded function raised. A resume and a replay raise this at the same step."""


class Halt(BaseException):
    """The whole task must end or wait here. It is no Exception, so that no tool or framework swallows it."""

    def __init__(self, status: Literal["suspended", "stopped"], reason: str) -> None:
        super().__init__(reason)
        self.status, self.reason = status, reason


def raise_most_severe(outcomes: Iterable[object]) -> None:
    """Of what parallel steps raised, a wait comes before a failure, and that before a limit."""
    if failures := [outcome for outcome in outcomes if isinstance(outcome, BaseException)]:
        raise min(failures, key=lambda failure: (isinstance(failure, Exception), isinstance(failure, LimitError)))


def path_text(path: StepPath) -> str:
    return ".".join(map(str, path))


def parse_path(text: str) -> StepPath:
    return tuple(int(part) for part in text.split(".") if part.isdecimal())
