"""The requests that go through the seam, and their answers."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Coroutine
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from ..tracing.sdk.task_context import active_task
from ..tracing.span import Attributes, Span
from .models import ModelReply, ModelRequest
from .requests import Answer, Ask, Request, StepPath, ToolRequest
from .scope import Scope
from .tools.base import InternalTool, SubAgent, Tool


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
    is_side_call: bool = False  # a model call that is no turn of the conversation

    @property
    def scope(self) -> Scope:
        assert self.owner is not None, "this layer serves only an Agent's own steps"
        return self.owner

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

    def with_instructions(self, instructions: list[str]) -> Step:
        """The same model call, after a person's words have joined the conversation."""
        if not instructions or not isinstance(self.request, ModelRequest):
            return self
        added = [{"role": "user", "content": text} for text in instructions]
        self.scope.messages += added
        self.notes.instructions += instructions
        return self.changed(messages=[*self.request.messages, *added])


Proceed = Callable[[Step], Coroutine[Any, Any, Answer]]
Middleware = Callable[[Step, Proceed], Coroutine[Any, Any, Answer]]
TurnMiddleware = Callable[[Scope, ModelRequest, Ask], Coroutine[Any, Any, ModelReply]]

running_step: ContextVar[Step | None] = ContextVar("running_step", default=None)  # set while a tool runs


def next_agent_path() -> StepPath:
    """Empty for a task of its own. A sub-agent takes its step's path, and any other inner agent the next free one."""
    outer, recording = running_step.get(), active_task()
    if recording is None:
        return ()
    if outer and isinstance(outer.tool, SubAgent):
        return outer.path
    around = outer.path if outer else ()
    return (*around, next(recording.counters.setdefault(around, itertools.count(1))))
