"""What each field of a span's usage stands for, going by its name alone."""

import functools
import itertools
import re
from typing import NamedTuple

from . import usage_tables as tables
from .usage_fields import namespace_of

UNREAD, IGNORED = "unread", "ignored"

_WORD_END = re.compile(r"[^A-Za-z0-9]+|(?<=[a-z])(?=[A-Z])|(?<=[a-z])(?=\d+[hm])")
_MODALITY_NUMBER = re.compile(r"modality_(\d)")
_REPLY_OBJECT = re.compile(rf".*?\.(?:{'|'.join(tables.REPLY_OBJECTS)}|usage_object)(?=\.)")
_HOLDER = re.compile(
    "|".join(
        (
            rf"{re.escape(tables.VERCEL)}\.[^.]*",
            *map(re.escape, (*tables.REPLIES, *tables.FIELDS, *tables.OBJECTS, *tables.METADATA_OBJECTS)),
        )
    )
)


class UsageName(NamedTuple):
    space: str  # the namespace or object that holds the field
    rest: str
    meaning: str  # a key of `tables.COUNTS`, UNREAD or IGNORED
    tier: str | None


def _spellings(phrases: tuple[str, ...]) -> list[frozenset[str]]:
    choices = ([(word[:-1], "") if word[-1] == "?" else (word,) for word in phrase.split()] for phrase in phrases)
    return [frozenset(filter(None, words)) for choice in choices for words in itertools.product(*choice)]


_COUNTS = {
    words: count
    for count, phrases in (tables.COUNTS | {IGNORED: tables.NOT_BILLED}).items()
    for words in _spellings(phrases)
}


@functools.lru_cache(maxsize=4096)
def read_name(key: str) -> UsageName:
    found = _REPLY_OBJECT.match(key) or _HOLDER.match(key)
    space = namespace_of(key) or (found[0] if found and key.startswith(found[0] + ".") else "")
    rest = key[len(space) + 1 :] if space else key
    spelled = _MODALITY_NUMBER.sub(lambda number: tables.MODALITY_NUMBERS.get(number[1], number[0]), rest)
    written = [word.lower() for word in _WORD_END.split(spelled) if word]
    words = {tables.SYNONYMS.get(word, word) for word in written} - tables.FILLER_WORDS
    tier = min(words & tables.TIER_WORDS, default=None)
    if key in tables.EXACT_NAMES:
        count = tables.EXACT_NAMES[key]
    elif tables.NOT_COUNTS.search(rest):
        count = IGNORED
    else:
        count = UNREAD if written[-1:] == ["details"] else _COUNTS.get(frozenset(words - {tier}), UNREAD)
    if tier and count in ("input_tokens", "output_tokens"):
        count = "tier_" + count  # what is left of that side without the cache reads, or the reasoning
    return UsageName(space, rest, count, tier)


def is_count(key: str) -> bool:
    """Whether an attribute is a count that we read."""
    is_bare = "." not in key and key.endswith("_tokens")
    return (is_bare or namespace_of(key) is not None) and read_name(key).meaning in tables.COUNTS
