"""Finds the user's words in a task's input, such as a request's body, a list of messages or a framework's state."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ...core.jsontext import replace_surrogate_escapes, to_text
from ...core.messages import last_message_text
from ..dialects import crewai
from ..dialects.content import MAX_DEPTH, to_messages

# The fields that may hold the user's words, best first.
_FIELDS = (
    *("question", "user_input", "user_message", "new_message", "message", "messages", "query", "input", "inputs"),
    *("prompt", "text", "task", "contents", "request", "body", "params", "args", "kwargs"),
)
_NOT_THE_USERS = ("system", "system_prompt", "instructions", "tools", "metadata")
_JSON_START = re.compile(r'\s*(?:\[\s*)*(?:\{\s*["}]|\[\s*["\]])')
_PYTHON_OBJECT = re.compile(r"<[\w.]+ (?:\S+ )?at 0x|\[?[A-Z]\w+\((?:\w+=|\))|\w+=(?:UUID\(|')|\[?\{'")


def user_words(input: Any) -> str | None:
    """Return what the user wrote in a span's `input`, or None if it seems to hold no such text.

    If `input` is structured, such as a dict, the result is the first of these that exists:

    1. The text in a field with a name such as `question`.
    2. The last user message.
    3. All the strings in `input` that have more than one word, joined together.
    """
    return _words(input, 0)


def fields_text(input: Any) -> str | None:
    """Return a structured `input` as text such as "city: Oslo, days: 3".

    Return None if `input` is not a dict, a list or the JSON of one, or if it has no values that may come from the user.
    """
    value = _parse(input)
    if not isinstance(value, dict | list) or crewai.is_agent_setup(value):
        return None
    return ", ".join(f"{name}: {to_text(each)}" if name else to_text(each) for name, each in _values(value)) or None


def _parse(value: Any) -> Any:
    """Parse text that holds a JSON object or list, even if it was truncated. Return any other value unchanged."""
    if not isinstance(value, str) or not _JSON_START.match(value):
        return value
    from pydantic_core import from_json

    text = replace_surrogate_escapes(value)
    try:
        return from_json(text)
    except ValueError as error:
        if str(error).startswith("EOF"):  # and not a message that only begins with JSON
            with suppress(ValueError):
                return from_json(text, allow_partial="trailing-strings")
    return value


def _words(value: Any, depth: int) -> str | None:
    value = _parse(value)
    if crewai.is_agent_setup(value):
        return None
    texts = (text for _, text in _values(value) if isinstance(text, str) and len(text.split(maxsplit=1)) > 1)
    return _named_words(value, depth) or " · ".join(texts) or None


def _named_words(value: Any, depth: int) -> str | None:
    """Return the user's words in `value`, or None if they are not found.

    A plain string is itself taken as the user's words, unless it looks like a Python object's repr. In a dict or a
    list, the words are looked for in the fields named in `_FIELDS`, and then in the last user message.
    """
    value = _parse(value)
    if isinstance(value, str):
        return crewai.task_in_prompt(value) if value.strip() and not _PYTHON_OBJECT.match(value) else None
    if depth > MAX_DEPTH or not isinstance(value, dict | list):
        return None
    if isinstance(value, dict):
        named = (_named_words(value[name], depth + 1) for name in _FIELDS if name in value)
        if words := next(filter(None, named), None):
            return words
    is_arguments = isinstance(value, list) and all(isinstance(item, str) for item in value) and value[:1] != ["user"]
    if not is_arguments and (messages := to_messages(value, "user")):
        said = last_message_text(messages, "user")
        return _words(said, depth + 1) or fields_text(said)
    items = value if isinstance(value, list) else ()
    return next(filter(None, (_named_words(item, depth + 1) for item in items)), None)


def _values(value: Any, name: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Yield the name and the value of each text, number and boolean in `value` that may come from the user."""
    if depth > MAX_DEPTH or name in _NOT_THE_USERS:
        return
    if isinstance(value, dict):
        is_message = "role" in value and ("content" in value or "parts" in value)
        for key, item in () if is_message else value.items():
            yield from _values(item, str(key), depth + 1)
    elif isinstance(value, list):
        for item in value:
            yield from _values(item, name, depth + 1)
    elif value not in (None, "") and not (isinstance(value, str) and _PYTHON_OBJECT.match(value)):
        yield name, value
