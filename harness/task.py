"""The arguments of `Agent.run`."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from ..core.errors import CheckreinError
from ..core.jsontext import to_json, to_text
from ..core.messages import Message
from ..tracing.sdk.tasks import Task
from .tools.base import Tool

Status = Literal["completed", "suspended", "stopped", "failed"]
Place = Literal["input", "output", "tool_results"]  # where a guard checks
Action = Literal["block", "redact", "flag"]  # what a guard does when it objects

_SAVED = ("input", "user", "conversation", "history", "metadata")


@dataclass(frozen=True)
class TaskCall:
    input: Any
    user: str | None = None
    conversation: str | None = None
    history: Sequence[Message] = ()
    variables: Mapping[str, Any] | None = None
    metadata: Mapping[str, Any] | None = None
    deps: Any = None
    on_text: Callable[[str], None] | None = None
    target: str | None = None  # where a resume finds the agent, if the caller knows better than the agent does
    trace_id: str | None = None  # where the task had its id before it began
    continues_conversation: bool = (
        False  # of a team's member: `history` ends with the input, and it speaks for the team
    )
    transfers: Mapping[str, Tool] = field(default_factory=dict)  # by which a member hands the conversation on

    def to_json(self) -> str:
        return to_json({name: getattr(self, name) for name in _SAVED} | {"variables": self.saved_variables()})

    def saved_variables(self) -> dict[str, Any]:
        """A value that JSON would turn into text, such as a date, is kept as a template prints it."""
        given = (self.variables or {}).items()
        return {name: str(value) if to_json(value).startswith('"') else value for name, value in given}

    @classmethod
    def from_json(cls, text: str, **unsaved: Any) -> TaskCall:
        return cls(**json.loads(text), **unsaved)

    def task(self, agent: str, trace_id: str | None = None) -> Task:
        task = Task(agent, input=self.input, user=self.user, conversation=self.conversation, metadata=self.metadata)
        task.resumed_trace_id = trace_id or self.trace_id
        return task

    def messages(self) -> list[Message]:
        """Text, or a list of content parts such as images, goes to the model as it is. Anything else goes as JSON."""
        if not all(isinstance(message, dict) and "role" in message for message in self.history or ()):
            raise CheckreinError(
                '`history` must be a list of messages such as {"role": "user", "content": "Hi"}. '
                "An earlier result's `messages` will do."
            )
        if self.continues_conversation:
            return list(self.history)
        given = self.input if isinstance(self.input, str) else json.loads(to_json(self.input))  # as a resume has it
        is_parts = isinstance(given, list) and given and all(map(_is_content_part, given))
        return [*(self.history or ()), {"role": "user", "content": given if is_parts else to_text(given)}]


def _is_content_part(value: Any) -> bool:
    """A part holds its content under the name of its type, as in {"type": "text", "text": "Hi"}."""
    return isinstance(value, dict) and isinstance(value.get("type"), str) and value["type"] in value


# JOINED: How a task ended.


@dataclass(frozen=True)
class Flag:
    """A guard's objection to a text."""

    guard: str
    on: Place
    action: Action
    reason: str


@dataclass
class Result:
    status: Status
    output: Any  # of a task that did not complete, the last thing that the model said, if anything
    messages: list[Message] = field(repr=False)  # fit to pass as the next task's `history`
    trace_id: str
    reason: str | None  # why it did not complete
    error: Exception | None = field(repr=False)  # what made it fail
    _cost: Callable[[], float | None] = field(repr=False)
    flags: list[Flag] = field(default_factory=list, repr=False)  # what its guards objected to

    @functools.cached_property
    def cost_usd(self) -> float | None:
        """Model and tool calls together, or None if a model call has no price or an inexact one."""
        return self._cost()
