"""Text search: the SQL condition that a span's messages, tool calls or error contain a given text.

Messages are stored as their senders encoded them, which is often JSON within JSON. So the search has two passes. The
first finds the text in any of its escaped forms, with a regular expression. That can also match a part of the encoding,
such as a key or a role's name. So, in the few values that matched, the second pass removes those parts and looks for
the text again.
"""

import re
from typing import Any

from .. import names
from ..dialects.tables import FIRST_TOKEN_EVENTS

_SEARCHED = ("input", "output", "content", "events", "status_message")
_MAX_NAME = 80  # characters; a longer text is not looked for in keys and ids
_MIN_ID = 12  # characters; a text that is this long does not occur in a random id by chance

_ENCODED = r'^(?:[\[{"]|\w+[(=])'  # the start of JSON, or of a Python object's repr
_QUOTE = r"""\\*["']"""  # Python's repr uses single quotes
_SPACE = r"(?:\s|\\+[nrt])"
_IN_NAME = r"""(?:[^"'\\]|\\+u)*"""
_ESCAPES = {'"': r'\\*"', "'": r"\\*'", "/": r"\\*/", "\\": r"\\+"}
_ESCAPED_AS_CODES = "\"'<>&=+`"  # by the JSON writers of Go, Java and .NET

_ROLES = ("system", "developer", "user", "human", "assistant", "ai", "model", "tool", "function")
_TYPES = (
    *_ROLES,
    *("text", "input_text", "output_text", "message", "reasoning", "thinking", "image", "image_url", "constructor"),
    *("tool_call", "tool_call_response", "tool_use", "tool_result", "tool-call", "tool-result"),
    *("function_call", "function_call_output", "object", "string", "integer", "number", "boolean", "array"),
)
_FINISH_REASONS = ("stop", "length", "tool_call", "tool_calls", "tool-calls", "tool_use", "end_turn", "max_tokens")
# A pattern for keys, and the values that are part of a message's encoding under those keys. A tool's `"type": "refund"`
# is not among them.
_FIXED_VALUES = {
    "role": _ROLES,
    "type": _TYPES,
    "(?:finish|stop)_?reason": _FINISH_REASONS,
    "object": ("chat.completion", "chat.completion.chunk", "response"),
    "name": (*(f"gen_ai.{role}.message" for role in _ROLES), "gen_ai.choice", *FIRST_TOKEN_EVENTS),
}
_CLASS_PATH = ("langchain", "schema", "messages", *(f"{role}message" for role in ("system", "human", "ai", "tool")))
# The fields of a message object, as its Python repr shows them. Any other `name=` may be what someone wrote.
_REPR_FIELDS = (
    *("content", "role", "type", "id", "name", "parts", "tool_calls", "invalid_tool_calls", "tool_call_id"),
    *("additional_kwargs", "response_metadata", "usage_metadata"),
)
_GENERATED_ID_KEYS = r"id|(?:tool_?)?(?:call|use)_?id|(?:run|response|message)_?id"  # but not, say, a shop's order_id
_GENERATED_ID = r"(?:(?:call|chatcmpl|resp|msg|toolu|tooluse|fc|rs|run|lc_run)[_-][\w-]+|[0-9a-f]{8}(?:-[0-9a-f]+){4})"
# Attributes that hold a request's settings, or a reply whose messages the span also has elsewhere.
_UNSEARCHED = (names.REPLY, "llm.invocation_parameters", "model_request_parameters")


def has_text(text: str) -> tuple[Any, ...]:
    """Return `(sql, *parameters)` for the condition that a span, as a row of the view `stored`, contains `text`.

    Letter case is ignored, and any run of whitespace matches any other.
    """
    wanted, encoding = f"(?i){_pattern(text)}", f"(?i){_encoding(text)}"
    tests = (
        f"""CASE WHEN NOT regexp_matches(coalesce({column}, ''), ?) THEN false
            WHEN NOT regexp_matches({column}, ?) THEN true
            ELSE regexp_matches(regexp_replace({column}, ?, ':', 'g'), ?) END"""
        for column in _SEARCHED
    )
    return " OR ".join(tests), *[wanted, _ENCODED, encoding, wanted] * len(_SEARCHED)


def _pattern(text: str) -> str:
    return "".join(f"{_SPACE}+" if piece.isspace() else _letter(piece) for piece in re.findall(r"\s+|\S", text))


def _letter(letter: str) -> str:
    """Return a regex that matches the character `letter`, either as it is or after any number of rounds of escaping."""
    plain = letter if letter.isascii() and letter.isalnum() else _ESCAPES.get(letter, rf"\x{{{ord(letter):x}}}")
    if letter.isascii() and letter.isprintable() and letter not in _ESCAPED_AS_CODES:
        return plain
    cases = sorted({letter, letter.lower(), letter.upper()})
    codes = (re.findall("....", case.encode("utf-16-be", "surrogatepass").hex()) for case in cases if len(case) == 1)
    return "(?:" + "|".join([plain, *("".join(rf"\\+u{unit}" for unit in units) for units in codes)]) + ")"


def _encoding(text: str) -> str:
    """Return a regex for the parts of a stored message that must be removed before `text` is searched for.

    Those parts belong to the message's encoding and not to its content: keys, role names, generated ids and so on. To
    save time, the regex leaves out most parts that could not contain `text` anyway.
    """
    word = text.strip(" \"':,{}[]").lower()
    parts = [rf'"(?:{"|".join(map(_pattern, _UNSEARCHED))})":"(?:[^"\\]|\\.)*"']

    def pair(key: str, value: str) -> str:
        return rf"{_QUOTE}(?:[\w.]*\.)?(?:{key}){_QUOTE}:{_SPACE}*{value}"

    def quoted(values: tuple[str, ...]) -> str | None:
        holding = [_pattern(value) for value in values if word in value.lower()]
        return f"{_QUOTE}(?:{'|'.join(holding)}){_QUOTE}" if holding else None

    pairs = [pair(key, value) for key, values in _FIXED_VALUES.items() if (value := quoted(values))]
    if len(word) < _MIN_ID and re.fullmatch(r"[\w-]+", word, re.ASCII):
        pairs.append(pair(_GENERATED_ID_KEYS, f"{_QUOTE}{_GENERATED_ID}"))
    if word.isdecimal():
        pairs.append(pair(r"\w*tokens|\w*TokenCount|created|created_at|time_ns|index|lc", r"\d+"))
    if quoted(_CLASS_PATH):
        pairs.append(pair("id", rf"\[{_QUOTE}langchain[^\]]*\]"))
        parts.append(r"\b(?:System|Human|AI|Tool)Message\(")
    if len(word) <= _MAX_NAME:  # this comes last, so that a key is removed together with its value where both match
        pairs.append(f"{_QUOTE}{_IN_NAME}{_pattern(word)}{_IN_NAME}{_QUOTE}{_SPACE}*:")
        parts.append(rf"[{{,]{_SPACE}*(?:{'|'.join(pairs)})")
    if fields := [field for field in _REPR_FIELDS if word in field]:
        parts.append(rf"\b(?:{'|'.join(fields)})=(?:\\*'|[\[{{]|None\b)")
    if role := quoted(_ROLES):
        parts.insert(0, rf"\b(?:role|type)={role}")
        parts.append(rf"\[{role},")  # LangChain's pair of a role and a text
    return "|".join(parts)
