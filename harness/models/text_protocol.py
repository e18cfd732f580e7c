"""Tool calling in plain text (JSON or ReAct), for models without native tool calls.

The text form exists only in what is sent to and received from the model. The loop, spans and scorers see ordinary tool
calls.
"""

import json
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from ...core.jsontext import parse_lenient_json, parse_or_keep, to_json
from ...core.messages import Message, ToolCall, assistant_message, message_text, tool_calls
from .base import ModelRequest, ToolSpec
from .schemas import schema_instruction

ParsedReply = tuple[str, tuple[str, str] | None]  # the reply's text, and the name and arguments of any tool call

_OBSERVATION = "Observation: "
_BRACE_OR_STRING = re.compile(r'[{}]|\\"|"(?:[^"\\]|\\.)*+"', re.DOTALL)
_TOOL_KEY = re.compile(r"""\{\s*["']tool["']\s*:\s*["']([^"']+)""")
_ARGUMENTS_KEY = re.compile(r"""["']arguments["']\s*:\s*""")
_HEADING = re.compile(r"^[ \t*#]*(Thought|Action Input|Action|Observation|Final Answer)\**[ \t]*:\**", re.I | re.M)


class TextProtocol(NamedTuple):
    """A text format for tool calls: the instructions for the model, and functions to write and parse a call."""

    rules: str
    write: Callable[[str, ToolCall], str]
    read: Callable[[str, dict[str, ToolSpec]], ParsedReply]


def call_overhead_text(protocol: TextProtocol) -> str:
    """Return a sample of the extra text that `protocol` puts around one tool call and its result.

    The sample includes every optional part. It is used only to count the tokens that the protocol adds to a request.
    """
    return f"assistant {protocol.write('.', ToolCall('', '', ''))} {_OBSERVATION}"


def rules_for(request: ModelRequest, protocol: TextProtocol) -> str:
    """Return the system prompt that lists the request's tools and explains the protocol."""
    tools = [f"- {tool.name}: {tool.description} Arguments: {to_json(tool.parameters)}" for tool in request.tools]
    lines = ["You have these tools:", *tools, "", protocol.rules]
    if choice := request.tool_choice:
        lines.append(f"You must use {'a tool' if choice == 'required' else f'the tool {choice}'} now.")
    return "\n".join([*lines, schema_instruction(request.output_schema)] if request.output_schema else lines)


def as_text(messages: list[Message], protocol: TextProtocol) -> list[Message]:
    """Rewrite tool calls and results as plain messages.

    Each call is followed directly by its result, since many chat templates require the roles to alternate.
    """
    written: list[Message] = []
    waiting: dict[str, str] = {}
    for message in messages:
        if calls := tool_calls(message):
            waiting = {c.id: protocol.write("" if n else message_text(message), c) for n, c in enumerate(calls)}
        elif message["role"] == "tool":
            if action := waiting.pop(message["tool_call_id"], None):
                written.append(assistant_message(action))
            written.append({"role": "user", "content": _OBSERVATION + message_text(message)})
        else:
            written.append(message)
    return written


def _write_json(thought: str, call: ToolCall) -> str:
    return f'{thought}\n{{"tool": {to_json(call.name)}, "arguments": {call.arguments}}}'.strip()


def _read_json(text: str, tools: dict[str, ToolSpec]) -> ParsedReply:
    """Parse a reply in the JSON protocol, and return its text and its tool call, if it has one.

    Only the first call counts. Any text after that call is dropped, because it is the model's guess at the result.
    """
    start = text.find("{")
    while start >= 0:
        found = _object_at(text, start)
        try:
            action = _action(parse_lenient_json(found), tools)
        except ValueError:
            action = _broken_action(found)
        if action:
            return re.sub(r"```\w*+\s*+\Z", "", text[:start]).strip(), action
        start = text.find("{", start + len(found))
    return text.strip(), None


def _action(given: dict[str, Any], tools: dict[str, ToolSpec]) -> tuple[str, str] | None:
    """Return `(tool name, JSON arguments)` if the parsed JSON object `given` is a tool call. Otherwise, return None.

    The protocol asks for the keys `tool` and `arguments`, but many models were trained to use `name` and `parameters`.
    A final answer may have those keys too, so they count only if `name` is a known tool.
    """
    name = given.get("tool", given.get("name"))
    if not isinstance(name, str):
        return None
    key = next((key for key in ("arguments", "parameters") if key in given), None)
    if key and ("tool" in given or name in tools):
        return name, _dump_arguments(given[key] or {})
    if "tool" in given and name in tools:
        return name, _dump_arguments({key: value for key, value in given.items() if key != "tool"})
    return None


def _broken_action(written: str) -> tuple[str, str] | None:
    """Return `(tool name, unparsed arguments)` if `written` looks like a tool call but is invalid JSON.

    Otherwise, return None. Treating the text as a call lets the model get an error and fix it.
    """
    named, arguments = _TOOL_KEY.match(written), _ARGUMENTS_KEY.search(written)
    return named and (named[1], written[arguments.end() :] if arguments else written)


def _dump_arguments(arguments: Any) -> str:
    """Return a tool call's `arguments` as JSON, with a space after each colon and comma.

    Models write JSON with that spacing, and the model will read this text again in later requests.
    """
    return arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)


def _write_react(thought: str, call: ToolCall) -> str:
    return f"Thought: {thought}\n" * bool(thought) + f"Action: {call.name}\nAction Input: {call.arguments}"


def _read_react(text: str, tools: dict[str, ToolSpec]) -> ParsedReply:
    """Parse a reply in the ReAct protocol."""
    before, *rest = _HEADING.split(text)
    parts = [(heading.lower(), body.strip()) for heading, body in zip(rest[::2], rest[1::2], strict=True)]
    thoughts = [before.strip()]
    for index, (match, (heading, body)) in enumerate(zip(_HEADING.finditer(text), parts, strict=True)):
        if heading == "final answer":
            return text[match.end() :].strip(), None
        name = body.partition("\n")[0].strip(" `*\"'")
        if heading == "action" and (name in tools or name.lower() not in ("", "none", "n/a")):
            given = next((body for heading, body in parts[index + 1 : index + 2] if heading == "action input"), "")
            return "\n".join(filter(None, thoughts)), (name, _react_arguments(given, tools.get(name)))
        thoughts.append(body if heading == "thought" else "")
    return "\n".join(filter(None, thoughts)), None


def _react_arguments(given: str, tool: ToolSpec | None) -> str:
    """Convert `given`, the text after "Action Input:" in a ReAct reply, to the JSON arguments of `tool`.

    If the tool has only one parameter, `given` may be that parameter's value instead of a JSON object.
    """
    if opening := re.match(r"(?:```\w*)?\s*(?=\{)", given):
        return _object_at(given, opening.end())
    parameters = tool.parameters.get("properties", {}) if tool else {}
    if given and len(parameters) == 1:
        return _dump_arguments(dict.fromkeys(parameters, parse_or_keep(given) if given.startswith('"') else given))
    return given if given and parameters else "{}"


def _object_at(text: str, start: int) -> str:
    """Return the text from the brace at `start` to its closing brace, or to the end if it has none."""
    depth = 0
    for token in _BRACE_OR_STRING.finditer(text, start):
        if not (depth := depth + {"{": 1, "}": -1}.get(token[0], 0)):
            return text[start : token.end()]
    return text[start:]


PROTOCOLS = {
    "json": TextProtocol(
        'To use a tool, reply with only {"tool": NAME, "arguments": {...}}. Its result comes back as an Observation.\n'
        "When you need no tool, reply with your answer alone.",
        _write_json,
        _read_json,
    ),
    "react": TextProtocol(
        "To use a tool, reply in this form and then stop. Its result comes back as an Observation.\n"
        "Thought: what you need\nAction: the tool's name\nAction Input: its arguments, as a JSON object\n\n"
        "When you need no tool, reply in this form:\nFinal Answer: your answer",
        _write_react,
        _read_react,
    ),
}
