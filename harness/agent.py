"""An agent: a prompt, a model and tools."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from ..core.errors import CheckreinError
from ..core.messages import Message
from ..core.threads import run_sync
from .models import Model, model_named
from .prompts.choosing import PromptRef, choose
from .prompts.prompt import Prompt
from .result import Result
from .running import Call, run_task, sub_agent_tool
from .tools import Tool


class Agent:
    """Give either `prompt` (a version, a label or a file) or `instructions` (a template).

    `model` replaces the model that the prompt names. `deps` makes a task's dependencies where the caller passes none.
    `max_steps` bounds a task's model and tool calls together, and `retries` the further tries of a failed model call.
    """

    def __init__(
        self,
        name: str,
        *,
        prompt: PromptRef | None = None,
        instructions: str | None = None,
        model: str | Model | None = None,
        tools: Iterable[Callable[..., Any] | Agent] = (),
        description: str | None = None,
        deps: Callable[[], Any] | None = None,
        max_steps: int = 50,
        retries: int = 3,
    ) -> None:
        if prompt is not None and instructions is not None:
            raise CheckreinError(f"The agent {name} has both `prompt` and `instructions`. Give one of them.")
        self.name, self.prompt, self.instructions, self.model = name, prompt, instructions, model
        self.description, self.deps, self.max_steps, self.retries = description, deps, max_steps, retries
        self._sub_agents: list[Agent] = []
        self._tools: dict[str, Tool] = {}
        for given in tools:
            self._add_tool(given)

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
    ) -> Result:
        """Run one task. A model's failure or a limit is in the result; only a mistake in the set-up raises."""
        return run_sync(run_task(self, Call(input, user, conversation, history, variables, metadata, deps)))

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
    ) -> Result:
        """`run`, for async code."""
        return await run_task(self, Call(input, user, conversation, history, variables, metadata, deps))

    def check(self, variables: Mapping[str, Any] | None = None) -> None:
        """Raise what a task would raise before its first call: an unknown version, a missing key, a bad tool.

        With `variables`, also a variable that the template lacks.
        """
        prompt = self._inline_prompt() if self.prompt is None else choose(self.prompt)
        self._model_for(prompt).check()
        for each in self._tools_for(prompt).values():
            _ = each.spec
        if variables is not None:
            prompt.render(**variables)
        for agent in self._sub_agents:
            agent.check(variables)

    def write_tools(self) -> list[str]:
        """The tools, its sub-agents' too, whose effect is "write"."""
        own = [name for name, each in self._tools.items() if each.options.effect == "write"]
        return list(dict.fromkeys([*own, *(name for agent in self._sub_agents for name in agent.write_tools())]))

    def _add_tool(self, given: Callable[..., Any] | Agent) -> None:
        if isinstance(given, Agent):
            self._sub_agents.append(given)
        made = sub_agent_tool(given) if isinstance(given, Agent) else Tool(given)
        if self._tools.setdefault(made.name, made) is not made:
            raise CheckreinError(f"The agent {self.name} has two tools named {made.name}. Rename one.")

    def _inline_prompt(self) -> Prompt:
        return Prompt(self.name, "inline", self.instructions or "")

    def _model_for(self, prompt: Prompt) -> Model:
        model = self.model or prompt.model
        if model is None:
            raise CheckreinError(
                f"The agent {self.name} has no model. Name one in its prompt's front matter or in Agent(model=...), "
                "such as openai:gpt-4o-mini."
            )
        return model_named(model) if isinstance(model, str) else model

    def _tools_for(self, prompt: Prompt) -> dict[str, Tool]:
        if unknown := {*prompt.tools, *(prompt.only_tools or ())} - set(self._tools):
            raise CheckreinError(
                f"The prompt {prompt.ref} names tools that the agent {self.name} lacks: {', '.join(sorted(unknown))}. "
                f"The agent has: {', '.join(self._tools) or 'none'}."
            )
        return self._tools if prompt.only_tools is None else {name: self._tools[name] for name in prompt.only_tools}
