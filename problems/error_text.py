"""Recognizing an error in a tool's result, and reducing an error message to its cause."""

import functools
import re
from typing import Any

from ..core.display import shorten
from ..core.jsontext import to_text

MAX_CAUSE_LENGTH = 120

_MAY_BE_ERROR = re.compile(r"""rror|RROR|xception|[Ff]ail|FAIL|Traceback|(?:success|ok)[\\"':\s]+[Ff]alse""")
_ERROR_START = re.compile(
    r"\s*(?:(?i:error|exception|failed|failure)\s*(?::|$)|(?i:an error occurred|error (?:executing|calling|while)|"
    r"failed to)\b|[A-Z]\w*(?:Error|Exception)[:(]|Traceback \(most recent call last\))"
)
_MESSAGE_IN_BODY = re.compile(r"""["']message["']:\s*(["'])(.+?)(?<!\\)(?:\1|$)""")
_HTTP_STATUS = r"(?i:\b(?:HTTP|status|code|error|returned|responded(?:\ with)?)):?\ [45]\d\d\b"
_VARYING = re.compile(
    rf"""(?P<kept>{_HTTP_STATUS}|^[45]\d\d\b)
    | (?P<url>\bhttps?://\S+)
    | (?P<email>[\w.+-]+@[\w-]+\.[\w.-]*\w)
    | (?P<text>(?<!\w)(?:'[^']*'|"[^"]*"|`[^`]*`)(?!\w))
    | (?P<path>(?<![\w/])(?:/[\w.-]+){{2,}})
    | (?P<number>(?<![\w-])[-$€£]?\d+(?:[.,:/-]\d+)*(?![\w-]))
    | (?P<id>\#?[\w-]*\d[\w-]*)
    | (?P<name>(?<=[a-z]\ )[A-Z][a-z]+(?:\ [A-Z][a-z]+)*\b)
    """,
    re.VERBOSE,
)


def may_hold_error(recorded: str) -> bool:
    """Check cheaply whether a tool's recorded result might report an error. False means that it surely does not.

    This check saves parsing most results.
    """
    return _MAY_BE_ERROR.search(recorded) is not None


def error_in(result: Any) -> str | None:
    """Return the error that a tool reported in its result, or None if the result does not look like one."""
    if isinstance(result, str):
        return result if _ERROR_START.match(result) else None
    if not isinstance(result, dict):
        return None
    error = result.get("error") or result.get("error_message")
    is_marked = (
        result.get("isError") is True
        or result.get("is_error") is True
        or result.get("status") == "error"
        or result.get("success") is False
        or result.get("ok") is False
    )
    if error and isinstance(error, str | dict | list):
        return to_text(error)
    if is_marked or error is True:
        return to_text(_first_text(result) or "")
    return None


def _first_text(result: dict[str, Any]) -> Any:
    found = next((result[key] for key in ("message", "reason", "detail", "content") if result.get(key)), None)
    return found[0].get("text") if isinstance(found, list) and isinstance(found[0], dict) else found


@functools.lru_cache(maxsize=4096)
def cause_of(message: str) -> str:
    """Return an error message in a form that is the same for all errors with the same cause.

    The parts that vary from task to task, such as ids, numbers and names, are replaced by placeholders such as `<id>`.
    """
    lines = message.strip().splitlines() or [""]
    line = shorten(lines[-1] if lines[0].startswith("Traceback") else lines[0], 4 * MAX_CAUSE_LENGTH)
    if inner := _MESSAGE_IN_BODY.search(line):
        line = inner[2]
    elif raised := re.match(r"""(?:Error: )?(\w+)\((["'])(.*)\2\)$""", line):
        line = f"{raised[1]}: {raised[3]}"
    line = re.sub(r"(?i)^error:\s*", "", line)
    masked = _VARYING.sub(lambda found: found[0] if found.lastgroup == "kept" else f"<{found.lastgroup}>", line)
    return shorten(re.sub(r"(<\w+>)(?:, \1)+", r"\1", masked).rstrip(". "), MAX_CAUSE_LENGTH)
