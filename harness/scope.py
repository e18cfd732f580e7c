"""One agent's part of a task: all that its loop can do."""

from __future__ import annotations

import asyncio
import dataclasses
import itertools
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar, cast

from ..core.messages import Message, ToolCall, tool_message
from .durable.run import DurableRun
from .ledger import Budget, Ledger
from .models import Model, ModelReply, ModelRequest
from .output import schema_of
from .prompts import Prompt
from .seam import perform
from .steps import Answer, LimitError, Path, Request, Step, ToolRequest, ToolResult
from .tools import Context, Tool

if TYPE_CHECKING:
    from .agent import Agent

T = TypeVar("T")


@dataclass
class Scope:
    agent: Agent
    prompt: Prompt
    model: Model
    fallbacks: list[Model]
    tools: dict[str, Tool]
    context: Context
    deps: Callable[[], Any]  # made when a tool first needs them, which in a replay is never
    variables: dict[str, Any]
    messages: list[Message]  # the conversation so far, without the prompt's opening
    on_text: Callable[[str], None] | None
    path: Path
    ledger: Ledger
    user_budget: Budget | None
    deadline: float | None  # on the monotonic clock
    run: DurableRun | None
    _numbers: itertools.count[int] = field(default_factory=lambda: itertools.count(1))
    _states: dict[type, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._opening = self.prompt.opening(self.variables)
        self._specs = [
            dataclasses.replace(tool.spec, description=self.prompt.tools.get(name, tool.spec.description))
            for name, tool in self.tools.items()
        ]
        self._forced = self.agent.tool_choice

    async def ask_model(self) -> Message:
        """The model's next message, which joins the conversation."""
        forced, self._forced = self._forced, None  # forcing every call would leave no way to answer
        schema = schema_of(self.agent.output) if self.agent.output else None
        messages = [*self._opening, *self.messages]
        request = ModelRequest(self.model, messages, self._specs, self.prompt.params, forced, schema, self.on_text)
        reply = cast(ModelReply, await self._issue(request))
        self.messages.append(reply.message)
        return reply.message

    async def run_tools(self, calls: list[ToolCall]) -> None:
        """Run calls in parallel. Each gets a result in the conversation, and none is cut off by another's failure."""
        issued = [self._issue(ToolRequest(call, self.tools.get(call.name))) for call in calls]
        answers = await asyncio.gather(*issued, return_exceptions=True)
        for call, answer in zip(calls, answers, strict=True):
            content = answer.content if isinstance(answer, ToolResult) else f"Error: this call did not finish. {answer}"
            self.messages.append(tool_message(call.id, content))
        if failures := [answer for answer in answers if isinstance(answer, BaseException)]:
            raise min(failures, key=lambda failure: isinstance(failure, LimitError))  # a wait comes before a limit

    def state(self, kind: type[T]) -> T:
        """What one layer remembers between this scope's steps."""
        if kind not in self._states:
            self._states[kind] = kind()
        return cast(T, self._states[kind])

    def _issue(self, request: Request) -> Awaitable[Answer]:
        return perform(Step(request, self, (*self.path, next(self._numbers))))
