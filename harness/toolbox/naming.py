"""Lists of names, as users give them."""

import fnmatch
from collections.abc import Iterable


def as_name_list(given: Iterable[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def matches_any(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)
