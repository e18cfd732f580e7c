"""Messages and tool definitions in any provider's shape, as dicts in OpenAI's. What is not understood gives nothing."""

from collections.abc import Iterable
from typing import Any

from ...core.jsontext import parse_or_keep, to_text
from ...core.messages import Message, ToolCall, assistant_message, tool_message
from . import content_tables as tables

MAX_DEPTH = 10  # of the objects and lists around a message


def first(holder: dict[str, Any], paths: Iterable[str]) -> Any:
    """The value of the first of these fields that is there. A dot goes one level in."""
    for path in paths:
        outer, _, inner = path.partition(".")
        value = holder.get(outer)
        if inner:
            value = value.get(inner) if isinstance(value, dict) else None
        if value is not None:
            return value
    return None


def to_messages(value: Any, role: str, depth: int = 0) -> list[Message]:
    """The messages in a request (`role` is "user") or a reply ("assistant"). That role goes to those that name none."""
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
    """One message. Each tool result in it becomes a message of its own."""
    role = tables.ROLES.get(role.lower(), role.lower())
    results, calls, content, thoughts = [], [], [], []
    for part in _parts(body, role):
        kind, fields = _open(part)
        if kind == "result":
            result = result_text(first(fields, tables.CALL_RESULT))
            results.append(tool_message(_text(first(fields, tables.CALL_ID)), result))
        elif kind == "call":
            calls.append(_call(fields))
        elif kind == "reasoning":
            thoughts.append(result_text(first(fields, tables.TEXT) or None))
        else:
            content.append({"type": "text", "text": _text(first(fields, tables.TEXT))} if kind else fields)
    beside = [_call(_open(call)[1]) for call in _listed(calls_beside) if isinstance(call, dict)]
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
    """A tool's result as the model read it. Some providers cut it into parts of text or JSON."""
    if isinstance(result, list) and result and all(isinstance(part, dict) for part in result):
        texts = [first(part, ("text", "json")) if part.keys() <= {"type", "text", "json"} else None for part in result]
        if None not in texts:
            return "\n".join(map(to_text, texts))
    return _text(result)


def to_tools(value: Any, depth: int = 0) -> list[dict[str, Any]]:
    """The function tools in a list of them, or in a request."""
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
        kinds = [_open(part)[0] for part in parsed] if isinstance(parsed, list) else []
        if any(kind in ("call", "result") or (kind and role != "tool") for kind in kinds):
            return list(parsed)
    if isinstance(body, dict) and "parts" in body:
        body = body["parts"]
    return body if isinstance(body, list) else [] if body is None else [body]


def _open(part: Any) -> tuple[str | None, dict[str, Any]]:
    """What a part is, if that is known, and its fields."""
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
