"""A task's arguments (`TaskCall`) and its outcome (`Result`)."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from ..core.errors import CheckreinError
from ..core.jsontext import to_json, to_text
from ..core.messages import Message
from ..tracing.sdk.tasks import TracedTask
from .tools.base import Tool

Status = Literal["completed", "suspended", "stopped", "failed"]
Place = Literal["input", "output", "tool_results"]  # where a guard checks
Action = Literal["block", "redact", "flag"]  # what a guard does when it objects

_SAVED_FIELDS = ("input", "user", "conversation", "history", "metadata")


@dataclass(frozen=True)
class TaskCall:
    """The arguments of one task: those of `Agent.run`, plus a few that workers and teams of agents set."""

    input: Any
    user: str | None = None
    conversation: str | None = None
    history: Sequence[Message] = ()
    variables: Mapping[str, Any] | None = None
    metadata: Mapping[str, Any] | None = None
    deps: Any = None
    on_text: Callable[[str], None] | None = None
    target: str | None = None  # how a resume imports the agent; overrides `Agent.target()`
    trace_id: str | None = None  # set if the id was assigned before the task started, as in a queue
    continues_conversation: bool = False  # for a team member that answers the user: `history` includes the input
    transfers: Mapping[str, Tool] = field(default_factory=dict)  # a team member's handoff tools

    def to_json(self) -> str:
        """Serialize the arguments that the journal keeps for a resume."""
        return to_json({name: getattr(self, name) for name in _SAVED_FIELDS} | {"variables": self.saved_variables()})

    def saved_variables(self) -> dict[str, Any]:
        """Return the prompt's template variables in the form in which they are stored.

        A value that JSON would turn into a string, such as a date, is stored as `str(value)`. That is how a template
        prints it, so the stored value renders the same prompt.
        """
        given = (self.variables or {}).items()
        return {name: str(value) if to_json(value).startswith('"') else value for name, value in given}

    @classmethod
    def from_json(cls, text: str, **unsaved: Any) -> TaskCall:
        return cls(**json.loads(text), **unsaved)

    def task(self, agent: str, trace_id: str | None = None) -> TracedTask:
        """Create the tracing task for these arguments. With `trace_id`, it continues that trace."""
        task = TracedTask(
            agent, input=self.input, user=self.user, conversation=self.conversation, metadata=self.metadata
        )
        task.resumed_trace_id = trace_id or self.trace_id
        return task

    def messages(self) -> list[Message]:
        """Return the history followed by the input as a user message.

        Text, or a list of content parts such as images, is sent unchanged. Any other input is sent as JSON.
        """
        if not all(isinstance(message, dict) and "role" in message for message in self.history or ()):
            raise CheckreinError(
                '`history` must be a list of messages such as {"role": "user", "content": "Hi"}. '
                "An earlier result's `messages` will do."
            )
        if self.continues_conversation:
            return list(self.history)
        given = self.input if isinstance(self.input, str) else json.loads(to_json(self.input))  # as a resume reads it
        is_parts = isinstance(given, list) and given and all(map(_is_content_part, given))
        return [*(self.history or ()), {"role": "user", "content": given if is_parts else to_text(given)}]


def _is_content_part(value: Any) -> bool:
    """Return whether `value` is a message content part, such as {"type": "text", "text": "Hi"}.

    A content part is a dict in which the value of "type" is also a key, as "text" is in that example.
    """
    return isinstance(value, dict) and isinstance(value.get("type"), str) and value["type"] in value


@dataclass(frozen=True)
class Flag:
    """A guard's objection to a text.

    Attributes:
        guard: The guard's name.
        on: What it checked: "input", "output" or "tool_results".
        action: What it did: "block", "redact" or "flag".
        reason: Why it objected.
    """

    guard: str
    on: Place
    action: Action
    reason: str


@dataclass
class Result:
    """The outcome of a task.

    Attributes:
        status: "completed", "suspended" (waiting for a person), "stopped" (at a limit, or by a guard or a person) or
            "failed".
        output: The answer. If the task did not complete, it is the model's last text, or None.
        messages: The conversation, which can be passed as the next task's `history`.
        trace_id: The id of the task's trace.
        reason: Why the task did not complete, or None if it did.
        error: The exception that made the task fail, if any.
        flags: The objections of the agent's guards.
    """

    status: Status
    output: Any
    messages: list[Message] = field(repr=False)
    trace_id: str
    reason: str | None
    error: Exception | None = field(repr=False)
    _cost: Callable[[], float | None] = field(repr=False)
    flags: list[Flag] = field(default_factory=list, repr=False)

    @functools.cached_property
    def cost_usd(self) -> float | None:
        """The cost in dollars of the task's model and tool calls, or None if a model call has no exact price."""
        return self._cost()
