"""`Agent`: a prompt, a model and tools, with the limits that apply to its tasks. `run.py` runs the tasks."""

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
    """An LLM agent. Every task that it runs is traced, and can be replayed.

    Args:
        name: The agent's name in traces and reports.
        prompt: A prompt version (`name@1.0.0`), a label (`name@production`), a file's path or a `Prompt`. Give this or
            `instructions`.
        fallback_prompt: A prompt file to use if the registry cannot be reached and this process has never reached it.
        instructions: A prompt template, for an agent that has no `prompt`.
        model: A model or its name, such as `openai:gpt-6-luna`. It overrides the model that the prompt names.
        tools: Functions, MCP servers, and other agents to offer as sub-agents.
        allow_tools: Which tools to offer. Give a list of tool names, a mapping from each user to a list, or a function
            that returns a list. The function may take the parameters `user` and `metadata`. A tool name may contain the
            wildcard `*`. In a mapping, the key `"*"` applies to every user who is not listed.
        guards: Checks on the input, tool results and output.
        description: What the agent does. Another agent's model sees this when it can call or hand over to this one.
        deps: A factory for the tools' dependencies, used when the caller passes none.
        output: A pydantic model that the answer must fit. An invalid answer goes back to the model up to twice.
        tool_choice: The name of a tool that the model must call in its first reply. With `"required"`, it must call a
            tool, but may choose which.
        strategy: How the agent works through a task: a strategy's name, or a function. Give it only if the prompt names
            no strategy. The default is the plain loop of model calls and tool calls.
        accept: A function that decides whether to accept the cheap model's reply in the prompt's cascade.
        retries: How many times to retry a model call after an outage or a rate limit.
        fallback_models: Models to try in order when a model call still fails.
        max_steps: The most model and tool calls in one task.
        max_tokens: The limit on one task's input and output tokens. It is checked only before each step, so a task can
            exceed it.
        max_usd: The limit on one task's cost in dollars. It is checked only before each step, so a task can exceed it.
        max_seconds: The time limit of one task. It restarts on a resume.
        max_step_seconds: The time limit of one model or tool call.
        user_budget: Limits on what each user may use in one UTC day, counted across all processes and agents.
        detect_loops: Whether to warn, and then stop, a model that repeats its tool calls.
        durable: Whether to keep a journal, so that a task can wait for approval and be resumed.

    Raises:
        CheckreinError: If the arguments conflict, a limit is invalid, or two tools have the same name.
    """

    guards: list[Guard]
    _module: str

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        agent = super().__new__(cls)
        agent._module = sys._getframe(1).f_globals.get("__name__", "__main__")  # the module that creates the agent
        return agent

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
            raise CheckreinError(f"The agent {name} has a guard that is not a Guard. Write Guard(your_function).")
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
        """Run one task and wait for its result.

        This also works where an event loop is already running, as in a notebook.

        Args:
            input: The task. Text, or a list of content parts such as images, goes to the model unchanged. Any other
                value is sent as JSON.
            user: The id of the user. It is recorded on the trace, and selects the memory, daily budget and canary arm.
            conversation: The id of the conversation, which is recorded on the trace.
            history: Earlier messages, such as the `messages` of the previous result.
            variables: Values for the prompt template.
            metadata: Key-value pairs to record on the trace. Tools can read them from their `Context`.
            deps: Anything that the tools need, which they get as `Context.deps`. It is never recorded.
            on_text: A callback that receives the text of the model as it streams.

        Returns:
            The result. If a model fails or a limit is reached, its `status` and `reason` say so, and nothing is raised.

        Raises:
            CheckreinError: If the agent is misconfigured, such as with an unknown prompt version or a missing API key.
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
        """Run one task from async code.

        Args:
            input: The task. Text, or a list of content parts such as images, goes to the model unchanged. Any other
                value is sent as JSON.
            user: The id of the user. It is recorded on the trace, and selects the memory, daily budget and canary arm.
            conversation: The id of the conversation, which is recorded on the trace.
            history: Earlier messages, such as the `messages` of the previous result.
            variables: Values for the prompt template.
            metadata: Key-value pairs to record on the trace. Tools can read them from their `Context`.
            deps: Anything that the tools need, which they get as `Context.deps`. It is never recorded.
            on_text: A callback that receives the text of the model as it streams.

        Returns:
            The result. If a model fails or a limit is reached, its `status` and `reason` say so, and nothing is raised.

        Raises:
            CheckreinError: If the agent is misconfigured, such as with an unknown prompt version or a missing API key.
        """
        return await run_task(self, TaskCall(input, user, conversation, history, variables, metadata, deps, on_text))

    def resume(self, trace_id: str, *, deps: Any = None, on_text: Callable[[str], None] | None = None) -> Result:
        """Continue a task that was suspended or interrupted.

        Finished steps are answered from the journal, not run again.

        Args:
            trace_id: The trace id of the task, or a unique prefix of it.
            deps: The dependencies for the tools. They are not saved, so pass them again unless the agent has a `deps`
                factory.
            on_text: A callback that receives the text of the model as it streams.

        Returns:
            The result, which is `suspended` again if the task still has to wait.

        Raises:
            CheckreinError: If the task is unknown, has ended or is running elsewhere, or if a step differs from the
                first run because the code or the prompt has changed.
        """
        return run_sync(self.aresume(trace_id, deps=deps, on_text=on_text), run_on_persistent_loop)

    async def aresume(self, trace_id: str, *, deps: Any = None, on_text: Callable[[str], None] | None = None) -> Result:
        """Continue a suspended or interrupted task from async code.

        Args:
            trace_id: The trace id of the task, or a unique prefix of it.
            deps: The dependencies for the tools. They are not saved, so pass them again unless the agent has a `deps`
                factory.
            on_text: A callback that receives the text of the model as it streams.

        Returns:
            The result, which is `suspended` again if the task still has to wait.

        Raises:
            CheckreinError: If the task is unknown, has ended or is running elsewhere, or if a step differs from the
                first run because the code or the prompt has changed.
        """
        return await resume_task(self, trace_id, deps=deps, on_text=on_text)

    def check(self, variables: Mapping[str, Any] | None = None) -> None:
        """Raise any configuration error that a task would raise before its first model call.

        Examples are an unknown prompt version, a missing API key and an invalid tool. If `variables` is given, also
        check that the prompt's template renders with them.
        """
        prompt = self.inline_prompt if self.prompt is None else select_version(self.prompt)
        self.strategy_for(prompt)
        for model in (*self.models_for(prompt), *routed_models(prompt)):
            model.check()
        for each in self.tools_for(prompt, self._server_tools()).values():
            _ = each.spec
        for guard in self.guards:
            guard.prepare()
        if variables is not None:
            prompt.render(**variables)
        for agent in self._sub_agents:
            agent.check(variables)

    def write_tools(self) -> list[str]:
        """Return the names of the tools whose effect is "write", including those of sub-agents."""
        own = [each.name for each in (*self._tools.values(), *self._server_tools()) if each.options.effect == "write"]
        return list(dict.fromkeys([*own, *(name for agent in self._sub_agents for name in agent.write_tools())]))

    # The remaining members are internal to the harness.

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
                "such as openai:gpt-6-luna."
            )
        return [model_named(each) if isinstance(each, str) else each for each in (model, *self.fallback_models)]

    def strategy_for(self, prompt: Prompt) -> Strategy:
        if self.strategy is None:
            return strategy_named(prompt.strategy, f"The prompt {prompt.ref}")
        if prompt.strategy != "react":
            raise CheckreinError(
                f"The prompt {prompt.ref} names the strategy {prompt.strategy}, but the agent {self.name} "
                "also has a `strategy` argument. Remove that argument."
            )
        return self.strategy if callable(self.strategy) else strategy_named(self.strategy, f"The agent {self.name}")

    def agents_within(self) -> list[Agent]:
        return [each for agent in self._sub_agents for each in (agent, *agent.agents_within())]

    def only_reads(self) -> bool:
        """Return whether no tool of this agent or its sub-agents can change anything or wait for approval."""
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

    def _server_tools(self) -> list[Tool]:
        return [each for server in self.servers for each in server.tools_now()]

    def _check_limits(self) -> None:
        owner = f"the agent {self.name}"
        check_limits(owner, **{name: limit for name, limit in vars(self).items() if name.startswith("max_")})
        if not isinstance(self.retries, int) or self.retries < 0:
            raise CheckreinError(f"The `retries` of {owner} is {self.retries!r}. Give a whole number of 0 or more.")
        if not isinstance(self.user_budget, Budget | None):
            raise CheckreinError(f"The `user_budget` of {owner} is {self.user_budget!r}. Write Budget(usd=2).")

    def _check_names(self, tools: Mapping[str, Tool]) -> None:
        if (choice := self.tool_choice) not in (None, "required", *tools):
            raise CheckreinError(f'The agent {self.name} has no tool {choice}. Name one of its tools, or "required".')
        check_allow_list(self.name, self.allow_tools, tools)

    def _add_tool(self, given: Callable[..., Any] | Agent) -> None:
        if isinstance(given, Agent):
            self._sub_agents.append(given)
        tool = _as_tool(given) if isinstance(given, Agent) else Tool(given)
        if self._tools.setdefault(tool.name, tool) is not tool:
            raise CheckreinError(f"The agent {self.name} has two tools named {tool.name}. Rename one.")


def _as_tool(agent: Agent) -> SubAgent:
    """Wrap an agent as a tool that takes one argument, `input`."""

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
    """Import the agent that a durable task was started with.

    `target` names the agent. It defaults to the target that was stored with the task.

    Importing runs code, so the stored target is not always trusted. If the task is read from a server, or was started
    with an API key, its stored target must name a file under the current folder. When the stored target cannot be used,
    the caller must pass `target`.
    """
    record = use(TaskAdmin).task(trace_id)
    check_not_ended(record.trace_id, record.status)
    is_local_record = current_backend().trusts_stored_code and not record.key_name
    is_trusted = record.target and (is_local_record or _is_in_current_folder(record.target))
    if not target and not is_trusted:
        known = f" (the task was started with {record.target})" if record.target else ""
        raise CheckreinError(
            f"Specify where the agent {record.agent} is defined, with --target module:attribute{known}."
        )
    agent = load_target(target or str(record.target))
    if not isinstance(agent, Agent) or agent.name != record.agent:
        raise CheckreinError(f"{target or record.target} is not the Agent {record.agent}. Specify it with --target.")
    return agent


def _is_in_current_folder(target: str) -> bool:
    place = target.rpartition(":")[0]
    file = Path(place if place.endswith(".py") else place.replace(".", "/") + ".py").resolve()
    return file.is_file() and file.is_relative_to(Path.cwd().resolve())
