"""Finds the traceback in the text of an error, so that a display can collapse it or leave it out."""

import re

# Python's traceback, whose lines are indented, or the "at" lines of JavaScript and Java.
_TRACEBACK = re.compile(
    r"Traceback \(most recent call last\):(?:\r?\n[ \t]+\S[^\n]*)+|(?:\n[ \t]+at [^\n]*(?:\)|:\d+)\r?$)+", re.MULTILINE
)


def split_traceback(text: str) -> tuple[str, str, str]:
    """Split an error's `text` around its traceback, and return `(before, traceback, after)`.

    Chained tracebacks count as one. If there is no traceback, return `(text, "", "")`.
    """
    if not (found := list(_TRACEBACK.finditer(text))):
        return text, "", ""
    start, end = found[0].start(), found[-1].end()
    return text[:start].strip(), text[start:end].strip("\n"), text[end:].strip()


def without_traceback(error: str) -> str:
    """Return an error's message without its traceback.

    The message is the text before the traceback or, if that is empty, the text after it. If both are empty, return
    `error` unchanged.
    """
    before, _, after = split_traceback(error)
    return before or after or error
