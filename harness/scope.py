"""One agent's part of a task: all that its loop can do."""

from __future__ import annotations

import asyncio
import copy
import dataclasses
import functools
import json
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar, cast

from ..core.jsontext import to_json
from ..core.messages import Message, ToolCall
from ..versions import Prompt
from .budget import Budget, UsageLedger
from .durable.run import DurableRun
from .guards.enforcement import append_tool_results
from .guards.guard import Flag
from .middleware.unfinished_replies import finish_side_call
from .models import Model, ModelReply, ModelRequest
from .models.base import ToolSpec
from .models.providers import model_named
from .output import schema_of
from .pipeline import TURN_MIDDLEWARE, perform, perform_chore
from .requests import Answer, Ask, ChoreError, Request, StepPath, ToolRequest, ToolResult
from .run_mode import current_replay
from .step import Step, TurnMiddleware
from .tools.base import Context, InternalTool, Tool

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
    path: StepPath
    ledger: UsageLedger
    user_budget: Budget | None
    deadline: float | None  # on the monotonic clock
    run: DurableRun | None
    leads: bool  # whether its conversation is the task's, which a person's instructions join
    transfers: frozenset[str]  # those of its tools that hand the conversation to another agent
    listed: frozenset[str] = frozenset()  # those of its tools that an allow list let in
    flags: list[Flag] = field(default_factory=list)  # shared with its branches, as is the next
    screened_by: set[str] = field(default_factory=set)  # the guards that have checked a text
    branches: tuple[int, ...] = ()  # the depths at which its path names a branch
    is_drafting: bool = False  # whether what the model writes is something short of the answer
    _issued: int = 0
    _states: dict[tuple[type, str | None], Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.opening = self.prompt.opening(self.variables)
        self.output = self.agent.output
        self.offer(self.tools)

    @property
    def user(self) -> str | None:
        """As text, whatever kind of id the caller gave."""
        return None if self.context.user is None else str(self.context.user)

    def offer(self, tools: dict[str, Tool]) -> None:
        self.tools = tools
        self.specs = [
            dataclasses.replace(tool.spec, description=self.prompt.tools.get(name, tool.spec.description))
            for name, tool in tools.items()
        ]
        choice = self.agent.tool_choice
        self._forced = choice if tools and choice in (*tools, "required") else None  # a user may lack that tool

    async def ask_model(self) -> Message:
        """The model's next message, which joins the conversation."""
        forced, self._forced = self._forced, None  # forcing every call would leave no way to answer
        request = self.request(forced)
        ask: Ask = self._complete
        for layer in reversed(TURN_MIDDLEWARE):
            ask = functools.partial(_take_turn, layer, self, ask)
        reply = await ask(request)
        self.messages.append(reply.message)
        return reply.message

    def request(self, forced: str | None = None) -> ModelRequest:
        """The conversation as it stands, before any layer has reshaped it."""
        schema = schema_of(self.output) if self.output else None
        messages = [*self.opening, *self.messages]
        params, source = self.prompt.params, self._params_for
        return ModelRequest(self.model, messages, self.specs, params, forced, schema, self.on_text, params_for=source)

    @functools.cached_property
    def _params_for(self) -> Model:
        """The model that the prompt's parameters were written for, which `Agent(model=...)` may have replaced."""
        named = model_named(self.prompt.model) if self.prompt.model and self.prompt.params else self.model
        return self.model if named.provider == self.model.provider else named

    async def ask(
        self,
        messages: list[Message],
        *,
        tools: Sequence[ToolSpec] = (),
        model: Model | None = None,
        params: dict[str, Any] | None = None,
        params_for: Model | None = None,
        output_schema: dict[str, Any] | None = None,
    ) -> Message:
        """One model call aside from the conversation. The prompt's model and parameters are the defaults."""
        model = model or self.model
        if params is None:
            params, params_for = self.prompt.params, self._params_for
        request = ModelRequest(
            model, messages, list(tools), params, None, output_schema, params_for=params_for or model
        )
        return (await finish_side_call(request, self._complete_aside)).message

    async def recorded(self, name: str, function: Callable[..., Any], /, **arguments: Any) -> Any:
        """Call a function that is not repeatable, as a step. A resume and a replay get its result, and do not call it.

        The arguments are recorded and compared, so keep them small. The result comes back through JSON.
        """
        chore = InternalTool(name, functools.partial(function, **arguments))
        request = ToolRequest(ToolCall("", name, to_json(arguments)), chore)
        result = cast(ToolResult, await perform_chore(Step(request, self, self._next_path())))
        if result.error_type:
            raise ChoreError(f"{name}: {result.content.removeprefix('Error: ')}")
        return json.loads(result.content)

    def is_replayed_next(self, name: str) -> bool | None:
        """Whether a replay's next step is this recorded one. None where no recording has that step.

        It serves a step that is taken only now and then, which a fork's other prompt must not move.
        """
        played = replay.played_at((*self.path, self._issued + 1)) if (replay := current_replay()) else None
        return None if played is None else played == name

    def branch(self, messages: Sequence[Message] | None = None, *, read_only: bool = False) -> Scope:
        """A scope for work that may run beside this one's. It has its own conversation, and the same budget.

        A branch that may be dropped is `read_only`, and has no tool that could change anything.
        """
        child = copy.copy(self)
        child.path, child.messages = self._next_path(), list(self.messages if messages is None else messages)
        child.on_text, child.leads, child._issued = None, False, 0
        child.ledger, child.branches = UsageLedger(Budget(), self.ledger), (*self.branches, len(child.path))
        inherited = self._states.items() if messages is None else ()
        child._states = {kind: _forked(state) for kind, state in inherited if dataclasses.is_dataclass(state)}
        if read_only:
            child.offer_only([name for name, tool in self.tools.items() if tool.only_reads])
        return child

    def adopt(self, branch: Scope) -> None:
        """Go on from where a branch has got to."""
        self.messages[:], self._forced = branch.messages, branch._forced
        self._states |= branch._states

    def offer_only(self, names: Sequence[str]) -> None:
        self.tools = {name: self.tools[name] for name in names}
        self.specs = [spec for spec in self.specs if spec.name in self.tools]
        if not self.specs or self._forced not in ("required", *self.tools):
            self._forced = None

    async def call(self, tool: Tool, arguments: dict[str, Any]) -> ToolResult:
        """One call that no model asked for, outside the conversation."""
        return cast(ToolResult, await self._issue(ToolRequest(ToolCall("", tool.name, to_json(arguments)), tool)))

    async def run_tools(self, calls: list[ToolCall]) -> None:
        """Run calls in parallel. Each gets a result in the conversation, and none is cut off by another's failure."""
        issued = [self._issue(ToolRequest(call, self.tools.get(call.name))) for call in calls]
        answers = await asyncio.gather(*issued, return_exceptions=True)
        await append_tool_results(self, calls, answers)

    def state(self, kind: type[T], key: str | None = None) -> T:
        """What one layer remembers between this scope's steps. With `key`, it can have several of a kind."""
        if (kind, key) not in self._states:
            self._states[kind, key] = kind()
        return cast(T, self._states[kind, key])

    async def _complete(self, request: ModelRequest) -> ModelReply:
        return cast(ModelReply, await self._issue(request))

    async def _complete_aside(self, request: ModelRequest) -> ModelReply:
        return cast(ModelReply, await perform(Step(request, self, self._next_path(), aside=True)))

    def _issue(self, request: Request) -> Awaitable[Answer]:
        return perform(Step(request, self, self._next_path()))

    def _next_path(self) -> StepPath:
        self._issued += 1
        return (*self.path, self._issued)


def _forked(state: T) -> T:
    """What a layer knows of the conversation so far, for a branch that goes on from there."""
    fork = copy.copy(state)
    vars(fork).update({key: held.copy() for key, held in vars(state).items() if type(held) in (list, dict, set, deque)})
    return fork


async def _take_turn(layer: TurnMiddleware, scope: Scope, ask: Ask, request: ModelRequest) -> ModelReply:
    return await layer(scope, request, ask)


Strategy = Callable[["Scope"], Awaitable[Any]]
