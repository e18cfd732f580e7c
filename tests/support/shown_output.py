"""Comparing the output that the manual shows with the output that an example really prints."""

import re

# Text that differs from run to run. It stands for any other text of its kind.
VARYING = [
    r"\b\d{4}-\d\d-\d\d(?:[ T]\d\d:\d\d(?::\d\d)?)?",  # a date
    r"\b\d{4}-?\d{4}-\d{4,6}\b",  # a time in a run's name
    r"\b[0-9a-f]{8,64}\b",  # an id or a digest
    r"(?<![\w.])\d[\d.,]* ?(?:µs|ms|s)\b",  # a duration
    r"(?<=127\.0\.0\.1:)\d+",  # a port
]


def matches(shown, printed):
    """Return whether `printed` is the output `shown`.

    In `shown`, `...` stands for any text in its line, or for any number of lines if it is on a line of its own.
    The width of a table's columns and the place where a line wraps do not count.
    """
    pattern = ""
    for line in filter(None, map(_normalize, shown.splitlines())):
        pieces = [r"\s+".join(map(re.escape, piece.split())) for piece in line.split("...")]
        pattern += r"(?s:.*?)" if line == "..." else r"\s*" + r".*?".join(pieces) + r"(?:\s+|\Z)"
    actual = "\n".join(filter(None, map(_normalize, printed.splitlines())))
    return re.fullmatch(pattern, actual) is not None


def _normalize(line):
    line = re.sub("|".join(VARYING), "<varies>", line)
    return re.sub(r"[─━-]{4,}", "----", line).strip()
