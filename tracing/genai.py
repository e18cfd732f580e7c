"""Encodes messages, usage and metadata as span attributes, following OpenTelemetry's GenAI conventions."""

from collections.abc import Iterable, Mapping
from typing import Any

from ..core.jsontext import parse_or_keep, to_json, to_text
from ..core.messages import Message, message_text, tool_calls
from ..core.usage import Usage
from . import names
from .span import Attributes

_FINISH_REASONS = {"tool_calls": "tool_call", "function_call": "tool_call"}


def encode_input(messages: Iterable[Message]) -> str:
    """Return the value of `gen_ai.input.messages` for messages in OpenAI's format."""
    return to_json([_encode(message) for message in messages])


def encode_output(message: Message, finish_reason: str | None = None) -> str:
    """Return the value of `gen_ai.output.messages` for a model's reply."""
    reason = finish_reason or ("tool_call" if message.get("tool_calls") else "stop")
    return to_json([_encode(message) | {"finish_reason": _FINISH_REASONS.get(reason, reason)}])


def usage_attributes(usage: Usage) -> Attributes:
    """Convert `usage` to span attributes. Counts that are None are left out."""
    counts = {
        names.INPUT_TOKENS: usage.input_tokens,
        names.OUTPUT_TOKENS: usage.output_tokens,
        names.CACHE_READ_TOKENS: usage.cache_read_tokens,
        names.CACHE_WRITE_TOKENS: usage.cache_write_tokens,
        names.CACHE_CREATION_TOKENS: usage.cache_write_tokens,
        names.CACHE_WRITE_1H_TOKENS: usage.cache_write_1h_tokens,
        names.REASONING_TOKENS: usage.reasoning_tokens,
        names.INPUT_AUDIO_TOKENS: usage.input_audio_tokens,
        names.CACHE_AUDIO_READ_TOKENS: usage.cache_audio_read_tokens,
        names.OUTPUT_AUDIO_TOKENS: usage.output_audio_tokens,
        names.INPUT_IMAGE_TOKENS: usage.input_image_tokens,
        names.OUTPUT_IMAGE_TOKENS: usage.output_image_tokens,
        names.WEB_SEARCHES: usage.web_searches,
        names.FILE_SEARCHES: usage.file_searches,
        names.USAGE_INEXACT: usage.inexact,
        names.USAGE_ESTIMATED: usage.estimated or None,
    }
    return without_none(counts)


def content_attributes(key: str, type_key: str, value: Any) -> Attributes:
    """Return the span attributes that record `value`, which is an input or an output, under the name `key`.

    A string is stored unchanged, and None gives no attributes. Any other value is stored as JSON, and the attribute
    `type_key` is set to JSON's MIME type.
    """
    if value is None:
        return {}
    return {key: value} if isinstance(value, str) else {key: to_text(value), type_key: names.JSON_TYPE}


def metadata_attributes(metadata: Mapping[str, Any]) -> Attributes:
    """Convert a task's metadata to span attributes.

    Entries whose value is None are left out. Numbers and booleans are kept, and other values become text.
    """
    return {
        f"{names.METADATA_PREFIX}{key}": value if isinstance(value, int | float) else to_text(value)
        for key, value in without_none(dict(metadata)).items()
    }


def without_none(attributes: Attributes) -> Attributes:
    return {key: value for key, value in attributes.items() if value is not None}


def _encode(message: Message) -> dict[str, Any]:
    content = message.get("content")
    parts: list[Any]
    if message["role"] == "tool":
        parts = [{"type": "tool_call_response", "id": message.get("tool_call_id"), "response": message_text(message)}]
    elif isinstance(content, list):
        parts = [_encode_part(part) for part in content]
    else:
        parts = [{"type": "text", "content": to_text(content)}] if content else []
    for call in tool_calls(message):
        parts.append(
            {"type": "tool_call", "id": call.id, "name": call.name, "arguments": parse_or_keep(call.arguments)}
        )
    return {"role": message["role"], "parts": parts}


def _encode_part(part: Any) -> Any:
    if isinstance(part, dict) and part.get("type") == "text":
        return {"type": "text", "content": part.get("text", "")}
    return part
