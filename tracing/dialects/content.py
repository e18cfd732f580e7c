"""Reads a span's input, output, messages and tool definitions, from its attributes, events or log records.

Messages and tools in any provider's format are converted to OpenAI's. Anything unrecognized is left out.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from ...core.jsontext import parse_or_keep, to_text
from ...core.messages import Message, ToolCall, assistant_message, message_text, tool_calls, tool_message
from .. import names
from ..span import Attributes, Span
from . import tables
from .tables import JSON_ENCODED_MARKS

MAX_DEPTH = 10  # how deeply a message may be nested in objects and lists
_ONLY_LISTS = (names.INPUT_MESSAGES, names.OUTPUT_MESSAGES)  # these hold messages or truncated JSON, never plain text
_MAX_PATH = 12  # dotted parts in the name of an attribute of a flattened list


class SpanContent:
    """Reads one span's input, output, messages and tool definitions.

    Pass `is_model=True` for the span of a model call. An input or output that is plain text is then read as a message.
    """

    def __init__(self, span: Span, is_model: bool) -> None:
        self._events = span.events
        self._is_model = is_model
        self._is_ours = span.scope.get("name") == names.SCOPE
        self._attributes = span.attributes
        if any(mark in span.attributes for mark in JSON_ENCODED_MARKS):
            self._attributes = {key: parse_or_keep(value) for key, value in span.attributes.items()}
        for event in span.events:
            if event["name"] in tables.DETAIL_EVENTS:
                self._attributes = event["attributes"] | self._attributes

    def input(self) -> Any:
        return self._value(tables.INPUTS, names.INPUT_TYPE)

    def output(self) -> Any:
        return self._value(tables.OUTPUTS, names.OUTPUT_TYPE)

    def input_messages(self) -> list[Message]:
        messages = self._listed(tables.INPUT_LISTS, "user") or list(self._sent_events())
        messages = messages or self._embedded_messages(tables.INPUTS, "user")
        instructions = self._attributes.get(tables.SYSTEM_INSTRUCTIONS)
        system = to_message("system", instructions) if instructions else []
        return self._merge_assistant_turns(messages if system == messages[:1] else system + messages)

    def output_messages(self) -> list[Message]:
        fields = {
            field: self._attributes[key] for key, field in tables.ANSWER_FIELDS.items() if key in self._attributes
        }
        messages = self._listed(tables.OUTPUT_LISTS, "assistant") or list(self._choice_events())
        return self._merge_assistant_turns(
            messages or to_messages(fields, "assistant") or self._embedded_messages(tables.OUTPUTS, "assistant")
        )

    def tool_definitions(self) -> list[dict[str, Any]]:
        values = (self._read(key) for key in (*tables.TOOL_LISTS, *tables.INPUTS))
        return next(filter(None, map(to_tools, values)), [])

    def arguments(self) -> Any:
        """Return the arguments of the tool call that this span records.

        They are normally the span's input, but the Strands framework records them as an input message.
        """
        value = self.input()
        if value is None or names.INPUT_MESSAGES in self._attributes:
            for message in self.input_messages()[:1]:
                value = next((call.arguments for call in tool_calls(message)), message_text(message))
        value = parse_or_keep(value)
        return value if self._is_ours else _unwrap_arguments(value)

    def result(self) -> Any:
        """Return the result of the tool call that this span records.

        It is normally the span's output, but the Strands framework records it as an output message.
        """
        value = self.output()
        if value is None or names.OUTPUT_MESSAGES in self._attributes:
            return next(map(message_text, self.output_messages()), None)
        return value if self._is_ours else _unwrap_result(value)

    def _value(self, keys: tuple[str, ...], type_key: str) -> Any:
        value = next((self._attributes[key] for key in keys if key in self._attributes), None)
        return parse_or_keep(value) if self._attributes.get(type_key) == names.JSON_TYPE else value

    def _read(self, key: str) -> Any:
        return unflatten(self._attributes, key) if key.endswith(".") else parse_or_keep(self._attributes.get(key))

    def _listed(self, keys: tuple[str, ...], role: str) -> list[Message]:
        return next(filter(None, (to_messages(self._read(key), role) for key in keys)), [])

    def _embedded_messages(self, keys: tuple[str, ...], role: str) -> list[Message]:
        """Return the messages in the attributes `keys`, each of which may hold a whole recorded request or reply.

        If no messages are found and this span is a model call, return the text of the first such attribute as a single
        message with `role`.
        """
        present = tuple(key for key in keys if key in self._attributes and key not in _ONLY_LISTS)
        texts = (self._attributes[key] for key in present if self._is_model and self._read(key) not in ({}, None))
        return self._listed(present, role) or [{"role": role, "content": to_text(text)} for text in texts][:1]

    def _sent_events(self) -> Iterator[Message]:
        for event in self._events:
            if role := tables.INPUT_EVENTS.get(event["name"]):
                yield from to_messages({"role": role} | event["attributes"], "user")

    def _choice_events(self) -> Iterator[Message]:
        for event in self._events:
            if event["name"] == tables.OUTPUT_EVENT:
                message = event["attributes"].get("message")
                fields = message if isinstance(message, dict) else {"content": message}
                yield from to_messages({"tool_calls": event["attributes"].get("tool_calls")} | fields, "assistant")

    def _merge_assistant_turns(self, messages: list[Message]) -> list[Message]:
        """Merge consecutive assistant messages that belong to one turn.

        OpenAI's Responses API lists a turn's reasoning, text and tool calls as separate messages.
        """
        joined: list[Message] = []
        for message in messages:
            last = joined[-1] if joined and not self._is_ours else {}
            if last.get("role") == message["role"] == "assistant" and not (last["content"] and message["content"]):
                calls = last.get("tool_calls", []) + message.get("tool_calls", [])
                last |= {key: value for key, value in (message | {"tool_calls": calls}).items() if value}
            else:
                joined.append(message)
        return joined


def unflatten(attributes: Attributes, prefix: str) -> Any:
    """Rebuild a list that was flattened into attributes such as `prefix.0.tool_calls.1.id`."""
    root = _Flattened()
    for key, value in attributes.items():
        if key.startswith(prefix) and key[len(prefix) : len(prefix) + 1].isdecimal():
            *path, last = key[len(prefix) :].split(".", _MAX_PATH)
            holder = root
            for piece in path:
                if not isinstance(holder.get(piece), _Flattened):
                    holder[piece] = _Flattened()
                holder = holder[piece]
            holder[last] = value
    return _with_lists(root)


class _Flattened(dict[str, Any]):
    """A dict that `unflatten` builds for one level of dotted attribute names.

    It has its own type so that it is not confused with an attribute whose value is a dict.
    """


def _with_lists(value: Any) -> Any:
    if not isinstance(value, _Flattened):
        return value
    if all(key.isdecimal() for key in value):
        return [_with_lists(value[key]) for key in sorted(value, key=lambda key: (len(key), key))]
    return {key: _with_lists(item) for key, item in value.items()}


def _unwrap_arguments(value: Any) -> Any:
    """Remove Traceloop's wrapper from a tool's arguments."""
    match value:
        case {"args": [], "kwargs": dict(arguments)} | {"input_str": _, "inputs": dict(arguments)}:
            return arguments
    return value


def _unwrap_result(value: Any) -> Any:
    """Remove Traceloop's and LangChain's wrappers from a tool's result."""
    parsed = parse_or_keep(value)
    match parsed:
        case {"output": output, "kwargs": dict()}:
            value = parsed = output
    match parsed:
        case (
            {"type": "tool", "data": {"content": content}}
            | {"type": "tool", "tool_call_id": _, "content": content}
            | {"lc": _, "kwargs": {"tool_call_id": _, "content": content}}
        ):
            return content
    return value


def first(holder: dict[str, Any], paths: Iterable[str]) -> Any:
    """Return the first value in the dict `holder` that is not None, trying the keys in `paths` in order.

    A path such as "function.name" looks inside a nested dict.
    """
    for path in paths:
        outer, _, inner = path.partition(".")
        value = holder.get(outer)
        if inner:
            value = value.get(inner) if isinstance(value, dict) else None
        if value is not None:
            return value
    return None


def to_messages(value: Any, role: str, depth: int = 0) -> list[Message]:
    """Return the messages in a recorded request or reply, in OpenAI's format.

    Pass "user" as `role` for a request, and "assistant" for a reply. A message that has no role of its own gets `role`.
    """
    if depth > MAX_DEPTH:
        return []
    if isinstance(value, list):
        if len(value) == 2 and value[0] in ("user", "assistant", *tables.ROLES):  # LangChain's pair of role and text
            return to_message(*value)
        return [message for item in value for message in to_messages(item, role, depth + 1)]
    if isinstance(value, str) and depth:
        return [{"role": role, "content": value}]
    if not isinstance(value, dict):
        return []
    if _kind(value) in ("call", "result", "reasoning"):  # the Responses API lists these beside messages
        return to_message("assistant", [value])
    named = value.get("role") or tables.ROLES.get(str(value.get("type")))
    body = first(value, tables.BODY if named else ("parts", "content"))
    if value.get("tool_calls") or (body is not None and (named or not isinstance(body, dict))):
        return to_message(to_text(named or role), body, value.get("tool_calls"), first(value, tables.CALL_ID))
    inner = to_messages(first(value, tables.AROUND_INPUT if role == "user" else tables.AROUND_OUTPUT), role, depth + 1)
    system = first(value, tables.SYSTEM) if inner and role == "user" else None
    return (to_message("system", system) if system else []) + inner


def to_message(role: str, body: Any, calls_beside: Any = None, call_id: Any = None) -> list[Message]:
    """Convert one message from any provider's format to OpenAI's.

    The result is a list, because each tool result in `body` becomes a separate message. `calls_beside` are tool calls
    that were recorded outside `body`.
    """
    role = tables.ROLES.get(role.lower(), role.lower())
    results, calls, content, thoughts = [], [], [], []
    for part in _parts(body, role):
        kind, fields = _classify(part)
        if kind == "result":
            result = result_text(first(fields, tables.CALL_RESULT))
            results.append(tool_message(_text(first(fields, tables.CALL_ID)), result))
        elif kind == "call":
            calls.append(_call(fields))
        elif kind == "reasoning":
            thoughts.append(result_text(first(fields, tables.TEXT) or None))
        else:
            content.append({"type": "text", "text": _text(first(fields, tables.TEXT))} if kind else fields)
    beside = [_call(_classify(call)[1]) for call in _listed(calls_beside) if isinstance(call, dict)]
    calls = beside or calls  # LangChain gives them in both places
    if results and not calls and not content:
        return results
    if role == "tool" and not results and not calls:
        return [tool_message(_text(call_id), result_text(body))]
    only_text = len(content) == 1 and content[0].get("type") == "text"
    said = (content[0]["text"] if only_text else content) or None
    message = assistant_message(None, calls) | {"role": role, "content": said}
    return [*results, message | {"reasoning_content": "\n".join(thoughts)} if any(thoughts) else message]


def result_text(result: Any) -> str:
    """Return a tool's result as the text that the model read.

    Some providers store a result as a list of text or JSON parts. Those parts are joined with newlines.
    """
    if isinstance(result, list) and result and all(isinstance(part, dict) for part in result):
        texts = [first(part, ("text", "json")) if part.keys() <= {"type", "text", "json"} else None for part in result]
        if None not in texts:
            return "\n".join(map(to_text, texts))
    return _text(result)


def to_tools(value: Any, depth: int = 0) -> list[dict[str, Any]]:
    """Return the definitions of the function tools in `value`, in OpenAI's format.

    `value` is a list of tool definitions or a whole request, in any provider's format.
    """
    value = parse_or_keep(value)
    if depth > MAX_DEPTH or not isinstance(value, list | dict):
        return []
    if isinstance(value, list):
        return [tool for item in value for tool in to_tools(item, depth + 1)]
    if not depth or not isinstance(value.get("name"), str):
        return to_tools(first(value, tables.AROUND_TOOLS), depth + 1)
    schema = parse_or_keep(first(value, tables.TOOL_SCHEMA))
    function = {"name": value["name"], "description": value.get("description"), "parameters": schema}
    return [{"type": "function", "function": {key: item for key, item in function.items() if item is not None}}]


def _parts(body: Any, role: str) -> list[Any]:
    if isinstance(body, str) and body.startswith("[{"):  # attributes hold no objects, so some write parts as JSON
        parsed = parse_or_keep(body)
        kinds = [_classify(part)[0] for part in parsed] if isinstance(parsed, list) else []
        if any(kind in ("call", "result") or (kind and role != "tool") for kind in kinds):
            return list(parsed)
    if isinstance(body, dict) and "parts" in body:
        body = body["parts"]
    return body if isinstance(body, list) else [] if body is None else [body]


def _classify(part: Any) -> tuple[str | None, dict[str, Any]]:
    """Return `(kind, fields)` for one item of a message's content list.

    `kind` is a word such as "text", "call" or "result", or None if the item is not recognized. `fields` is the dict
    that holds the item's data.
    """
    if isinstance(part, dict) and "message_content" in part:
        part = part["message_content"]
    if not isinstance(part, dict):
        return "text", {"text": part}
    if "type" in part:
        return _kind(part), part
    for field, held in part.items():
        if held is not None and (kind := tables.PART_KINDS.get(field)):
            return "reasoning" if part.get("thought") else kind, held if isinstance(held, dict) else part
    return None, part


def _kind(part: dict[str, Any]) -> str | None:
    return tables.PART_KINDS.get(str(part.get("type")))


def _call(fields: dict[str, Any]) -> ToolCall:
    return ToolCall(*(_text(first(fields, f)) for f in (tables.CALL_ID, tables.CALL_NAME, tables.CALL_ARGUMENTS)))


def _listed(value: Any) -> list[Any]:
    parsed = parse_or_keep(value)
    return parsed if isinstance(parsed, list) else []


def _text(value: Any) -> str:
    return "" if value is None else to_text(value)
