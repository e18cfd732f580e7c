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
    """Return `message` in the form to send to the OpenAI-compatible server at `address`.

    The model's reasoning is kept if that same server produced it. Reasoning from any other server is removed.
    """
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
    """Return `message` without Claude's signed thinking blocks, whether they are in Anthropic's format or
    OpenRouter's.
    """
    if not message.keys() & {ANTHROPIC_BLOCKS, "reasoning_details"}:
        return message
    rest = {key: value for key, value in message.items() if key != "reasoning_details"}
    if blocks := message.get(ANTHROPIC_BLOCKS):
        rest[ANTHROPIC_BLOCKS] = [block for block in blocks if block["type"] not in THINKING_TYPES]
    return rest


def since_restart(messages: list[Message]) -> list[Message]:
    """Return `messages` with Claude's thinking blocks removed from those before the last one marked `RESTARTED`.

    That mark is on a reply that was requested without the earlier thinking blocks. The signatures of its own thinking,
    and of all later thinking, are valid only if those blocks stay out of the request.
    """
    start = max((index for index, message in enumerate(messages) if message.get(RESTARTED)), default=0)
    return [*map(without_thinking, messages[:start]), *messages[start:]]
