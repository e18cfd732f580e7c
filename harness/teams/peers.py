"""`Peers`: a team whose agents speak in turn."""

from collections.abc import Callable, Sequence
from typing import Any, Unpack

from ...core.errors import CheckreinError
from ...core.jsontext import to_text
from ...core.messages import Inserted, message_text
from ..agent import Agent
from ..requests import BoundError
from ..scope import Scope
from .team import Team, TeamOptions, append_reply, members_by_name, run_member


class Peers(Team):
    """A team whose agents speak in a fixed order, and each see what the others have said.

    Args:
        name: The team's name in traces and reports.
        agents: Two or more agents, in the order in which they speak.
        rounds: How many times each agent speaks, at most.
        until: A function that takes a turn's output and returns whether the discussion is over. If it has not
            returned true by the end of the last round, the task ends with the status "stopped".
        answer: The name of the agent whose last output is the team's answer. The default is the last speaker.
        **options: Any of `description`, `deps`, `guards`, `max_steps`, `max_tokens`, `max_usd`, `max_seconds`,
            `user_budget` and `durable`, as for `Agent`. The limits cover the whole team. `model` replaces the model of
            every member.

    Raises:
        CheckreinError: If there are fewer than two agents, two have the same name, or another argument is invalid.
    """

    def __init__(
        self,
        name: str,
        agents: Sequence[Agent],
        *,
        rounds: int = 2,
        until: Callable[[Any], object] | None = None,
        answer: str | None = None,
        **options: Unpack[TeamOptions],
    ) -> None:
        members = members_by_name(name, agents)
        if answer is not None and answer not in members:
            raise CheckreinError(f"The `answer` of {name} must name one of its agents: {', '.join(members)}.")
        if rounds < 1:
            raise CheckreinError(f"The team {name} has {rounds} rounds. Give it one or more.")
        if until is not None and not callable(until):
            raise CheckreinError(f'The `until` of {name} must be a function, such as lambda said: "DONE" in said.')
        self._speakers, self._rounds, self._until, self._answer = list(agents), rounds, until, answer
        super().__init__(name, self._take_turns, agents, **options)

    async def _take_turns(self, scope: Scope) -> Any:
        views = {agent.name: list(scope.messages) for agent in self._speakers}  # each peer sees only its own tool calls
        outputs: dict[str, Any] = {}
        for speaker in self._speakers * self._rounds:
            view = views[speaker.name]
            result = await run_member(scope, speaker, message_text(view[-1]), view)
            views[speaker.name], outputs[speaker.name] = result.messages, result.output
            text = f"{speaker.name}: {to_text(result.output)}"
            append_reply(scope, text)
            for listener in views.keys() - {speaker.name}:
                views[listener].append(Inserted(role="user", content=text))
            if self._until and self._until(result.output) and (self._answer or speaker.name) in outputs:
                break
        else:
            if self._until:
                raise BoundError(f"It reached the limit of {self._rounds} rounds.")
        answer = outputs[self._answer or speaker.name]
        append_reply(scope, answer)
        return answer
