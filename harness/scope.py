"""One agent's part of a task: all that its loop can do."""

from __future__ import annotations

import asyncio
import copy
import dataclasses
import functools
import json
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, cast

from ..core.jsontext import to_json
from ..core.messages import Message, ToolCall
from ..tracing.span import Attributes
from ..versions import Prompt
from .budget import Budget, UsageLedger
from .models import Model, ModelReply, ModelRequest
from .models.base import ToolSpec
from .models.providers import model_named
from .output import schema_of
from .requests import Answer, ChoreError, StepPath, ToolRequest, ToolResult
from .task import Action, Flag, Place, Result, TaskCall
from .tools.base import Context, InternalTool, Tool

if TYPE_CHECKING:
    from os import PathLike

    from pydantic import BaseModel

    from ..versions.lookup import PromptRef
    from .tools.mcp_server import MCPServer

T = TypeVar("T")

Strategy = Callable[["Scope"], Awaitable[Any]]
AllowList = Collection[str] | Mapping[str, Collection[str]] | Callable[..., Iterable[str]]


@dataclass
class Scope:
    agent: BaseAgent
    pipeline: Pipeline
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
    run: object | None  # the task's `DurableRun`, if it keeps a journal; see `middleware.journal.durable_run`
    is_main_conversation: bool  # whether its conversation is the task's, which a person's instructions join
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
        reply = await self.pipeline.run_turn(self, self.request(forced))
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
        return (await self.pipeline.run_side_call(self, request)).message

    async def recorded(self, name: str, function: Callable[..., Any], /, **arguments: Any) -> Any:
        """Call a function that is not repeatable, as a step. A resume and a replay get its result, and do not call it.

        The arguments are recorded and compared, so keep them small. The result comes back through JSON.
        """
        tool = InternalTool(name, functools.partial(function, **arguments))
        request = ToolRequest(ToolCall("", name, to_json(arguments)), tool)
        result = cast(ToolResult, await self.pipeline.run_internal_step(self, request))
        if result.error_type:
            raise ChoreError(f"{name}: {result.content.removeprefix('Error: ')}")
        return json.loads(result.content)

    def branch(self, messages: Sequence[Message] | None = None, *, read_only: bool = False) -> Scope:
        """A scope for work that may run beside this one's. It has its own conversation, and the same budget.

        A branch that may be dropped is `read_only`, and has no tool that could change anything.
        """
        child = copy.copy(self)
        child.path, child.messages = self.next_path(), list(self.messages if messages is None else messages)
        child.on_text, child.is_main_conversation, child._issued = None, False, 0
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
        request = ToolRequest(ToolCall("", tool.name, to_json(arguments)), tool)
        return cast(ToolResult, await self.pipeline.run_step(self, request))

    async def run_tools(self, calls: list[ToolCall]) -> None:
        """Run calls in parallel. Each gets a result in the conversation, and none is cut off by another's failure."""
        issued = [self.pipeline.run_step(self, ToolRequest(call, self.tools.get(call.name))) for call in calls]
        answers = await asyncio.gather(*issued, return_exceptions=True)
        await self.pipeline.append_tool_results(self, calls, answers)

    def state(self, kind: type[T], key: str | None = None) -> T:
        """What one layer remembers between this scope's steps. With `key`, it can have several of a kind."""
        if (kind, key) not in self._states:
            self._states[kind, key] = kind()
        return cast(T, self._states[kind, key])

    def next_path(self) -> StepPath:
        """Allocate the path of this scope's next step or branch."""
        self._issued += 1
        return (*self.path, self._issued)

    def peek_path(self) -> StepPath:
        """Return the path that `next_path` would allocate."""
        return (*self.path, self._issued + 1)


def _forked(state: T) -> T:
    """What a layer knows of the conversation so far, for a branch that goes on from there."""
    fork = copy.copy(state)
    vars(fork).update({key: held.copy() for key, held in vars(state).items() if type(held) in (list, dict, set, deque)})
    return fork


class Pipeline(Protocol):
    """What a scope sends its requests through. The module `pipeline` implements this, and documents each function.

    A scope is given the pipeline and does not import it, so that middleware can import `Scope`.
    """

    async def run_turn(self, scope: Scope, request: ModelRequest) -> ModelReply: ...

    async def run_side_call(self, scope: Scope, request: ModelRequest) -> ModelReply: ...

    def run_step(self, scope: Scope, request: ToolRequest) -> Awaitable[Answer]: ...

    def run_internal_step(self, scope: Scope, request: ToolRequest) -> Awaitable[Answer]: ...

    async def run_embedding(
        self,
        scope: Scope,
        request: ModelRequest,
        send: Callable[[Attributes], Awaitable[Attributes]],
        *,
        retries: int,
        past_limits: bool,
    ) -> None: ...

    async def append_tool_results(
        self, scope: Scope, calls: list[ToolCall], answers: list[Answer | BaseException]
    ) -> None: ...


class TextGuard(Protocol):
    """A check on an agent's input, tool results or output. `Guard` implements this."""

    name: str
    action: Action

    @property
    def on(self) -> Sequence[str]: ...

    async def inspect(self, scope: Scope, place: Place, text: str) -> dict[str, str]: ...


class BaseAgent(ABC):
    """The part of `Agent` that a running task uses. `Agent` documents the attributes.

    `Agent` imports the whole harness, so the rest of the harness refers to this class instead.
    """

    name: str
    prompt: PromptRef | None
    fallback_prompt: str | PathLike[str] | None
    model: str | Model | None
    servers: list[MCPServer]
    allow_tools: AllowList | None
    guards: Sequence[TextGuard]
    deps: Callable[[], Any] | None
    output: type[BaseModel] | None
    tool_choice: str | None
    accept: Callable[..., Any] | None
    retries: int
    max_steps: int | None
    max_tokens: int | None
    max_usd: float | None
    max_seconds: float | None
    max_step_seconds: float | None
    user_budget: Budget | None
    detect_loops: bool
    durable: bool

    @abstractmethod
    async def run_call(self, call: TaskCall) -> Result:
        """Run one task with the given arguments."""

    @property
    @abstractmethod
    def inline_prompt(self) -> Prompt:
        """The prompt made from `instructions`, for an agent that names no prompt."""

    @abstractmethod
    def models_for(self, prompt: Prompt) -> list[Model]:
        """Return the model to use with `prompt`, followed by its fallbacks."""

    @abstractmethod
    def strategy_for(self, prompt: Prompt) -> Strategy:
        """Return the strategy that the agent or the prompt names."""

    @abstractmethod
    def tools_for(self, prompt: Prompt, served: Iterable[Tool] | None = None) -> dict[str, Tool]:
        """Return the tools to offer with `prompt`, by name.

        `served` holds the tools of the agent's MCP servers. An agent with servers has no tools until that is given.
        """

    @abstractmethod
    def agents_within(self) -> Sequence[BaseAgent]:
        """Return the agent's sub-agents and team members, at every depth."""

    @abstractmethod
    def target(self) -> str | None:
        """Return the `module:attribute` by which another process can import this agent.

        Return None for an agent defined in a script, because importing the script would run it.
        """
