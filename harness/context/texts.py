"""Helpers that split, shorten and format text to fit a token limit, and that send text to a model in a side call."""

from __future__ import annotations

import functools
import itertools

from ...core.jsontext import parse_or_keep, to_json, to_text
from ...core.messages import Message, ToolCall, message_text, tool_calls
from ...tracing.protocols import NATIVE_KEYS
from ..models import Model, ModelRequest
from ..models.tokens import CountTokens, tokenizer_for
from ..scope import Scope

INSTRUCTION_TOKENS = 150  # enough for the harness's instructions in a side call
_CUT = " [... cut to fit the window ...] "
_FINAL_ANSWER_PARAMS = ("response_format", "stop", "tool_choice", "parallel_tool_calls")


def count_bytes(text: str) -> int:
    """Return the size of `text` in bytes.

    This size is never less than the text's number of tokens. Unlike that number, it is the same on every machine.
    """
    return len(text) if text.isascii() else len(text.encode(errors="replace"))


async def split(scope: Scope, model: Model, text: str, tokens: int) -> list[str]:
    """Split text into pieces of at most `tokens` tokens, which join to form the original."""
    if count_bytes(text) <= tokens:
        return [text]
    ends = await scope.recorded("context.split", functools.partial(find_ends, model, text), tokens=tokens)
    return cut_at(text, ends)


async def abridge(scope: Scope, model: Model, text: str, tokens: int) -> str:
    """Return the text, with its middle removed if it is longer than about `tokens` tokens."""
    pieces = await split(scope, model, text, tokens // 3)
    return text if len(pieces) <= 3 else "".join([pieces[0], _CUT, *pieces[-2:]])


def find_ends(model: Model, text: str, tokens: int) -> list[int]:
    """Return the character offsets at which to cut `text` into pieces of at most `tokens` tokens.

    Token counts can differ between machines, so call this only inside `scope.recorded`.
    """
    ends, count = [0], tokenizer_for(model.name).count
    while ends[-1] < len(text):
        ends.append(_end_of_piece(text, ends[-1], tokens, count))
    return ends[1:-1]


def cut_at(text: str, ends: list[int]) -> list[str]:
    return [text[start:end] for start, end in itertools.pairwise([0, *ends, len(text)])]


def _end_of_piece(text: str, start: int, tokens: int, count: CountTokens) -> int:
    """Return the offset at which to end a piece of `text` that begins at `start` and has at most `tokens` tokens.

    The piece ends after a line, a word or a JSON value if one ends near that limit. Cutting inside a word could split a
    secret, which redaction would then miss.
    """
    if len(text) - start <= 10 * tokens and count(text[start:]) <= tokens:
        return len(text)
    length = min(5 * tokens, len(text) - start)
    while True:
        near = start + length * 9 // 10
        end = next(filter(None, [text.rfind(mark, near, start + length) + 1 for mark in "\n ,"]), start + length)
        if (size := count(text[start:end])) <= tokens or length == 1:
            return end
        length = max((end - start) * tokens * 98 // (size * 100), 1)


async def side_call(scope: Scope, request: ModelRequest, messages: list[Message]) -> str:
    """Send `messages` to the model of `request`, outside the conversation, and return the text of the reply."""
    params = {name: value for name, value in request.params.items() if name not in _FINAL_ANSWER_PARAMS}
    reply = await scope.ask(messages, model=request.model, params=params, params_for=request.params_for)
    return message_text(reply).strip()


def format_transcript(messages: list[Message]) -> str:
    """Format messages as a plain-text transcript."""
    lines = []
    for message in messages:
        if text := message_text(message):
            lines.append(f"{message['role']}: {text}")
        lines += [f"assistant called {format_call(call)}" for call in tool_calls(message)]
    return "\n".join(lines)


def format_call(call: ToolCall) -> str:
    """Format a tool call as `name(arguments)`, with the spacing of the JSON arguments normalized.

    A trace does not keep the original spacing, so a replay could otherwise produce a different text.
    """
    return f"{call.name}({to_text(parse_or_keep(call.arguments))})"


def with_text(message: Message, text: str) -> Message:
    """Return the message with its text replaced. Its images and files are kept."""
    content = message.get("content")
    attached = [p for p in content if isinstance(p, dict) and "text" not in p] if isinstance(content, list) else []
    return message | {"content": [{"type": "text", "text": text}, *attached] if attached else text}


def truncate_message(message: Message, length: int) -> Message:
    """Return the message with its text, and each call's arguments, cut to about `length` characters.

    The arguments remain valid JSON.
    """
    text, calls = message_text(message), tool_calls(message)
    if max(len(text), 0, *(len(call.arguments) for call in calls)) <= length:
        return message
    cut = with_text(message, _cut_middle(text, length)) if len(text) > length else dict(message)
    for key in NATIVE_KEYS:  # they contain the untruncated message
        cut.pop(key, None)
    if calls:
        cut["tool_calls"] = [
            given
            | {"function": {"name": call.name, "arguments": to_json({"cut": _cut_middle(call.arguments, length)})}}
            if len(call.arguments) > length
            else given
            for given, call in zip(message["tool_calls"], calls, strict=True)
        ]
    return cut


def _cut_middle(text: str, length: int) -> str:
    return text[: length * 2 // 3] + _CUT + text[-(length // 3) :]
