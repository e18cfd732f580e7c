"""Convert between chat messages and the turns and content blocks of Bedrock's Converse API."""

import itertools
import re
from collections.abc import Iterator

from ...core.errors import CheckreinError
from ...core.jsontext import parse_or_keep, replace_surrogates, to_text
from ...core.messages import Message, ToolCall, assistant_message, message_text, tool_calls
from .base import Body
from .fields import inline_data
from .reasoning import BEDROCK_BLOCKS

_MEDIA_TYPES = {  # by Converse's name for the format
    **{name: f"image/{name}" for name in ("png", "jpeg", "gif", "webp")},
    **{name: f"text/{name}" for name in ("csv", "html")},
    "pdf": "application/pdf",
    "txt": "text/plain",
    "md": "text/markdown",
}
_FORMATS = {media_type: name for name, media_type in _MEDIA_TYPES.items()}
_EMPTY = "(empty)"  # the API rejects blank text


def read_turn(role: str, blocks: list[Body]) -> Iterator[Message]:
    """Convert the content `blocks` of one Converse message to chat messages.

    Each tool result becomes a separate message.
    """
    blocks = [block for block in blocks if "cachePoint" not in block]
    if role == "assistant":
        yield read_message(blocks)
        return
    for is_result, group in itertools.groupby(blocks, lambda block: "toolResult" in block):
        if not is_result:
            yield {"role": role, "content": _read_content(list(group))}
            continue
        for result in (block["toolResult"] for block in group):
            yield {"role": "tool", "tool_call_id": result["toolUseId"], "content": _read_content(result["content"])}


def read_message(blocks: list[Body]) -> Message:
    """Convert a reply's content blocks to a chat message.

    The original blocks are also stored in the message, unless all of them are plain text or tool calls.
    """
    text, calls = _text(blocks), calls_in(blocks)
    message = assistant_message(text or (None if calls else ""), calls)
    if sum("text" in block for block in blocks) + len(calls) < len(blocks):
        message[BEDROCK_BLOCKS] = blocks
    return message


def calls_in(blocks: list[Body]) -> list[ToolCall]:
    """Return the tool calls in `blocks` that the application must run.

    Calls of Bedrock's built-in tools are left out.
    """
    uses = (block["toolUse"] for block in blocks if "toolUse" in block)
    return [
        ToolCall(use["toolUseId"], use["name"], to_text(use.get("input") or {}))
        for use in uses
        if use.get("type") != "server_tool_use"
    ]


def write_messages(messages: list[Message], *, has_tools: bool, has_status: bool) -> tuple[list[Body], list[Body]]:
    """Convert chat messages to `(system, messages)`, the two fields of a Converse request.

    The returned messages start with the user's, and alternate between the user and the assistant. If `has_tools` is
    false, tool calls and their results are written as plain text, because the API rejects them in a request that
    defines no tools. `has_status` says whether the model accepts a `status` field on a tool result.
    """
    opening = list(itertools.takewhile(lambda message: message["role"] in ("system", "developer"), messages))
    turns: list[Body] = []
    for message in messages[len(opening) :]:
        role = "assistant" if message["role"] == "assistant" else "user"
        blocks = [_tool_result(message, has_status)] if message["role"] == "tool" else write_blocks(message)
        blocks = blocks if has_tools else list(map(_as_text, blocks))
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += blocks
        elif blocks:
            turns.append({"role": role, "content": blocks})
    if not turns or turns[0]["role"] != "user":
        turns.insert(0, {"role": "user", "content": [{"text": _EMPTY}]})
    documents = (block["document"] for turn in turns for block in turn["content"] if "document" in block)
    for number, document in enumerate(documents, 1):  # each needs a name of its own
        document.setdefault("name", f"Document {number}")
    return [block for message in opening for block in write_blocks(message)], turns


def write_blocks(message: Message) -> list[Body]:
    """Convert a chat message's content and tool calls to Converse's content blocks."""
    text, calls = message_text(message), tool_calls(message)
    original = message.get(BEDROCK_BLOCKS) or []
    if original and (_text(original), calls_in(original)) == (text, calls):  # unedited, so send the original blocks
        return [_with_object_input(block) for block in original if block.get("text", _EMPTY).strip()]
    content = message.get("content")
    parts = content if isinstance(content, list) else [{"type": "text", "text": text}]
    uses = [
        {"toolUseId": _safe_id(call.id), "name": call.name, "input": parse_or_keep(call.arguments)} for call in calls
    ]
    return [
        *(block for block in original if "reasoningContent" in block),
        *(_write_part(part) for part in parts if part["type"] != "text" or part["text"].strip()),
        *(_with_object_input({"toolUse": use}) for use in uses),
    ]


def _text(blocks: list[Body]) -> str:
    parts = (
        block["citationsContent"].get("content", ()) if "citationsContent" in block else [block] for block in blocks
    )
    return "".join(part.get("text", "") for part in itertools.chain.from_iterable(parts))


def _read_content(blocks: list[Body]) -> str | list[Body]:
    """Convert Converse's content blocks to chat completions content.

    The result is a string if the content is a single piece of text, and otherwise a list of parts.
    """
    parts = list(map(_read_part, blocks))
    return parts[0]["text"] if [part["type"] for part in parts] == ["text"] else parts


def _read_part(block: Body) -> Body:
    kind, value = next(iter(block.items()))
    if kind in ("text", "json"):
        return {"type": "text", "text": to_text(value)}
    if kind == "guardContent" and "text" in value:
        return {"type": "text", "text": value["text"]["text"]}
    if kind not in ("image", "document") or not (data := value["source"].get("bytes")):
        return {"type": kind, kind: value}
    url = f"data:{_MEDIA_TYPES.get(value.get('format'), 'application/octet-stream')};base64,{data}"
    return (
        {"type": "image_url", "image_url": {"url": url}}
        if kind == "image"
        else {"type": "file", "file": {"file_data": url}}
    )


def _write_part(part: Body) -> Body:
    kind = part["type"]
    if kind == "text":
        return {"text": replace_surrogates(part["text"])}
    if kind not in ("image_url", "file") and kind in part:
        return {kind: part[kind]}
    inline = inline_data(part["image_url"]["url"] if kind == "image_url" else part.get("file", {}).get("file_data", ""))
    if not inline or inline[0] not in _FORMATS:
        raise CheckreinError(
            f"Bedrock cannot take this {kind} part. Give it as a base64 data URL of one of: {', '.join(_FORMATS)}."
        )
    return {
        "image" if kind == "image_url" else "document": {"format": _FORMATS[inline[0]], "source": {"bytes": inline[1]}}
    }


def _tool_result(message: Message, has_status: bool) -> Body:
    result = {"toolUseId": _safe_id(message["tool_call_id"]), "content": write_blocks(message) or [{"text": _EMPTY}]}
    is_error = has_status and message_text(message).startswith("Error: ")
    return {"toolResult": result | {"status": "error"} if is_error else result}


def _as_text(block: Body) -> Body:
    if use := block.get("toolUse"):
        return {"text": f"[Called {use['name']} with {to_text(use['input'])}]"}
    if result := block.get("toolResult"):
        return {"text": f"[Result of the call]\n{message_text({'content': _read_content(result['content'])})}"}
    return block


def _with_object_input(block: Body) -> Body:
    use = block.get("toolUse")
    return {"toolUse": use | {"input": {}}} if use and not isinstance(use.get("input"), dict) else block


def _safe_id(call_id: str) -> str:
    """Make a tool call's id valid for Bedrock, by replacing forbidden characters and limiting its length.

    An id that came from another provider may need both changes.
    """
    return re.sub("[^a-zA-Z0-9_.:-]", "_", call_id)[-64:]
