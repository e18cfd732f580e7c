"""Handling replies that the model did not finish, such as a reply that was cut off at the token limit.

An unfinished reply must not be mistaken for an answer, and its tool calls must not run. Each new attempt is a separate
step, so it is billed, journaled and replayed like any other.
"""

from __future__ import annotations

import dataclasses

from ...core.messages import Inserted, Message, assistant_message, message_text, tool_calls, tool_message
from ...tracing.protocols.anthropic_messages import join_paused_turn
from ..guards.enforcement import enforces
from ..models import ModelError, ModelReply, ModelRequest
from ..requests import Ask, BoundError
from ..scope import Scope

MAX_ATTEMPTS = 3
MAX_PAUSES = 20

_NOT_RUN = "Error: your reply reached the token limit, so none of its calls ran. Make fewer or shorter calls."
_NO_ANSWER = "Your last reply held only reasoning. Give your answer now."


class CutShortError(BoundError):
    """The reply reached the model's token limit before it was usable."""


async def finish_turn(scope: Scope, request: ModelRequest, ask: Ask) -> ModelReply:
    """Get the model's next reply in the conversation, asking again if it is unfinished and a retry may help.

    If the last attempt is still unfinished, raise an error. Before raising, add that reply's partial text to the
    conversation. The text is not added if the reply is malformed, or if a guard could block or redact the output.
    """
    # A truncated structured answer is allowed here, because validation will reject it if it is incomplete.
    reply = await _ask_until_finished(
        request, ask, scope.messages, allow_truncated=scope.is_drafting or bool(request.output_schema)
    )
    if reply.unfinished is None:
        return reply
    if reply.unfinished != "invalid" and (text := message_text(reply.message)) and not enforces(scope, "output"):
        scope.messages.append(assistant_message(text))
    raise _error(reply)


async def finish_side_call(request: ModelRequest, ask: Ask) -> ModelReply:
    """Get a finished reply for a side call.

    Truncated text is accepted, since a partial summary or note is still useful.
    """
    reply = await _ask_until_finished(request, ask, [], allow_truncated=True)
    if reply.unfinished:
        raise _error(reply)
    return reply


async def _ask_until_finished(
    request: ModelRequest, ask: Ask, conversation: list[Message], *, allow_truncated: bool
) -> ModelReply:
    """Ask the model until its reply is finished or another attempt would not help, and return the last reply.

    The messages that tell the model what was wrong are appended to `conversation`. With `allow_truncated`, a reply that
    was cut off counts as finished if it has text and no tool calls.
    """
    start = len(conversation)

    async def ask_with(*paused: Message) -> ModelReply:
        return await ask(dataclasses.replace(request, messages=[*request.messages, *conversation[start:], *paused]))

    async def ask_through_pauses() -> ModelReply:
        reply = await ask_with()
        for _ in range(MAX_PAUSES):
            if reply.unfinished != "paused":
                break
            rest = await ask_with(reply.message)
            reply = dataclasses.replace(rest, message=join_paused_turn(reply.message, rest.message))
        return reply

    reply = await ask_through_pauses()
    for _ in range(MAX_ATTEMPTS - 1):
        if (feedback := _feedback(reply)) is None:
            break
        conversation += feedback
        reply = await ask_through_pauses()
    is_truncated_text = _is_truncated(reply) and message_text(reply.message).strip() and not tool_calls(reply.message)
    return dataclasses.replace(reply, unfinished=None) if allow_truncated and is_truncated_text else reply


def _feedback(reply: ModelReply) -> list[Message] | None:
    """Return the messages that tell the model what was wrong with its unfinished `reply`, before it is asked again.

    An empty list means to ask again with no explanation. None means not to ask again.
    """
    if _is_truncated(reply) and (calls := tool_calls(reply.message)):
        return [reply.message, *(tool_message(call.id, _NOT_RUN) for call in calls)]
    if reply.unfinished == "reasoning_only":
        return [Inserted(role="user", content=_NO_ANSWER)]
    return [] if reply.unfinished == "invalid" else None


def _is_truncated(reply: ModelReply) -> bool:
    return reply.unfinished in ("cut", "overflow")


def _error(reply: ModelReply) -> Exception:
    if _is_truncated(reply):
        return CutShortError(
            "The model's reply reached its token limit before it was finished. Raise `max_tokens` in its `params`: "
            "reasoning counts towards that too."
        )
    if reply.unfinished == "paused":
        return BoundError(f"The provider paused one turn more than {MAX_PAUSES} times.")
    if reply.unfinished == "refused":
        return ModelError("The model refused to answer, or the provider's filter stopped its reply.", "refusal")
    if reply.unfinished == "unknown":
        return ModelError(
            f"The model's reply ended for a reason that is not known: {reply.finish_reason}.", "bad_reply"
        )
    problem = "held only reasoning" if reply.unfinished == "reasoning_only" else f"was invalid ({reply.finish_reason})"
    return ModelError(f"After {MAX_ATTEMPTS} attempts, the model's reply still {problem}.", "bad_reply")
