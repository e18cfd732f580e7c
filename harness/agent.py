"""An agent: a prompt, a model and tools."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any

from ..core.errors import CheckreinError
from ..core.messages import Message
from ..core.threads import run_sync
from .call import Call
from .ledger import Budget
from .models import Model, model_named
from .prompts.choosing import PromptRef, choose
from .prompts.prompt import Prompt
from .result import Result
from .running import resume_task, run_task
from .steps import running_step
from .tools import SubAgent, Tool, ToolOptions

if TYPE_CHECKING:
    from pydantic import BaseModel


class Agent:
    """Give either `prompt` (a version, a label or a file) or `instructions` (a template).

    `fallback_prompt` is a file to use where the registry has never been reached.
    `model` replaces the model that the prompt names. `deps` makes a task's dependencies where the caller passes none.
    `output` is a pydantic model that the answer must fit. `tool_choice`, a tool's name or "required", forces the first
    model call to use a tool. `retries` counts the further tries of a failed model call, after which each of
    `fallback_models` has its turn. The `max_` limits are for one task, and `user_budget` is for a user and a day.
    A `durable` agent keeps a journal, so that its tasks can wait for people and be resumed.
    """

    def __init__(
        self,
        name: str,
        *,
        prompt: PromptRef | None = None,
        fallback_prompt: str | PathLike[str] | None = None,
        instructions: str | None = None,
        model: str | Model | None = None,
        tools: Iterable[Callable[..., Any] | Agent] = (),
        description: str | None = None,
        deps: Callable[[], Any] | None = None,
        output: type[BaseModel] | None = None,
        tool_choice: str | None = None,
        retries: int = 3,
        fallback_models: Iterable[str | Model] = (),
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
        self.retries, self.fallback_models, self.fallback_prompt = retries, list(fallback_models), fallback_prompt
        self.max_steps, self.max_tokens, self.max_usd = max_steps, max_tokens, max_usd
        self.max_seconds, self.max_step_seconds, self.user_budget = max_seconds, max_step_seconds, user_budget
        self.detect_loops, self.durable = detect_loops, durable
        self._module = sys._getframe(1).f_globals.get("__name__", "__main__")
        self._sub_agents: list[Agent] = []
        self._tools: dict[str, Tool] = {}
        for given in tools:
            self._add_tool(given)
        if tool_choice not in (None, "required", *self._tools):
            raise CheckreinError(f'The agent {name} has no tool {tool_choice}. Name one of its tools, or "required".')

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
        return run_sync(run_task(self, Call(input, user, conversation, history, variables, metadata, deps, on_text)))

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
        return await run_task(self, Call(input, user, conversation, history, variables, metadata, deps, on_text))

    def resume(self, trace_id: str, *, deps: Any = None, on_text: Callable[[str], None] | None = None) -> Result:
        """Go on with a task that was suspended or interrupted. No finished step runs again."""
        return run_sync(self.aresume(trace_id, deps=deps, on_text=on_text))

    async def aresume(self, trace_id: str, *, deps: Any = None, on_text: Callable[[str], None] | None = None) -> Result:
        """`resume`, for async code."""
        return await resume_task(self, trace_id, deps=deps, on_text=on_text)

    def check(self, variables: Mapping[str, Any] | None = None) -> None:
        """Raise what a task would raise before its first call: an unknown version, a missing key, a bad tool.

        With `variables`, also a variable that the template lacks.
        """
        prompt = self.inline_prompt if self.prompt is None else choose(self.prompt)
        for model in self.models_for(prompt):
            model.check()
        for each in self.tools_for(prompt).values():
            _ = each.spec
        if variables is not None:
            prompt.render(**variables)
        for agent in self._sub_agents:
            agent.check(variables)

    def write_tools(self) -> list[str]:
        """The tools, its sub-agents' too, whose effect is "write"."""
        own = [name for name, each in self._tools.items() if each.options.effect == "write"]
        return list(dict.fromkeys([*own, *(name for agent in self._sub_agents for name in agent.write_tools())]))

    # The rest serves the harness, and is no part of the public interface.

    @property
    def inline_prompt(self) -> Prompt:
        return Prompt(self.name, "inline", self.instructions or "")

    def models_for(self, prompt: Prompt) -> list[Model]:
        """The model, and then its fallbacks."""
        model = self.model or prompt.model
        if model is None:
            raise CheckreinError(
                f"The agent {self.name} has no model. Name one in its prompt's front matter or in Agent(model=...), "
                "such as openai:gpt-4o-mini."
            )
        return [model_named(each) if isinstance(each, str) else each for each in (model, *self.fallback_models)]

    def tools_for(self, prompt: Prompt) -> dict[str, Tool]:
        if unknown := {*prompt.tools, *(prompt.only_tools or ())} - set(self._tools):
            raise CheckreinError(
                f"The prompt {prompt.ref} names tools that the agent {self.name} lacks: {', '.join(sorted(unknown))}. "
                f"The agent has: {', '.join(self._tools) or 'none'}."
            )
        return self._tools if prompt.only_tools is None else {name: self._tools[name] for name in prompt.only_tools}

    def target(self) -> str | None:
        """Where another process can import this agent. A script has no such place: importing it would run it."""
        module = getattr(sys.modules.get(self._module), "__dict__", {})
        name = next((name for name, value in list(module.items()) if value is self), None)
        if name is None or "__file__" not in module or self._module == "__main__":
            return None
        return f"{self._module if module['__package__'] else module['__file__']}:{name}"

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
        call = Call(input, context.user, context.conversation, (), scope.variables, context.metadata)
        result = await run_task(agent, call)
        if result.status != "completed":
            raise RuntimeError(f"The agent {agent.name} {result.status}. {result.reason}")
        return result.output

    delegate.__doc__ = agent.description or f"Give a task to the agent {agent.name}, and get its answer."
    return SubAgent(delegate, ToolOptions(effect="read", name=re.sub("[^a-zA-Z0-9_-]", "_", agent.name)[:64]))
