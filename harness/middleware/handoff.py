"""Stop an agent once it has handed the conversation to another agent, even if its strategy would continue."""

from __future__ import annotations

from collections.abc import Sequence

from ...core.messages import Message, message_text, tool_calls
from ..models import ModelReply, ModelRequest
from ..requests import Ask
from ..scope import Scope

TRANSFER_PREFIX = "transfer_to_"


class HandedOver(BaseException):
    """The agent handed the conversation over, and gives no answer.

    This is not an `Exception`, so that nothing treats it as a failure.
    """


async def stop_after_handoff(scope: Scope, request: ModelRequest, ask: Ask) -> ModelReply:
    """Raise `HandedOver` instead of calling the model if this agent has already handed the conversation to another.

    An agent hands over by calling a transfer tool. So this checks whether the conversation's last successful transfer
    used one of this agent's transfer tools. The transfer that brought the conversation to this agent does not count,
    since no agent has a tool to transfer to itself.
    """
    if scope.transfers and last_transfer(scope.messages) in scope.transfers:
        raise HandedOver
    return await ask(request)


def last_transfer(messages: Sequence[Message]) -> str | None:
    """Return the name of the last transfer tool that was called successfully, or None.

    If one model reply made several transfers, the first of them counts.
    """
    succeeded: set[str] = set()
    for message in reversed(messages):
        if message["role"] == "tool" and not message_text(message).startswith("Error: "):
            succeeded.add(message["tool_call_id"])
        elif calls := tool_calls(message):
            if made := [call.name for call in calls if call.id in succeeded and call.name.startswith(TRANSFER_PREFIX)]:
                return made[0]
            succeeded.clear()
    return None
