"""Reasoning ("thinking") content in messages.

A model's reasoning is stored in its message, because the provider requires it in the next request. It is never sent to
a different provider.
"""

from typing import Any

from ...core.messages import Message, message_text

ANTHROPIC_BLOCKS = "anthropic_content"
THINKING_TYPES = ("thinking", "redacted_thinking")  # types of a block, or of a chat content part
CHAT_FIELDS = ("reasoning_details", "reasoning_content", "extra_content")  # OpenRouter, DeepSeek, Gemini
CHAT_PARTS = "reasoning_parts"  # the thinking parts of the content, as Mistral sends them
CHAT_ORIGIN = "reasoned_at"  # the address of the server that wrote those fields and parts
RESTARTED = "thinking_restarted"  # marks a reply made without the earlier messages' thinking


def for_chat_server(message: Message, address: str) -> Message:
    """Return the message as it is sent to the chat server at `address`, with only that server's own reasoning."""
    is_own = message.get(CHAT_ORIGIN, address) == address
    hidden = {ANTHROPIC_BLOCKS, CHAT_ORIGIN, CHAT_PARTS, RESTARTED, *(() if is_own else CHAT_FIELDS)}
    shown = {key: value for key, value in message.items() if key not in hidden}
    if calls := message.get("tool_calls"):
        shown["tool_calls"] = [{key: value for key, value in call.items() if key not in hidden} for call in calls]
    if is_own and (parts := message.get(CHAT_PARTS)):
        shown["content"] = [*parts, *([{"type": "text", "text": text}] if (text := message_text(message)) else ())]
    return shown


def split_content(content: Any) -> tuple[Any, list[Any]]:
    """Split a chat reply's content into its visible part (a string, if it is all text) and its thinking parts."""
    if not isinstance(content, list):
        return content, []
    parts = [{"type": "text", "text": part} if isinstance(part, str) else part for part in content]
    visible = [part for part in parts if part.get("type") not in THINKING_TYPES]
    thinking = [part for part in parts if part.get("type") in THINKING_TYPES]
    return "".join(part["text"] for part in visible) if all("text" in part for part in visible) else visible, thinking


def without_thinking(message: Message) -> Message:
    """Remove Claude's signed thinking, in Anthropic's form and in OpenRouter's."""
    if not message.keys() & {ANTHROPIC_BLOCKS, "reasoning_details"}:
        return message
    rest = {key: value for key, value in message.items() if key != "reasoning_details"}
    if blocks := message.get(ANTHROPIC_BLOCKS):
        rest[ANTHROPIC_BLOCKS] = [block for block in blocks if block["type"] not in THINKING_TYPES]
    return rest


def since_restart(messages: list[Message]) -> list[Message]:
    """Remove the thinking from all messages before the last one marked `RESTARTED`.

    Thinking from that point on was signed for a request without the earlier thinking, so it is valid only without it.
    """
    start = max((index for index, message in enumerate(messages) if message.get(RESTARTED)), default=0)
    return [*map(without_thinking, messages[:start]), *messages[start:]]
