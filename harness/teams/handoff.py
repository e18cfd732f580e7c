"""`Handoff`: a team in which one agent at a time holds the conversation, and may pass it to another."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from ...core.errors import CheckreinError
from ...core.messages import last_message_text
from ..agent import Agent
from ..middleware.handoff import TRANSFER_PREFIX, last_transfer
from ..requests import BoundError
from ..scope import Scope
from ..tools.base import Tool, ToolOptions, Transfer, as_name_list, as_tool_name
from .team import Team, TeamOptions, members_by_name, run_member


class Handoff(Team):
    """A team in which one agent at a time answers the user, and may hand the conversation to another.

    Each agent gets a `transfer_to_NAME` tool for each agent that it may hand over to. An answer without a transfer ends
    the task.

    Args:
        name: The team's name in traces and reports.
        agents: Two or more agents. The first one starts. If `history` contains a transfer, the agent that received the
            last transfer starts instead.
        routes: For each agent's name, the names of the agents that it may hand over to. The default is all the others.
        max_handoffs: The most transfers in one task, beyond which the task stops.
        **options: Any of `description`, `deps`, `guards`, `max_steps`, `max_tokens`, `max_usd`, `max_seconds`,
            `user_budget` and `durable`, as for `Agent`. The limits cover the whole team. `model` replaces the model of
            every member.

    Raises:
        CheckreinError: If there are fewer than two agents, two have the same name, or a route names an unknown agent.
    """

    def __init__(
        self,
        name: str,
        agents: Sequence[Agent],
        *,
        routes: Mapping[str, Sequence[str]] | None = None,
        max_handoffs: int = 5,
        **options: Unpack[TeamOptions],
    ) -> None:
        members = members_by_name(name, agents)
        if routes is None:
            routes = dict.fromkeys(members, tuple(members))
        routes = {source: as_name_list(targets) for source, targets in routes.items()}
        if unknown := {*routes, *(target for targets in routes.values() for target in targets)} - members.keys():
            raise CheckreinError(
                f"The routes of {name} name {min(map(str, unknown))}, but its agents are: {', '.join(members)}."
            )
        tools = {agent.name: _transfer_to(agent) for agent in agents}
        self._agents_by_tool = {tools[agent.name].name: agent for agent in agents}
        if len(self._agents_by_tool) < len(agents):
            raise CheckreinError(f"Two agents of {name} have names that give the same transfer tool name. Rename one.")
        self._transfers: dict[str, dict[str, Tool]] = {
            source: {tools[target].name: tools[target] for target in routes.get(source, ()) if target != source}
            for source, agent in members.items()
            if not isinstance(agent, Team)  # a team has no model that could call a transfer
        }
        self._first, self._max_handoffs = agents[0], max_handoffs
        super().__init__(name, self._run_members, agents, **options)

    async def _run_members(self, scope: Scope) -> Any:
        current = self._agents_by_tool.get(last_transfer(scope.messages) or "", self._first)
        asked = last_message_text(scope.messages, "user")
        for _ in range(1 + self._max_handoffs):
            transfers = self._transfers.get(current.name, {})
            result = await run_member(scope, current, asked, scope.messages, transfers)
            scope.messages[:] = result.messages
            if (chosen := last_transfer(result.messages)) is None or chosen not in transfers:
                return result.output
            current = self._agents_by_tool[chosen]
        raise BoundError(f"It reached the limit of {self._max_handoffs} handoffs.")


def _transfer_to(agent: Agent) -> Transfer:
    async def transfer(note: str = "") -> str:
        return f"The agent {agent.name} has the conversation now."

    transfer.__doc__ = (
        f"Hand the conversation over to the agent {agent.name}, who sees all of it and your `note`. "
        f"{agent.description or ''}"
    ).strip()
    return Transfer(transfer, ToolOptions(effect="read", name=as_tool_name(TRANSFER_PREFIX + agent.name)))
