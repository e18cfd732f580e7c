"""Ends an agent's part once it has passed the conversation on, whatever its strategy would do next."""

from __future__ import annotations

from collections.abc import Sequence

from ...core.messages import Message, message_text, tool_calls
from ..models import ModelReply, ModelRequest
from ..requests import Ask
from ..scope import Scope

TRANSFER_PREFIX = "transfer_to_"


class HandedOver(BaseException):
    """The agent gives no answer, since another goes on. It is no Exception, so that nothing takes it for a failure."""


async def stop_after_handoff(scope: Scope, request: ModelRequest, ask: Ask) -> ModelReply:
    """No agent has a transfer to itself, so the one that brought the conversation here does not count."""
    if scope.transfers and last_transfer(scope.messages) in scope.transfers:
        raise HandedOver
    return await ask(request)


def last_transfer(messages: Sequence[Message]) -> str | None:
    """The tool that last passed the conversation on. Of several in one reply, the first counts."""
    succeeded: set[str] = set()
    for message in reversed(messages):
        if message["role"] == "tool" and not message_text(message).startswith("Error: "):
            succeeded.add(message["tool_call_id"])
        elif calls := tool_calls(message):
            if made := [call.name for call in calls if call.id in succeeded and call.name.startswith(TRANSFER_PREFIX)]:
                return made[0]
            succeeded.clear()
    return None
