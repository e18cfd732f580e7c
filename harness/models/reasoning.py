"""Reasoning ("thinking") content in messages.

A model's reasoning is stored in its message, because the provider requires it in the next request. It is never sent to
a different provider.
"""

from ...core.messages import Message
from ...tracing.protocols.reasoning import (
    ANTHROPIC_BLOCKS,
    BEDROCK_BLOCKS,
    CHAT_FIELDS,
    CHAT_PARTS,
    GEMINI_PARTS,
    NATIVE_KEYS,
    RESPONSES_ITEMS,
    THINKING_TYPES,
)

ORIGIN = "reasoned_at"  # the server that wrote a message's reasoning: its address, or on Bedrock the model's family
RESTARTED = "thinking_restarted"  # marks a reply made without the earlier messages' thinking

_SIGNED_FIELDS = (RESPONSES_ITEMS, GEMINI_PARTS, BEDROCK_BLOCKS, "reasoning_details")
_SERVER_FIELDS = frozenset((*CHAT_FIELDS, CHAT_PARTS, *_SIGNED_FIELDS))  # only the server that wrote these accepts them


def has_reasoning(message: Message) -> bool:
    """Return whether `message` holds any provider-specific content, such as reasoning, besides text and tool calls."""
    return not message.keys().isdisjoint(NATIVE_KEYS) or _has_server_fields(message)


def with_origin(message: Message, address: str) -> Message:
    """Return `message`, marked with the `address` of the server that wrote it, if it holds that server's reasoning.

    `for_server` later uses the mark to keep the reasoning from other servers. Any other message is returned unchanged.
    """
    return message | {ORIGIN: address} if _has_server_fields(message) else message


def for_server(message: Message, address: str) -> Message:
    """Return a copy of `message` to send to the server at `address`, without reasoning that another server wrote."""
    hidden = {ORIGIN, RESTARTED, *(() if message.get(ORIGIN, address) == address else _SERVER_FIELDS)}
    shown = {key: value for key, value in message.items() if key not in hidden}
    if calls := message.get("tool_calls"):
        shown["tool_calls"] = [{key: value for key, value in call.items() if key not in hidden} for call in calls]
    return shown


def without_thinking(message: Message) -> Message:
    """Return `message` without its signed or encrypted reasoning, whichever provider wrote it."""
    if not message.keys() & {ANTHROPIC_BLOCKS, *_SIGNED_FIELDS}:
        return message
    rest = {key: value for key, value in message.items() if key not in _SIGNED_FIELDS}
    if blocks := message.get(ANTHROPIC_BLOCKS):
        rest[ANTHROPIC_BLOCKS] = [block for block in blocks if block["type"] not in THINKING_TYPES]
    return rest


def since_restart(messages: list[Message]) -> list[Message]:
    """Return `messages` without the signed thinking of those that come before the last message marked `RESTARTED`.

    That mark is put on a reply that was requested without the earlier messages' thinking. Claude signs its thinking.
    The signatures in the marked reply, and in all later replies, are valid only if the earlier thinking stays out of
    the request.
    """
    start = max((index for index, message in enumerate(messages) if message.get(RESTARTED)), default=0)
    return [*map(without_thinking, messages[:start]), *messages[start:]]


def _has_server_fields(message: Message) -> bool:
    return any(not _SERVER_FIELDS.isdisjoint(each) for each in (message, *message.get("tool_calls", ())))
