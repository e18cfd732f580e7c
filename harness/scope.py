"""One agent's part of a task: all that its loop can do."""

from __future__ import annotations

import asyncio
import dataclasses
import itertools
from collections.abc import Awaitable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, cast

from ..core.messages import Message, ToolCall, tool_message
from .ledger import Ledger
from .models import Model, ModelReply, ModelRequest
from .prompts import Prompt
from .seam import perform
from .steps import Answer, Path, Request, Step, ToolRequest, ToolResult
from .tools import Context, Tool

if TYPE_CHECKING:
    from .agent import Agent


@dataclass
class Scope:
    agent: Agent
    prompt: Prompt
    model: Model
    tools: dict[str, Tool]
    context: Context
    ledger: Ledger
    path: Path
    variables: dict[str, Any]
    messages: list[Message]  # the conversation so far, without the prompt's opening
    _numbers: itertools.count[int] = field(default_factory=lambda: itertools.count(1))

    def __post_init__(self) -> None:
        self._opening = self.prompt.opening(self.variables)
        self._specs = [
            dataclasses.replace(tool.spec, description=self.prompt.tools.get(name, tool.spec.description))
            for name, tool in self.tools.items()
        ]

    async def ask_model(self) -> Message:
        """The model's next message, which joins the conversation."""
        request = ModelRequest(self.model, [*self._opening, *self.messages], self._specs, self.prompt.params)
        reply = cast(ModelReply, await self._issue(request))
        self.messages.append(reply.message)
        return reply.message

    async def run_tools(self, calls: list[ToolCall]) -> None:
        """Run calls in parallel. Each gets a result in the conversation, and none is cut off by another's failure."""
        issued = [self._issue(ToolRequest(call, self.tools.get(call.name))) for call in calls]
        answers = await asyncio.gather(*issued, return_exceptions=True)
        for call, answer in zip(calls, answers, strict=True):
            content = answer.content if isinstance(answer, ToolResult) else f"Error: this call did not run. {answer}"
            self.messages.append(tool_message(call.id, content))
        if failure := next((answer for answer in answers if isinstance(answer, BaseException)), None):
            raise failure

    def _issue(self, request: Request) -> Awaitable[Answer]:
        return perform(Step(self, (*self.path, next(self._numbers)), request))
