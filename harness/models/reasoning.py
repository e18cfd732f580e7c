"""A model's reasoning, kept in its message because the next request must hold it. No other provider is sent it."""

from ...core.messages import Message

ANTHROPIC_BLOCKS = "anthropic_content"
CHAT_FIELDS = ("reasoning_details", "reasoning_content", "extra_content")  # of OpenRouter, DeepSeek and Gemini
CHAT_ORIGIN = "reasoned_at"  # the address of the server that wrote those fields


def for_chat_server(message: Message, address: str) -> Message:
    hidden = {ANTHROPIC_BLOCKS, CHAT_ORIGIN, *(CHAT_FIELDS if message.get(CHAT_ORIGIN, address) != address else ())}
    shown = {key: value for key, value in message.items() if key not in hidden}
    if calls := message.get("tool_calls"):
        shown["tool_calls"] = [{key: value for key, value in call.items() if key not in hidden} for call in calls]
    return shown
