"""Our messages as Anthropic's content blocks, and back."""

import itertools
import re
from typing import Any

from ...core.jsontext import parse_or_keep, readable, to_json
from ...core.messages import Message, ToolCall, assistant_message, message_text, tool_calls
from .reasoning import ANTHROPIC_BLOCKS, THINKING_TYPES

Block = dict[str, Any]


def write_messages(messages: list[Message]) -> tuple[list[Block], list[dict[str, Any]]]:
    """The system blocks and the turns. A later system message goes as the user's, which leaves the cache valid."""
    opening = list(itertools.takewhile(lambda message: message["role"] in ("system", "developer"), messages))
    turns: list[dict[str, Any]] = []
    for message in messages[len(opening) :]:
        role, blocks = "assistant" if message["role"] == "assistant" else "user", _blocks(message)
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += blocks
        elif blocks:
            turns.append({"role": role, "content": blocks})
    return [block for message in opening for block in _blocks(message)], turns


def read_message(blocks: list[Block]) -> Message:
    text, calls = _text(blocks), _calls(blocks)
    message = assistant_message(text or (None if calls else ""), calls)
    if any(block["type"] not in ("text", "tool_use") for block in blocks):
        message[ANTHROPIC_BLOCKS] = blocks
    return message


def join_paused_turn(paused: Message, rest: Message) -> Message:
    """Join the two parts of a turn that the provider paused."""
    text, calls = message_text(paused) + message_text(rest), tool_calls(paused) + tool_calls(rest)
    whole = assistant_message(text or (None if calls else ""), calls)
    return paused | rest | whole | {ANTHROPIC_BLOCKS: _blocks(paused) + _blocks(rest)}


def _text(blocks: list[Block]) -> str:
    return "".join(block["text"] for block in blocks if block["type"] == "text")


def _calls(blocks: list[Block]) -> list[ToolCall]:
    return [ToolCall(b["id"], b["name"], to_json(b["input"])) for b in blocks if b["type"] == "tool_use"]


def _blocks(message: Message) -> list[Block]:
    text = readable(message_text(message))
    calls = tool_calls(message)
    if message["role"] == "tool":
        result = {"type": "tool_result", "tool_use_id": _id(message["tool_call_id"]), "content": text}
        return [result | {"is_error": True} if text.startswith("Error: ") else result]
    kept = message.get(ANTHROPIC_BLOCKS) or []
    if kept and (_text(kept), _calls(kept)) == (text, calls):  # nobody has edited the message
        return list(kept)
    content = message.get("content")
    parts = content if isinstance(content, list) else [{"type": "text", "text": text}]
    return [
        *(block for block in kept if block["type"] in THINKING_TYPES),
        *(_part(part) for part in parts if part["type"] != "text" or part["text"].strip()),  # blank text is refused
        *map(_tool_use, calls),
    ]


def _tool_use(call: ToolCall) -> Block:
    arguments = parse_or_keep(call.arguments)
    given = arguments if isinstance(arguments, dict) else {}
    return {"type": "tool_use", "id": _id(call.id), "name": call.name, "input": given}


def _id(call_id: str) -> str:
    """Other providers' ids may hold characters that Anthropic refuses."""
    return re.sub("[^a-zA-Z0-9_-]", "_", call_id)


def _part(part: dict[str, Any]) -> Block:
    if part["type"] == "image_url":
        return {"type": "image", "source": _source(part["image_url"]["url"])}
    if part["type"] == "file" and "file_data" in part["file"]:
        return {"type": "document", "source": _source(part["file"]["file_data"])}
    return part


def _source(url: str) -> dict[str, str]:
    if inline := re.match("data:([^;,]+);base64,", url):
        return {"type": "base64", "media_type": inline[1], "data": url[inline.end() :]}
    return {"type": "url", "url": url}
