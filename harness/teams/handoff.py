"""Handoff: one agent at a time holds the conversation, and may pass it to another."""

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
    """The first of `agents` begins. In a continued conversation, the one that last held it does.

    `routes` has the names of those that each agent may hand over to. By default that is all the others.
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
        routes = {giver: as_name_list(takers) for giver, takers in routes.items()}
        if unknown := {*routes, *(taker for takers in routes.values() for taker in takers)} - members.keys():
            raise CheckreinError(
                f"The routes of {name} name {min(map(str, unknown))}, but its agents are: {', '.join(members)}."
            )
        ways = {agent.name: _transfer_to(agent) for agent in agents}
        self._takers = {ways[agent.name].name: agent for agent in agents}
        if len(self._takers) < len(agents):
            raise CheckreinError(f"Two agents of {name} have names that are the same as a tool's name. Rename one.")
        self._transfers: dict[str, dict[str, Tool]] = {
            giver: {ways[taker].name: ways[taker] for taker in routes.get(giver, ()) if taker != giver}
            for giver, agent in members.items()
            if not isinstance(agent, Team)  # it has no model to choose with
        }
        self._first, self._max_handoffs = agents[0], max_handoffs
        super().__init__(name, self._pass_around, agents, **options)

    async def _pass_around(self, scope: Scope) -> Any:
        holder = self._takers.get(last_transfer(scope.messages) or "", self._first)
        asked = last_message_text(scope.messages, "user")
        for _ in range(1 + self._max_handoffs):
            transfers = self._transfers.get(holder.name, {})
            result = await run_member(scope, holder, asked, scope.messages, transfers)
            scope.messages[:] = result.messages
            if (chosen := last_transfer(result.messages)) is None or chosen not in transfers:
                return result.output
            holder = self._takers[chosen]
        raise BoundError(f"It reached the limit of {self._max_handoffs} handoffs.")


def _transfer_to(agent: Agent) -> Transfer:
    async def transfer(note: str = "") -> str:
        return f"The agent {agent.name} has the conversation now."

    transfer.__doc__ = (
        f"Hand the conversation over to the agent {agent.name}, who sees all of it and your `note`. "
        f"{agent.description or ''}"
    ).strip()
    return Transfer(transfer, ToolOptions(effect="read", name=as_tool_name(TRANSFER_PREFIX + agent.name)))
