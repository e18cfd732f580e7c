"""The requests and answers that pass through the middleware pipeline, and the exceptions that end a task early.

It also defines `StepPath`, a step's position in its task.
"""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from ..core.jsontext import parse_or_keep, to_stable_json
from ..core.messages import ToolCall
from ..tracing.span import Attributes
from .models import ModelReply, ModelRequest
from .tools.base import Tool

StepPath = tuple[int, ...]  # a step's position in the task: (3, 1) is the first step nested in the third


@dataclass(frozen=True)
class ToolRequest:
    """A request to run one tool call."""

    call: ToolCall
    tool: Tool | None  # None if the model named a tool that does not exist
    preface: str = ""  # text that the model sees before the result
    extra_attributes: Attributes = field(default_factory=dict)  # set on the span when the call is answered

    @property
    def key(self) -> tuple[str, str]:
        """The tool's name and arguments, normalized so that spacing and the order of arguments do not matter."""
        return self.call.name, to_stable_json(parse_or_keep(self.call.arguments), sort_keys=True)


@dataclass(frozen=True)
class ToolResult:
    """The outcome of a tool call. An error is a result too, with `error_type` set."""

    content: str  # the text that the model sees
    error_type: str | None = None
    ran: bool = True  # False if the call never reached the function
    is_json: bool = False  # whether the function returned something other than text


Request = ModelRequest | ToolRequest
Answer = ModelReply | ToolResult
Ask = Callable[[ModelRequest], Coroutine[Any, Any, ModelReply]]  # the rest of the turn middleware


class LimitError(Exception):
    """An agent reached a limit. It stops and returns what it has so far.

    If it is a sub-agent, the calling agent may continue, and its model reads this error's message. Rewording a message
    therefore makes replays of older traces diverge.
    """


class BoundError(LimitError):
    """An agent reached a deterministic limit, such as `max_handoffs` or a workflow node's `max_visits`.

    These limits do not depend on time, or on a race between parallel steps. So a replay reaches the same limit at the
    same step, without consulting the recording.
    """


class ChoreError(Exception):
    """The function given to `Scope.recorded` raised an exception. A resume or a replay raises this again there."""


class Halt(BaseException):
    """The whole task must stop or suspend. This is not an `Exception`, so that no tool or framework swallows it."""

    def __init__(self, status: Literal["suspended", "stopped"], reason: str) -> None:
        super().__init__(reason)
        self.status, self.reason = status, reason


def raise_most_severe(outcomes: Iterable[object]) -> None:
    """Raise the most severe exception among the `outcomes` of parallel steps, if there is any.

    `Halt` is the most severe, and `LimitError` the least. Any other exception ranks between them.
    """
    if failures := [outcome for outcome in outcomes if isinstance(outcome, BaseException)]:
        raise min(failures, key=lambda failure: (isinstance(failure, Exception), isinstance(failure, LimitError)))


def path_text(path: StepPath) -> str:
    """Format a path as spans and the journal store it, such as "3.1". `parse_path` is the inverse."""
    return ".".join(map(str, path))


def parse_path(text: str) -> StepPath:
    return tuple(int(part) for part in text.split(".") if part.isdecimal())
