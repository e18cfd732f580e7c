"""`Step`, which is what middleware receives, and the types of middleware."""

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
    """Facts about a step that inner middleware records for outer middleware to read."""

    spans: list[Any] = field(default_factory=list)  # the SDK's span of each attempt
    approval: Span | None = None
    charge: Attributes = field(default_factory=dict)  # the attributes that price the answer
    replayed: bool = False  # whether the answer came from a recording
    replaced: bool = False  # whether a person supplied the answer, in place of the recorded one
    stays_open: bool = False  # whether the caller, and not `trace`, ends the span
    instructions: list[str] = field(default_factory=list)  # messages that a person added at this step


@dataclass(frozen=True)
class Step:
    """A model or tool request, with its path in the task's tree of steps.

    The path is assigned when the step is created and not when it runs, so timing never changes it. A tool call that
    another framework makes belongs to no `Scope`, and has an empty path.
    """

    request: Request
    owner: Scope | None = None
    path: StepPath = ()
    notes: StepNotes = field(default_factory=StepNotes)
    is_side_call: bool = False  # a model call outside the conversation

    @property
    def scope(self) -> Scope:
        assert self.owner is not None, "this middleware needs a step of an Agent"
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
        """Return a copy of the step with some fields of its request replaced."""
        return dataclasses.replace(self, request=dataclasses.replace(self.request, **changes))

    def with_instructions(self, instructions: list[str]) -> Step:
        """Append a person's instructions to the conversation and to this model step, and return the new step."""
        if not instructions or not isinstance(self.request, ModelRequest):
            return self
        added = [{"role": "user", "content": text} for text in instructions]
        self.scope.messages += added
        self.notes.instructions += instructions
        return self.changed(messages=[*self.request.messages, *added])


Proceed = Callable[[Step], Coroutine[Any, Any, Answer]]  # the rest of the pipeline
Middleware = Callable[[Step, Proceed], Coroutine[Any, Any, Answer]]
TurnMiddleware = Callable[[Scope, ModelRequest, Ask], Coroutine[Any, Any, ModelReply]]

running_step: ContextVar[Step | None] = ContextVar("running_step", default=None)  # set while a tool runs


def next_agent_path() -> StepPath:
    """Allocate and return the step path of an agent that is about to start. Its steps are numbered under that path.

    A top-level task gets the empty path. A sub-agent gets the path of the step that calls it. Any other agent that
    starts inside a task, as from a tool's code, gets the next unused number under the running step. For example, the
    first agent that the tool at step 3 starts gets (3, 1).
    """
    outer, task = running_step.get(), active_task()
    if task is None:
        return ()
    if outer and isinstance(outer.tool, SubAgent):
        return outer.path
    parent = outer.path if outer else ()
    return (*parent, next(task.counters.setdefault(parent, itertools.count(1))))
