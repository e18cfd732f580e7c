"""An agent: a prompt, a model and tools."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from ..core.backend import current_backend, use
from ..core.concurrency import run_on_persistent_loop, run_sync
from ..core.errors import CheckreinError
from ..core.messages import Message
from ..core.targets import load_target
from ..versions.lookup import PromptRef, select_version
from ..versions.prompt import Prompt
from .budget import Budget, check_limits
from .durable.admin import TaskAdmin
from .durable.records import check_not_ended
from .guards.guard import Guard
from .middleware.permissions import check_allow_list, merge_tools
from .middleware.routing import routed_models
from .models import Model
from .models.providers import model_named
from .run import resume_task, run_task
from .scope import AllowList, BaseAgent, Strategy
from .step import running_step
from .strategies.registry import strategy_named
from .task import Result, TaskCall
from .tools.base import SubAgent, Tool
from .tools.mcp_server import MCPServer

if TYPE_CHECKING:
    from pydantic import BaseModel


class Agent(BaseAgent):
    """Give either `prompt` (a version, a label or a file) or `instructions` (a template).

    `fallback_prompt` is a file to use where the registry has never been reached.
    `model` replaces the model that the prompt names. `deps` makes a task's dependencies where the caller passes none.
    `output` is a pydantic model that the answer must fit. `tool_choice`, a tool's name or "required", forces the first
    model call to use a tool. `retries` counts the further tries of a failed model call, after which each of
    `fallback_models` has its turn. The `max_` limits are for one task, and `user_budget` is for a user and a day.
    `allow_tools` is a list of the tools on offer, such a list by user, or a function that gives one.
    A `durable` agent keeps a journal, so that its tasks can wait for people and be resumed.
    `strategy`, a name or a function, is the way of working where the prompt names none.
    `accept` says whether the cheap reply of the prompt's cascade will do.
    """

    guards: list[Guard]
    _module: str

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        made = super().__new__(cls)
        made._module = sys._getframe(1).f_globals.get("__name__", "__main__")  # the caller's, of a subclass too
        return made

    def __init__(
        self,
        name: str,
        *,
        prompt: PromptRef | None = None,
        fallback_prompt: str | PathLike[str] | None = None,
        instructions: str | None = None,
        model: str | Model | None = None,
        tools: Iterable[Callable[..., Any] | Agent | MCPServer] = (),
        allow_tools: AllowList | None = None,
        guards: Iterable[Guard] = (),
        description: str | None = None,
        deps: Callable[[], Any] | None = None,
        output: type[BaseModel] | None = None,
        tool_choice: str | None = None,
        strategy: str | Strategy | None = None,
        accept: Callable[..., Any] | None = None,
        retries: int = 3,
        fallback_models: str | Model | Iterable[str | Model] = (),
        max_steps: int | None = 50,
        max_tokens: int | None = None,
        max_usd: float | None = None,
        max_seconds: float | None = None,
        max_step_seconds: float | None = None,
        user_budget: Budget | None = None,
        detect_loops: bool = True,
        durable: bool = True,
    ) -> None:
        if prompt is not None and instructions is not None:
            raise CheckreinError(f"The agent {name} has both `prompt` and `instructions`. Give one of them.")
        self.name, self.prompt, self.instructions, self.model = name, prompt, instructions, model
        self.description, self.deps, self.output, self.tool_choice = description, deps, output, tool_choice
        self.retries, self.fallback_prompt = retries, fallback_prompt
        self.fallback_models = [fallback_models] if isinstance(fallback_models, str | Model) else list(fallback_models)
        self.max_steps, self.max_tokens, self.max_usd = max_steps, max_tokens, max_usd
        self.max_seconds, self.max_step_seconds, self.user_budget = max_seconds, max_step_seconds, user_budget
        self.detect_loops, self.durable = detect_loops, durable
        self._check_limits()
        self.strategy, self.accept = strategy, accept
        self.allow_tools, self.guards = allow_tools, list(guards)
        if not all(isinstance(guard, Guard) for guard in self.guards):
            raise CheckreinError(f"The agent {name} has a guard that is no Guard. Write Guard(your_function).")
        self.servers: list[MCPServer] = []
        self._sub_agents: list[Agent] = []
        self._tools: dict[str, Tool] = {}
        for given in tools:
            self.servers.append(given) if isinstance(given, MCPServer) else self._add_tool(given)
        if not self.servers:
            self._check_names(self._tools)

    def __repr__(self) -> str:
        return f"Agent({self.name!r})"

    def run(
        self,
        input: Any,
        *,
        user: str | None = None,
        conversation: str | None = None,
        history: Sequence[Message] = (),
        variables: Mapping[str, Any] | None = None,
        metadata: Mapping[str, Any] | None = None,
        deps: Any = None,
        on_text: Callable[[str], None] | None = None,
    ) -> Result:
        """Run one task. A model's failure or a limit is in the result; only a mistake in the set-up raises.

        `on_text` gets the model's words as they stream in.
        """
        call = TaskCall(input, user, conversation, history, variables, metadata, deps, on_text)
        return run_sync(run_task(self, call), run_on_persistent_loop)

    async def arun(
        self,
        input: Any,
        *,
        user: str | None = None,
        conversation: str | None = None,
        history: Sequence[Message] = (),
        variables: Mapping[str, Any] | None = None,
        metadata: Mapping[str, Any] | None = None,
        deps: Any = None,
        on_text: Callable[[str], None] | None = None,
    ) -> Result:
        """`run`, for async code."""
        return await run_task(self, TaskCall(input, user, conversation, history, variables, metadata, deps, on_text))

    def resume(self, trace_id: str, *, deps: Any = None, on_text: Callable[[str], None] | None = None) -> Result:
        """Go on with a task that was suspended or interrupted. No finished step runs again."""
        return run_sync(self.aresume(trace_id, deps=deps, on_text=on_text), run_on_persistent_loop)

    async def aresume(self, trace_id: str, *, deps: Any = None, on_text: Callable[[str], None] | None = None) -> Result:
        """`resume`, for async code."""
        return await resume_task(self, trace_id, deps=deps, on_text=on_text)

    def check(self, variables: Mapping[str, Any] | None = None) -> None:
        """Raise what a task would raise before its first call: an unknown version, a missing key, a bad tool.

        With `variables`, also a variable that the template lacks.
        """
        prompt = self.inline_prompt if self.prompt is None else select_version(self.prompt)
        self.strategy_for(prompt)
        for model in (*self.models_for(prompt), *routed_models(prompt)):
            model.check()
        for each in self.tools_for(prompt, self._served()).values():
            _ = each.spec
        for guard in self.guards:
            guard.prepare()
        if variables is not None:
            prompt.render(**variables)
        for agent in self._sub_agents:
            agent.check(variables)

    def write_tools(self) -> list[str]:
        """The tools, its sub-agents' too, whose effect is "write"."""
        own = [each.name for each in (*self._tools.values(), *self._served()) if each.options.effect == "write"]
        return list(dict.fromkeys([*own, *(name for agent in self._sub_agents for name in agent.write_tools())]))

    # The rest serves the harness, and is no part of the public interface.

    async def run_call(self, call: TaskCall) -> Result:
        return await run_task(self, call)

    @property
    def inline_prompt(self) -> Prompt:
        return Prompt(self.name, "inline", self.instructions or "")

    def models_for(self, prompt: Prompt) -> list[Model]:
        model = self.model or prompt.model
        if model is None:
            raise CheckreinError(
                f"The agent {self.name} has no model. Name one in its prompt's front matter or in Agent(model=...), "
                "such as openai:gpt-4o-mini."
            )
        return [model_named(each) if isinstance(each, str) else each for each in (model, *self.fallback_models)]

    def strategy_for(self, prompt: Prompt) -> Strategy:
        if self.strategy is None:
            return strategy_named(prompt.strategy, f"The prompt {prompt.ref}")
        if prompt.strategy != "react":
            raise CheckreinError(
                f"The prompt {prompt.ref} names the strategy {prompt.strategy}, and so does Agent(strategy=...) "
                f"of {self.name}. Leave that argument out."
            )
        return self.strategy if callable(self.strategy) else strategy_named(self.strategy, f"The agent {self.name}")

    def agents_within(self) -> list[Agent]:
        return [each for agent in self._sub_agents for each in (agent, *agent.agents_within())]

    def only_reads(self) -> bool:
        own = (each for each in self._tools.values() if not isinstance(each, SubAgent))
        below = (agent.only_reads() for agent in self._sub_agents)
        return not self.servers and all(each.only_reads for each in own) and all(below)

    def tools_for(self, prompt: Prompt, served: Iterable[Tool] | None = None) -> dict[str, Tool]:
        if self.servers and served is None:
            return {}
        tools = merge_tools(self.name, self._tools, served or ())
        if self.servers:
            self._check_names(tools)
        if unknown := {*prompt.tools, *(prompt.only_tools or ())} - set(tools):
            raise CheckreinError(
                f"The prompt {prompt.ref} names tools that the agent {self.name} lacks: {', '.join(sorted(unknown))}. "
                f"The agent has: {', '.join(tools) or 'none'}."
            )
        return tools if prompt.only_tools is None else {name: tools[name] for name in prompt.only_tools}

    def target(self) -> str | None:
        module = getattr(sys.modules.get(self._module), "__dict__", {})
        name = next((name for name, value in list(module.items()) if value is self), None)
        if name is None or "__file__" not in module or self._module == "__main__":
            return None
        return f"{self._module if module['__package__'] else module['__file__']}:{name}"

    def _served(self) -> list[Tool]:
        return [each for server in self.servers for each in server.tools_now()]

    def _check_limits(self) -> None:
        owner = f"the agent {self.name}"
        check_limits(owner, **{name: limit for name, limit in vars(self).items() if name.startswith("max_")})
        if not isinstance(self.retries, int) or self.retries < 0:
            raise CheckreinError(f"The `retries` of {owner} is {self.retries!r}. Give a whole number from 0 up.")
        if not isinstance(self.user_budget, Budget | None):
            raise CheckreinError(f"The `user_budget` of {owner} is {self.user_budget!r}. Write Budget(usd=2).")

    def _check_names(self, tools: Mapping[str, Tool]) -> None:
        if (choice := self.tool_choice) not in (None, "required", *tools):
            raise CheckreinError(f'The agent {self.name} has no tool {choice}. Name one of its tools, or "required".')
        check_allow_list(self.name, self.allow_tools, tools)

    def _add_tool(self, given: Callable[..., Any] | Agent) -> None:
        if isinstance(given, Agent):
            self._sub_agents.append(given)
        made = _as_tool(given) if isinstance(given, Agent) else Tool(given)
        if self._tools.setdefault(made.name, made) is not made:
            raise CheckreinError(f"The agent {self.name} has two tools named {made.name}. Rename one.")


def _as_tool(agent: Agent) -> SubAgent:
    async def delegate(input: str) -> Any:
        step = running_step.get()
        assert step is not None
        scope, context = step.scope, step.scope.context
        call = TaskCall(input, context.user, context.conversation, (), scope.variables, context.metadata)
        result = await run_task(agent, call)
        if result.status != "completed":
            raise RuntimeError(f"The agent {agent.name} {result.status}. {result.reason}")
        return result.output

    delegate.__doc__ = agent.description or f"Give a task to the agent {agent.name}, and get its answer."
    return SubAgent(delegate, agent)


def load_task_agent(trace_id: str, target: str | None) -> Agent:
    """Load the agent that a task began on. A server's or a key's word is trusted only within the current folder."""
    record = use(TaskAdmin).task(trace_id)
    check_not_ended(record.trace_id, record.status)
    is_own_word = current_backend().trusts_stored_code and not record.key_name
    is_trusted = record.target and (is_own_word or _is_here(record.target))
    if not target and not is_trusted:
        known = f"; it began on {record.target}" if record.target else ""
        raise CheckreinError(f"Say where the agent {record.agent} is, with --target module:attribute{known}.")
    agent = load_target(target or str(record.target))
    if not isinstance(agent, Agent) or agent.name != record.agent:
        raise CheckreinError(f"{target or record.target} is not the Agent {record.agent}. Name that with --target.")
    return agent


def _is_here(target: str) -> bool:
    place = target.rpartition(":")[0]
    file = Path(place if place.endswith(".py") else place.replace(".", "/") + ".py").resolve()
    return file.is_file() and file.is_relative_to(Path.cwd().resolve())
