"""What was said in one span, from wherever its sender put it: attributes, span events or log records."""

from collections.abc import Iterator
from typing import Any

from ...core.jsontext import parse_or_keep, to_text
from ...core.messages import Message, message_text, tool_calls
from .. import names
from ..span import Attributes, Span
from . import content_tables as tables
from .shapes import to_message, to_messages, to_tools
from .tables import JSON_ENCODED_MARKS

_ONLY_LISTS = (names.INPUT_MESSAGES, names.OUTPUT_MESSAGES)  # what is in these is messages, or was cut short
_MAX_PATH = 12  # pieces in the name of an attribute of a spread list


class SpanContent:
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
        messages = messages or self._found(tables.INPUTS, "user")
        instructions = self._attributes.get(tables.SYSTEM_INSTRUCTIONS)
        system = to_message("system", instructions) if instructions else []
        return self._joined(messages if system == messages[:1] else system + messages)

    def output_messages(self) -> list[Message]:
        fields = {
            field: self._attributes[key] for key, field in tables.ANSWER_FIELDS.items() if key in self._attributes
        }
        messages = self._listed(tables.OUTPUT_LISTS, "assistant") or list(self._choice_events())
        return self._joined(messages or to_messages(fields, "assistant") or self._found(tables.OUTPUTS, "assistant"))

    def tool_definitions(self) -> list[dict[str, Any]]:
        values = (self._read(key) for key in (*tables.TOOL_LISTS, *tables.INPUTS))
        return next(filter(None, map(to_tools, values)), [])

    def arguments(self) -> Any:
        """Strands writes a tool's arguments and result as if they were messages."""
        value = self.input()
        if value is None or names.INPUT_MESSAGES in self._attributes:
            for message in self.input_messages()[:1]:
                value = next((call.arguments for call in tool_calls(message)), message_text(message))
        value = parse_or_keep(value)
        return value if self._is_ours else _bare_arguments(value)

    def result(self) -> Any:
        value = self.output()
        if value is None or names.OUTPUT_MESSAGES in self._attributes:
            return next(map(message_text, self.output_messages()), None)
        return value if self._is_ours else _bare_result(value)

    def _value(self, keys: tuple[str, ...], type_key: str) -> Any:
        value = next((self._attributes[key] for key in keys if key in self._attributes), None)
        return parse_or_keep(value) if self._attributes.get(type_key) == names.JSON_TYPE else value

    def _read(self, key: str) -> Any:
        return _gather(self._attributes, key) if key.endswith(".") else parse_or_keep(self._attributes.get(key))

    def _listed(self, keys: tuple[str, ...], role: str) -> list[Message]:
        return next(filter(None, (to_messages(self._read(key), role) for key in keys)), [])

    def _found(self, keys: tuple[str, ...], role: str) -> list[Message]:
        """Messages in a request or reply that was recorded whole. Failing that, a model's bare text is one."""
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

    def _joined(self, messages: list[Message]) -> list[Message]:
        """The Responses API gives the reasoning, the text and each tool call of one turn as messages of their own."""
        joined: list[Message] = []
        for message in messages:
            last = joined[-1] if joined and not self._is_ours else {}
            if last.get("role") == message["role"] == "assistant" and not (last["content"] and message["content"]):
                calls = last.get("tool_calls", []) + message.get("tool_calls", [])
                last |= {key: value for key, value in (message | {"tool_calls": calls}).items() if value}
            else:
                joined.append(message)
        return joined


def _gather(attributes: Attributes, prefix: str) -> Any:
    """The list that was spread over attributes such as `prefix.0.tool_calls.1.id`."""
    root = _Spread()
    for key, value in attributes.items():
        if key.startswith(prefix) and key[len(prefix) : len(prefix) + 1].isdecimal():
            *path, last = key[len(prefix) :].split(".", _MAX_PATH)
            holder = root
            for piece in path:
                if not isinstance(holder.get(piece), _Spread):
                    holder[piece] = _Spread()
                holder = holder[piece]
            holder[last] = value
    return _with_lists(root)


class _Spread(dict[str, Any]):
    """A level of a spread list, as against an object that an attribute holds."""


def _with_lists(value: Any) -> Any:
    if not isinstance(value, _Spread):
        return value
    if all(key.isdecimal() for key in value):
        return [_with_lists(value[key]) for key in sorted(value, key=lambda key: (len(key), key))]
    return {key: _with_lists(item) for key, item in value.items()}


def _bare_arguments(value: Any) -> Any:
    """Without what Traceloop puts around them."""
    match value:
        case {"args": [], "kwargs": dict(arguments)} | {"input_str": _, "inputs": dict(arguments)}:
            return arguments
    return value


def _bare_result(value: Any) -> Any:
    """Without what Traceloop and LangChain put around it."""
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
