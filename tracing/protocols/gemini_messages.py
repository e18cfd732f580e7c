"""Convert between chat messages and Gemini's contents and parts."""

import base64
import functools
import itertools
import mimetypes
import re
from collections.abc import Iterator

from ...core.jsontext import parse_or_keep, replace_surrogates, to_text
from ...core.messages import Message, ToolCall, assistant_message, message_text, tool_calls, tool_message
from .base import Body, without
from .fields import inline_data
from .reasoning import GEMINI_PARTS

MADE_UP_ID = "gemini-call-"  # starts the id of a call to which the model gave none

# Gemini 3 rejects a turn whose first call has no signature. Google documents this one for calls from elsewhere.
_NO_SIGNATURE = base64.b64encode(b"skip_thought_signature_validator").decode()


@functools.lru_cache(maxsize=1024)
def camel_name(name: str) -> str:
    return re.sub(r"(?<=[a-z])_([a-z])", lambda found: found[1].upper(), name)


def camel(fields: Body) -> Body:
    """Return `fields` with camelCase keys, and without None values.

    Gemini's API accepts both camelCase and snake_case, and clients mix the two.
    """
    return {camel_name(name): value for name, value in fields.items() if value is not None}


def as_list(value: object) -> list[Body]:
    """Return the value of a list field as a list. Gemini's API also accepts a single item in place of a list."""
    return value if isinstance(value, list) else [value] if isinstance(value, dict) else []


def made_up_ids(start: int, prefix: str = "") -> Iterator[str]:
    """Yield ids for tool calls to which Gemini gave none.

    Each id ends in the call's position in the conversation. `start` is the number of calls that came earlier.
    """
    return (f"{MADE_UP_ID}{prefix}{number}" for number in itertools.count(start + 1))


def read_contents(contents: list[Body]) -> Iterator[Message]:
    """Convert `contents`, the conversation in a Gemini request, to chat messages.

    A tool result that has no id is matched to the first unanswered call of the same function. Consecutive turns of the
    model are joined into one message, because a streaming client may have stored each chunk as a separate turn.
    """
    ids, unanswered = made_up_ids(0), list[ToolCall]()
    for is_model, turns in itertools.groupby(contents, lambda turn: turn.get("role") == "model"):
        part_lists = [list(map(camel, as_list(turn.get("parts")))) for turn in turns]
        if is_model:
            yield (message := read_message(list(itertools.chain(*part_lists)), ids))
            unanswered = tool_calls(message)
            continue
        for parts in part_lists:
            for is_result, group in itertools.groupby(parts, lambda part: "functionResponse" in part):
                if is_result:
                    yield from (_read_result(part["functionResponse"], unanswered) for part in group)
                else:
                    yield {"role": "user", "content": read_content(list(group))}


def read_content(parts: list[Body]) -> str | list[Body]:
    """Convert Gemini's `parts` to chat completions content: a list of parts, or a string if there is just one text."""
    return parts[0]["text"] if len(parts) == 1 and "text" in parts[0] else list(map(_read_part, parts))


def read_message(parts: list[Body], ids: Iterator[str]) -> Message:
    """Convert the `parts` of a Gemini reply to a chat message.

    The original parts are also stored in the message, unless all of them are text or tool calls with no signature.
    """
    text, calls = text_of(parts), [read_call(part, next(ids)) for part in parts if "functionCall" in part]
    message = assistant_message(text or (None if calls else ""), calls)
    if not all(map(_is_plain, parts)):
        message[GEMINI_PARTS] = parts
    return message


def read_call(part: Body, made_up_id: str) -> ToolCall:
    call = part["functionCall"]
    return ToolCall(call.get("id") or made_up_id, call["name"], to_text(call.get("args") or {}))


def text_of(parts: list[Body]) -> str:
    return "".join(part.get("text", "") for part in parts if not part.get("thought"))


def write_messages(messages: list[Message]) -> tuple[list[Body], list[Body]]:
    """Convert chat messages to the parts of Gemini's `systemInstruction`, and the turns of its `contents`.

    As the API requires, the results of one turn's tool calls all go in a single turn that holds nothing else. A system
    message that is not at the start of the conversation is sent as a user message.
    """
    opening = list(itertools.takewhile(lambda message: message["role"] in ("system", "developer"), messages))
    turns: list[Body] = []
    calls: dict[str, Body] = {}
    last_kind = None
    for message in messages[len(opening) :]:
        kind = message["role"] if message["role"] in ("assistant", "tool") else "user"
        parts = [_write_result(message, calls)] if kind == "tool" else write_parts(message)
        if kind == "assistant":
            written = (part["functionCall"] for part in parts if "functionCall" in part)
            calls |= zip((call.id for call in tool_calls(message)), written, strict=True)
        if kind == last_kind:
            turns[-1]["parts"] += parts
        elif parts:
            turns.append({"role": "model" if kind == "assistant" else "user", "parts": parts})
            last_kind = kind
    return [part for message in opening for part in write_parts(message)], turns


def write_parts(message: Message) -> list[Body]:
    """Convert a chat message to Gemini's parts. The message must not be a tool result."""
    text, calls = message_text(message), tool_calls(message)
    original = message.get(GEMINI_PARTS) or []
    signed = [part for part in original if "functionCall" in part]
    original_calls = [read_call(part, call.id) for part, call in zip(signed, calls, strict=False)]
    if original and (text_of(original), len(signed), original_calls) == (text, len(calls), calls):
        return list(original)  # unedited, so each signature stays on its part
    content = message.get("content")
    said = content if isinstance(content, list) else [{"type": "text", "text": text}]
    made: list[Body] = [{"functionCall": _write_call(call)} for call in calls]
    if made:
        made[0]["thoughtSignature"] = (signed[0].get("thoughtSignature") if signed else None) or _NO_SIGNATURE
    return [*(_write_part(part) for part in said if part["type"] != "text" or part["text"]), *made]


def _is_plain(part: Body) -> bool:
    is_signed = part.get("thoughtSignature", _NO_SIGNATURE) != _NO_SIGNATURE
    return not is_signed and not part.get("thought") and ("text" in part or "functionCall" in part)


def _read_result(result: Body, unanswered: list[ToolCall]) -> Message:
    named = [call for call in unanswered if call.name == result.get("name")]
    call = next((call for call in named if call.id == result.get("id")), named[0] if named else None)
    if call:
        unanswered.remove(call)
    response = result.get("response") or {}
    text = next(iter(response.values())) if isinstance(response, dict) and len(response) == 1 else None
    is_wrapped = isinstance(text, str) and response == _wrapped(text)
    return tool_message(call.id if call else result.get("id") or "", to_text(text if is_wrapped else response))


def _write_result(message: Message, calls: dict[str, Body]) -> Body:
    call = calls.get(message["tool_call_id"]) or {"name": message.get("name") or "unknown"}
    response = _wrapped(replace_surrogates(message_text(message)))
    return {"functionResponse": without({"id": call.get("id"), "name": call["name"], "response": response})}


def _wrapped(result: str) -> Body:
    return {"error" if result.startswith("Error: ") else "output": result}


def _write_call(call: ToolCall) -> Body:
    arguments = parse_or_keep(call.arguments)
    written = {"name": call.name, "args": arguments if isinstance(arguments, dict) else {}}
    return written | {"id": call.id} if call.id and not call.id.startswith(MADE_UP_ID) else written


def _read_part(part: Body) -> Body:
    if "text" in part:
        return {"type": "text", "text": part["text"]}
    if not (media := camel(part.get("inlineData") or part.get("fileData") or {})):
        return {"type": next(iter(part), "empty")} | part
    media_type = media.get("mimeType") or ""
    url = media.get("fileUri") or f"data:{media_type};base64,{media.get('data', '')}"
    if media_type.startswith("image/"):
        return {"type": "image_url", "image_url": {"url": url}}
    return {"type": "file", "file": {"file_id" if "fileUri" in media else "file_data": url}}


def _write_part(part: Body) -> Body:
    if part["type"] == "text":
        return {"text": replace_surrogates(part["text"])}
    if part["type"] == "input_audio":
        return {
            "inlineData": {"mimeType": f"audio/{part['input_audio']['format']}", "data": part["input_audio"]["data"]}
        }
    if part["type"] not in ("image_url", "file"):
        return without(part, "type")
    source = part[part["type"]]
    url = source.get("url") or source.get("file_data") or source["file_id"]
    if inline := inline_data(url):
        return {"inlineData": {"mimeType": inline[0], "data": inline[1]}}
    return {"fileData": without({"mimeType": mimetypes.guess_type(url)[0], "fileUri": url})}
