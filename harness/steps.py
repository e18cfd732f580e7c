"""The requests that go through the seam, and their answers."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..core.messages import ToolCall
from .models import ModelReply, ModelRequest
from .tools import Tool

if TYPE_CHECKING:
    from .scope import Scope

Path = tuple[int, ...]


@dataclass(frozen=True)
class ToolRequest:
    call: ToolCall
    tool: Tool | None  # None if the model made the name up


@dataclass(frozen=True)
class ToolResult:
    content: str  # what the model is told
    error_type: str | None = None
    ran: bool = True  # False if the call never reached the function


Request = ModelRequest | ToolRequest
Answer = ModelReply | ToolResult


@dataclass(frozen=True)
class Step:
    """A request at its place in the task's tree. The place is given when it is issued, so timing never changes it."""

    scope: Scope
    path: Path
    request: Request


Proceed = Callable[[Step], Awaitable[Answer]]
Layer = Callable[[Step, Proceed], Awaitable[Answer]]


class LimitError(Exception):
    """The task must stop here, and return what it has."""


def path_text(path: Path) -> str:
    return ".".join(map(str, path))
