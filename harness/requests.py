from __future__ import annotations

import json
from collections.abc import Callable, Coroutine, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from ..core.jsontext import parse_or_keep
from ..core.messages import ToolCall
from ..tracing.span import Attributes
from .models import ModelReply, ModelRequest
from .tools.base import Tool

StepPath = tuple[int, ...]


@dataclass(frozen=True)
class ToolRequest:
    call: ToolCall
    tool: Tool | None  # None if the model made the name up
    preface: str = ""  # what the model is told ahead of the result
    extra_attributes: Attributes = field(default_factory=dict)  # for the span, once the call is answered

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


Ask = Callable[[ModelRequest], Coroutine[Any, Any, ModelReply]]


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
