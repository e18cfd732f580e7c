"""Read a provider's usage object. A count that is not understood, or does not add up, marks the usage as inexact."""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from ...core.usage import Usage

# Fields that hold money, times or speeds.
_NOT_A_COUNT = re.compile(r"cost|price|time|latency|duration|per_s|_ms$|tps$")
_MAX_NAMES = 8


class UsageCounts:
    """The counts in a provider's usage object, keyed by dotted path.

    `take` marks a count as read. Any count that is left unread makes `checked` mark the usage as inexact.
    """

    def __init__(self, usage: dict[str, Any]) -> None:
        self._unread = dict(_flattened(usage))

    def take(self, *paths: str) -> int | None:
        """Return the count at one of `paths`, which are alternative names for it, and mark that count as read.

        The first nonzero count is used, and the result is None if no path is present. If another path holds a different
        nonzero count, that path stays unread, so `checked` marks the usage as inexact.
        """
        given = {path: self._unread[path] for path in paths if path in self._unread}
        first = next(filter(None, given.values()), 0 if given else None)
        self.ignore(*(path for path, count in given.items() if count == first))
        return None if first is None else round(first)

    def ignore(self, *paths: str) -> None:
        for path in paths:
            self._unread.pop(path, None)

    def checked(self, usage: Usage, problems: Iterable[str] = ()) -> Usage:
        """Return `usage`, marked as inexact if its counts are in doubt.

        They are in doubt if a count was never read with `take`, if a sub-count such as cached tokens exceeds its total,
        or if there are `problems`.
        """
        unread = sorted(f"usage.{path}" for path, count in self._unread.items() if count > 0)
        reasons = sorted([*unread[:_MAX_NAMES], *_excess_parts(usage), *problems])
        return replace(usage, inexact=", ".join(reasons)) if reasons else usage


def _flattened(value: Any, path: str = "") -> Iterator[tuple[str, float]]:
    if isinstance(value, dict | list):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flattened(item, f"{path}.{name}" if path else str(name))
    elif type(value) in (int, float) and 0 <= value < math.inf and not _NOT_A_COUNT.search(path):
        yield path, value


def _excess_parts(usage: Usage) -> Iterator[str]:
    """Yield a description of each sub-count, such as cached tokens, that exceeds the total that it belongs to."""
    sent, received = usage.input_tokens, usage.output_tokens
    for parts_name, parts, whole_name, whole in (
        ("cache", (usage.cache_read_tokens, usage.cache_write_tokens), "input", sent),
        ("audio or image", (usage.input_audio_tokens, usage.input_image_tokens), "input", sent),
        ("audio or image", (usage.output_audio_tokens, usage.output_image_tokens), "output", received),
        ("reasoning", (usage.reasoning_tokens,), "output", received),
    ):
        if whole is not None and sum(filter(None, parts)) > whole:
            yield f"more {parts_name} tokens than {whole_name} tokens"
