"""Self-consistency: run several independent samples, and take the action that most of them choose."""

import json

from ...core.jsontext import parse_or_keep
from ...core.messages import Message, message_text, tool_calls
from ..middleware.unfinished_replies import CutShortError
from ..models import ModelError
from ..requests import raise_most_severe
from ..scope import Scope
from .primitives import decide, parallel, stream_answer

CHOOSE = """Here are {count} independent responses to the task above.
{responses}
Which conclusion do most of them share, whatever their wording? Reply with JSON that names one response with that \
conclusion: {{"number": 1}}"""


async def vote(scope: Scope, *, samples: int = 5) -> str:
    """Run `samples` branches, and let them vote on each call of a tool that writes or needs approval.

    They also vote on the final answer, which is returned.
    """
    while True:
        branches = [scope.branch() for _ in range(samples)]
        errors: list[Exception] = []
        moves = await parallel(_next_move(branch, errors) for branch in branches)
        voters = [(branch, move) for branch, move in zip(branches, moves, strict=True) if move]
        if not voters:
            raise_most_severe(errors)
        winner, move = voters[await _pick_winner(scope, [move for _, move in voters])]
        scope.adopt(winner)
        if not (calls := tool_calls(move)):
            return stream_answer(scope, message_text(move))
        await scope.run_tools(calls)


async def _next_move(branch: Scope, errors: list[Exception]) -> Message | None:
    """Run one branch until its model gives an answer, or asks for a tool that writes or needs approval.

    Return that message, without running its tool calls. If the model refuses, or its reply is cut short or malformed,
    add the error to `errors` and return None. The branch then has no vote.
    """
    while True:
        try:
            message = await branch.ask_model()
        except (CutShortError, ModelError) as error:
            if isinstance(error, ModelError) and error.fault not in ("refusal", "bad_reply"):
                raise
            errors.append(error)
            return None
        calls = tool_calls(message)
        if not calls or any(call.name in branch.tools and not branch.tools[call.name].only_reads for call in calls):
            return message
        await branch.run_tools(calls)


async def _pick_winner(scope: Scope, moves: list[Message]) -> int:
    """Return the index of a message in `moves` that more than half of the branches agree on.

    If there is no such majority, ask the model to choose, since the messages may differ only in wording.
    """
    from .schemas import choice_among

    ballots = [_ballot(move) for move in moves]
    keys = [" ".join(ballot.casefold().split()).rstrip(".") for ballot in ballots]
    leader = max(keys, key=keys.count)
    if 2 * keys.count(leader) > len(keys):
        return keys.index(leader)
    responses = "\n".join(f"Response {number}: {ballot}" for number, ballot in enumerate(ballots, 1))
    choice = await decide(scope, CHOOSE.format(count=len(moves), responses=responses), choice_among(len(moves)))
    return choice.number - 1


def _ballot(move: Message) -> str:
    """Return a message's tool calls, or else its text, in a canonical form so that votes can be compared."""
    calls = sorted(f"call {call.name} with {_canonical_json(call.arguments)}" for call in tool_calls(move))
    return "; ".join(calls) or _canonical_json(message_text(move))


def _canonical_json(text: str) -> str:
    value = parse_or_keep(text)
    return json.dumps(value, sort_keys=True, ensure_ascii=False) if isinstance(value, dict) else text
