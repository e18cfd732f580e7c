"""The base class of all teams, and the function that runs a member as a step of the team's task."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypedDict, Unpack

from ...core.errors import CheckreinError
from ...core.jsontext import to_text
from ...core.messages import Message, assistant_message
from ...versions import Prompt
from ..agent import Agent
from ..budget import Budget
from ..guards.guard import Guard
from ..models import Model, ModelReply, ModelRequest
from ..requests import LimitError
from ..run import run_task
from ..scope import BaseAgent, Scope, Strategy
from ..task import Result, TaskCall
from ..tools.base import SubAgent, Tool


class TeamOptions(TypedDict, total=False):
    """The arguments of `Agent` that a team accepts. `model` replaces the model of every member."""

    model: str | Model | None
    description: str | None
    deps: Callable[[], Any] | None
    guards: Iterable[Guard]
    max_steps: int | None
    max_tokens: int | None
    max_usd: float | None
    max_seconds: float | None
    user_budget: Budget | None
    durable: bool


class TeamError(Exception):
    """The team cannot continue, and its task fails."""


class Team(Agent):
    """An `Agent` with no model of its own, whose strategy runs its members."""

    def __init__(
        self,
        name: str,
        strategy: Strategy,
        members: Iterable[Agent],
        tools: Iterable[Callable[..., Any]] = (),
        **options: Unpack[TeamOptions],
    ) -> None:
        if unknown := options.keys() - TeamOptions.__annotations__.keys():
            raise CheckreinError(f"The team {name} takes no `{min(unknown)}`. Give that to one of its agents.")
        super().__init__(name, strategy=strategy, tools=tools, **options)
        self._sub_agents += members

    def check(self, variables: Mapping[str, Any] | None = None) -> None:
        if self.prompt is not None:
            raise CheckreinError(
                f"The team {self.name} calls no model itself, so it has no parameters to replace. "
                "Put them in a version of a member's prompt, and name that with --prompt."
            )
        copied = copy.copy(self)
        copied._sub_agents = [_with_team_model(member, self) for member in self._sub_agents]
        Agent.check(copied, variables)

    def models_for(self, prompt: Prompt) -> list[Model]:
        return [_NoModel()]


def members_by_name(team: str, agents: Sequence[Agent]) -> dict[str, Agent]:
    """Return the agents by name. Raise unless there are at least two, with different names."""
    if len(agents) < 2 or not all(isinstance(agent, Agent) for agent in agents):
        raise CheckreinError(f"The team {team} needs a list of two or more Agents.")
    named = {agent.name: agent for agent in agents}
    if len(named) < len(agents):
        raise CheckreinError(f"The team {team} has two agents with the same name. Rename one.")
    return named


async def run_member(
    scope: Scope,
    member: Agent,
    input: Any,
    conversation: Sequence[Message] = (),
    transfers: Mapping[str, Tool] | None = None,
) -> Result:
    """Run the agent `member` as a step of the team's task. If the agent stops or fails, so does the team.

    Pass `conversation` if the member answers the user directly. It then continues from those messages, streams its
    text, and receives any instructions that a person sends to the task.
    """
    context, results = scope.context, []
    call = TaskCall(
        input,
        context.user,
        context.conversation,
        conversation,
        scope.variables,
        context.metadata,
        on_text=scope.on_text if conversation else None,
        continues_conversation=bool(conversation),
        transfers=transfers or {},
    )

    async def run_agent() -> None:
        results.append(await run_task(_with_team_model(member, scope.agent), call))

    step = await scope.call(SubAgent(run_agent, member), {})
    if not results:
        raise TeamError(f"The agent {member.name} did not start. {step.content}")
    result = results[0]
    if result.status != "completed" and result.output:
        append_reply(scope, result.output)
    if result.status == "stopped":
        raise LimitError(f"The agent {member.name} stopped. {result.reason}")
    if result.error:
        raise result.error
    return result


def append_reply(scope: Scope, output: Any) -> None:
    """Add an output to the team's conversation as an assistant message."""
    scope.messages.append(assistant_message(to_text(output)))


def _with_team_model(member: Agent, team: BaseAgent) -> Agent:
    if team.model is None:
        return member
    copied = copy.copy(member)
    copied.model = team.model
    return copied


class _NoModel(Model):
    provider, name = "checkrein", "team"

    async def complete(self, request: ModelRequest) -> ModelReply:
        raise CheckreinError("A team has no model of its own. Give its guard one, with Guard.judge(model=...).")
