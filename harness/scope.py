"""`Scope`: one agent's part of a task, and everything that its loop or strategy can do.

The protocols and `BaseAgent` at the end of the file are the types of the objects that a scope is given. They let this
module avoid importing the modules that implement those objects, which import `Scope` themselves.
"""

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
    """One agent's part of a task: its conversation, tools and budget. A strategy takes a scope and returns the answer.

    Attributes:
        messages: The conversation so far, without the prompt's system message and examples.
        context: The task's user, conversation, metadata and trace id.
    """

    agent: BaseAgent
    pipeline: Pipeline
    prompt: Prompt
    model: Model
    fallbacks: list[Model]
    tools: dict[str, Tool]
    context: Context
    deps: Callable[[], Any]  # called when a tool first needs them, so never in a replay
    variables: dict[str, Any]
    messages: list[Message]
    on_text: Callable[[str], None] | None
    path: StepPath
    ledger: UsageLedger
    user_budget: Budget | None
    deadline: float | None  # on the monotonic clock
    run: object | None  # the task's `DurableRun`, if it keeps a journal; see `middleware.journal.durable_run`
    is_main_conversation: bool  # whether a person's instructions are added to this conversation
    transfers: frozenset[str]  # the names of the tools that hand the conversation to another agent
    listed: frozenset[str] = frozenset()  # the names of the tools that the allow list admitted
    flags: list[Flag] = field(default_factory=list)  # shared with branches
    screened_by: set[str] = field(default_factory=set)  # the names of the guards that ran; shared with branches
    branches: tuple[int, ...] = ()  # the levels of `path` whose number is that of a branch, not a step
    is_drafting: bool = False  # whether the model is writing a draft and not the final answer
    _issued: int = 0  # the number of steps and branches so far
    _states: dict[tuple[type, str | None], Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.opening = self.prompt.opening(self.variables)
        self.output = self.agent.output
        self.offer(self.tools)

    @property
    def user(self) -> str | None:
        """The user's id as text, whatever type the caller passed."""
        return None if self.context.user is None else str(self.context.user)

    def offer(self, tools: dict[str, Tool]) -> None:
        """Set the tools that the model is offered. The prompt's descriptions override the tools' own."""
        self.tools = tools
        self.specs = [
            dataclasses.replace(tool.spec, description=self.prompt.tools.get(name, tool.spec.description))
            for name, tool in tools.items()
        ]
        choice = self.agent.tool_choice
        self._forced = choice if tools and choice in (*tools, "required") else None  # a user may not have that tool

    async def ask_model(self) -> Message:
        """Get the model's next message, and append it to the conversation."""
        forced, self._forced = self._forced, None  # if every call were forced, the model could never answer
        reply = await self.pipeline.run_turn(self, self.request(forced))
        self.messages.append(reply.message)
        return reply.message

    def request(self, forced: str | None = None) -> ModelRequest:
        """Build the request for the conversation so far, before any middleware has changed it."""
        schema = schema_of(self.output) if self.output else None
        messages = [*self.opening, *self.messages]
        params, source = self.prompt.params, self._params_for
        return ModelRequest(self.model, messages, self.specs, params, forced, schema, self.on_text, params_for=source)

    @functools.cached_property
    def _params_for(self) -> Model:
        """The model that the prompt's parameters were written for.

        This differs from `self.model` if `Agent(model=...)` replaced the prompt's model with one from another provider.
        """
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
        """Make a side call, which is one model call outside the conversation, and return the model's message.

        `model` defaults to the scope's model, and `params` to the prompt's parameters.
        """
        model = model or self.model
        if params is None:
            params, params_for = self.prompt.params, self._params_for
        request = ModelRequest(
            model, messages, list(tools), params, None, output_schema, params_for=params_for or model
        )
        return (await self.pipeline.run_side_call(self, request)).message

    async def recorded(self, name: str, function: Callable[..., Any], /, **arguments: Any) -> Any:
        """Call a function whose result may vary, such as a clock or a search, and record the result as a step.

        A resume or a replay gets the recorded result, and does not call the function. No limit stops this step.

        Args:
            name: The step's name in the trace.
            function: The function, which may be async.
            **arguments: Its keyword arguments. They are recorded and compared, so keep them small.

        Returns:
            The function's result after a round trip through JSON.

        Raises:
            ChoreError: If the function raised. A resume or a replay raises it at the same step.
        """
        tool = InternalTool(name, functools.partial(function, **arguments))
        request = ToolRequest(ToolCall("", name, to_json(arguments)), tool)
        result = cast(ToolResult, await self.pipeline.run_internal_step(self, request))
        if result.error_type:
            raise ChoreError(f"{name}: {result.content.removeprefix('Error: ')}")
        return json.loads(result.content)

    def branch(self, messages: Sequence[Message] | None = None, *, read_only: bool = False) -> Scope:
        """Create a scope for work that may run in parallel.

        It has its own conversation, and shares this scope's budget.

        Args:
            messages: The branch's conversation. The default is a copy of this scope's.
            read_only: Offer only tools that change nothing and need no approval. Use it if the branch may be discarded.

        Returns:
            The new scope. Its text is not streamed.
        """
        child = copy.copy(self)
        child.path, child.messages = self.next_path(), list(self.messages if messages is None else messages)
        child.on_text, child.is_main_conversation, child._issued = None, False, 0
        child.ledger, child.branches = UsageLedger(Budget(), self.ledger), (*self.branches, len(child.path))
        inherited = self._states.items() if messages is None else ()
        child._states = {kind: _copy_state(state) for kind, state in inherited if dataclasses.is_dataclass(state)}
        if read_only:
            child.offer_only([name for name, tool in self.tools.items() if tool.only_reads])
        return child

    def adopt(self, branch: Scope) -> None:
        """Replace this scope's conversation with that of a branch, and continue from there.

        Args:
            branch: A scope that was created with `Scope.branch`.
        """
        self.messages[:], self._forced = branch.messages, branch._forced
        self._states |= branch._states

    def offer_only(self, names: Sequence[str]) -> None:
        """Withdraw every tool except those named."""
        self.tools = {name: self.tools[name] for name in names}
        self.specs = [spec for spec in self.specs if spec.name in self.tools]
        if not self.specs or self._forced not in ("required", *self.tools):
            self._forced = None

    async def call(self, tool: Tool, arguments: dict[str, Any]) -> ToolResult:
        """Call `tool` as a step, without a model asking for it, and return its result.

        The call and its result stay out of the conversation.
        """
        request = ToolRequest(ToolCall("", tool.name, to_json(arguments)), tool)
        return cast(ToolResult, await self.pipeline.run_step(self, request))

    async def run_tools(self, calls: list[ToolCall]) -> None:
        """Run tool calls in parallel and append their results to the conversation.

        If one call fails, the others still run to the end.
        """
        issued = [self.pipeline.run_step(self, ToolRequest(call, self.tools.get(call.name))) for call in calls]
        answers = await asyncio.gather(*issued, return_exceptions=True)
        await self.pipeline.append_tool_results(self, calls, answers)

    def state(self, kind: type[T], key: str | None = None) -> T:
        """Return this scope's instance of `kind`, creating it at first use.

        Middleware keeps its state between steps here. `key` distinguishes several instances of one class. A branch that
        continues the conversation gets a copy of each dataclass instance.
        """
        if (kind, key) not in self._states:
            self._states[kind, key] = kind()
        return cast(T, self._states[kind, key])

    def next_path(self) -> StepPath:
        """Allocate and return the path of this scope's next step or branch.

        A path is a position in the task. For example, (3, 1) is the first step nested in the third.
        """
        self._issued += 1
        return (*self.path, self._issued)

    def peek_path(self) -> StepPath:
        """Return the path that `next_path` would allocate."""
        return (*self.path, self._issued + 1)


def _copy_state(state: T) -> T:
    """Copy a middleware's state, and the containers in it, for a branch that continues the conversation."""
    copied = copy.copy(state)
    vars(copied).update(
        {key: value.copy() for key, value in vars(state).items() if type(value) in (list, dict, set, deque)}
    )
    return copied


class Pipeline(Protocol):
    """The functions through which a scope sends its requests. The module `pipeline` implements and documents them.

    A scope is given the pipeline instead of importing it. This lets middleware import `Scope` without an import cycle.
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
    def check(self, variables: Mapping[str, Any] | None = None) -> None:
        """Raise any configuration error that a task would raise before its first call."""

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

        `served` holds the tools fetched from the agent's MCP servers. If the agent has MCP servers and `served` is
        None, their tools are not known yet, and the result is empty.
        """

    @abstractmethod
    def agents_within(self) -> Sequence[BaseAgent]:
        """Return the agent's sub-agents and team members, at every depth."""

    @abstractmethod
    def target(self) -> str | None:
        """Return the `module:attribute` by which another process can import this agent.

        Return None for an agent defined in a script, because importing the script would run it.
        """
