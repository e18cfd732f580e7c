"""Finds a span's usage fields, such as its token counts, and works out what each field's name means.

A field may be an attribute, or a value inside an attribute's JSON. The fields are collected in a flat dict with no
message text, so they can be kept when a span's content is removed.
"""

import functools
import itertools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import orjson

from ...core.jsontext import parse_or_keep
from ..span import Attributes
from . import usage_tables as tables

MAX_FIELDS = 200
MAX_DEPTH = 4
MAX_TIER_LENGTH = 40

_WORD = re.compile(r"[A-Za-z][\w+-]{0,39}")
_NUMBER = re.compile(r"-?\d{1,20}(\.\d{1,20})?([eE]-?\d{1,2})?")
_COUNT_IN_TEXT = re.compile(r"[:=]\s*[1-9]")
_HINTS = tables.FIELDS | dict.fromkeys(tables.REPLIES, ("usage", "service_tier"))  # JSON without these is not parsed
_LONGEST_FIRST = sorted(tables.NAMESPACES, key=len, reverse=True)
_TIERS = frozenset((*tables.BILLED_TIERS, *tables.REQUESTED_TIERS))
_HOLDERS = (*tables.REPLIES, *tables.FIELDS, tables.VERCEL)
HOLDERS = frozenset(_HOLDERS)  # the attributes of a model span whose JSON is searched for usage


def namespace_of(key: str) -> str | None:
    """Return the usage namespace that the attribute name `key` is in, such as "gen_ai.usage", or None.

    If several namespaces match, the longest is returned.
    """
    return next((space for space in _LONGEST_FIRST if key.startswith(space + ".")), None)


def usage_fields(attributes: Attributes, keys: tuple[str, ...], is_model: bool) -> Attributes:
    """Return a span's usage numbers and service tier names, as one flat dict.

    A value found inside a JSON attribute gets the key `ATTRIBUTE.PATH`. The span's output is searched for a provider's
    reply only if `is_model` is true, because a tool's output could be anything.
    """
    plain, objects, is_kept = _layout(keys, is_model)
    if is_kept and isinstance(kept := _parse(attributes[tables.KEPT]), dict):
        return kept
    fields = {}
    for key in plain:
        value = attributes[key]
        if type(value) is int or (value := _plain_value(key, value)) is not None:
            fields[key] = value
    for mark, value, count, finer in tables.IMPLIED_COUNTS:
        if attributes.get(mark) == value and type(attributes.get(count)) is int:
            fields[finer] = attributes[count]
    for key in objects:
        _flatten(fields, key, found := _parse(attributes[key]))
        if isinstance(found, str) and _COUNT_IN_TEXT.search(found):
            fields[key] = 1  # unparsable counts: this field makes the call inexact
    if is_model and not HOLDERS.isdisjoint(attributes):
        for key in _HOLDERS:
            if key in attributes:
                _search(fields, key, attributes[key])
    return fields


def direct_usage_keys(keys: tuple[str, ...], is_model: bool) -> list[str] | None:
    """Return the attribute names in `keys` whose values are usage figures, such as a count of input tokens.

    Return None if the span may have more usage than those attributes give, for example inside another attribute's JSON.
    Attributes with message content can hold usage too, but they are not in `keys`. So the caller must also check that
    the span has none of the attributes in `HOLDERS`.
    """
    plain, objects, is_kept = _layout(keys, is_model)
    return None if objects or is_kept or any(mark in keys for mark, *_ in tables.IMPLIED_COUNTS) else plain


@functools.lru_cache(maxsize=1024)
def _layout(keys: tuple[str, ...], is_model: bool) -> tuple[list[str], list[str], bool]:
    """Sort a span's attribute names by how they hold usage, and return `(plain, objects, is_kept)`.

    Each attribute in `plain` holds one value, and each in `objects` holds a JSON object of values. `is_kept` is whether
    the span has the attribute `KEPT`, a copy of its usage from before redaction.
    """
    spaced = [key for key in keys if namespace_of(key) and key not in (tables.KEPT, tables.INEXACT)]
    named = tables.OBJECTS + tables.METADATA_OBJECTS if is_model else tables.OBJECTS
    objects = [key for key in keys if key in named or (key in spaced and key.lower().endswith("details"))]
    settings = _TIERS.union(*(bare for mark, bare in tables.BARE_SETTINGS.items() if mark in keys))
    plain = [key for key in keys if (key in spaced and key not in objects) or (is_model and key in settings)]
    return plain, objects, tables.KEPT in keys


def _parse(value: Any) -> Any:
    if isinstance(value, str):
        if value.startswith("{'"):  # a Python repr; this is enough to recover numbers and single words
            value = value.replace("'", '"').replace("None", "null").replace("True", "true").replace("False", "false")
        try:
            return orjson.loads(value)
        except orjson.JSONDecodeError:
            return parse_or_keep(value)
    return value


def _plain_value(key: str, value: Any) -> Any:
    if isinstance(value, str):
        value = value.strip('"')  # MLflow writes every value as JSON
        if key in _TIERS:
            return value[:MAX_TIER_LENGTH] or None
        if key.endswith(tables.SETTINGS):
            return value if _WORD.fullmatch(value) else None
        return float(value) if _NUMBER.fullmatch(value) else None
    if isinstance(value, bool):
        return value if key.endswith(tables.OWN_KEY) else None
    return value if isinstance(value, float) or (isinstance(value, int) and abs(value) < 2**63) else None


def _flatten(fields: Attributes, key: str, value: Any, depth: int = 0) -> None:
    if len(fields) >= MAX_FIELDS or depth > MAX_DEPTH:
        return
    if isinstance(value, dict):
        for name, item in value.items():
            if type(item) is int and 0 <= item < 2**63 and len(fields) < MAX_FIELDS:  # the common case, inlined
                fields.setdefault(f"{key}.{name}", item)
            elif item is not None:
                _flatten(fields, f"{key}.{name}", item, depth + 1)
    elif isinstance(value, list):
        for item in value:
            label = isinstance(item, dict) and next((item[name] for name in tables.LIST_LABELS if name in item), None)
            rest = {name: each for name, each in item.items() if name not in tables.LIST_LABELS} if label else item
            _flatten(
                fields, f"{key}.modality_{label}" if type(label) is int else f"{key}.{label or 'N'}", rest, depth + 1
            )
    elif (value := _plain_value(key, value)) is not None:
        fields.setdefault(key, value)


def _search(fields: Attributes, key: str, value: Any) -> None:
    """Add to `fields` the token counts and other usage in `value`, which is the JSON of the attribute `key`."""
    if isinstance(value, str) and key in _HINTS and not any(map(value.__contains__, _HINTS[key])):
        return
    if not isinstance(found := _parse(value), dict):
        return
    if key in tables.FIELDS:
        _flatten(fields, key, {name: found.get(name) for name in tables.FIELDS[key]})
    elif key == tables.VERCEL:
        for provider, reply in found.items():
            if isinstance(reply, dict):
                wanted = (*tables.REPLY_OBJECTS, *tables.SETTINGS, "cost")
                own = {name: item for name, item in reply.items() if name in wanted or type(item) is int}
                _flatten(fields, f"{key}.{provider}", own | _billed_items([reply]))
    else:
        _search_reply(fields, key, found)


def _search_reply(fields: Attributes, key: str, found: dict[str, Any]) -> None:
    """Add to `fields` the usage in a provider's reply. `found` is the parsed JSON of the attribute `key`.

    The JSON may instead be an answer that the model wrote, which must not be read as usage. So a usage object counts
    only if it mentions tokens, and `found` itself counts as a reply only if it has such an object or a "model" key.
    """
    for path in tables.REPLY_PLACES:
        if (path and path[0] not in found) or not isinstance(reply := _at(found, path), dict):
            continue
        objects = {name: reply[name] for name in tables.REPLY_OBJECTS if name in reply and _names_tokens(reply[name])}
        if objects or path or "model" in reply:
            lists = [item for name in tables.REPLY_LISTS if isinstance(reply.get(name), list) for item in reply[name]]
            _flatten(fields, key, objects | {"service_tier": reply.get("service_tier")} | _billed_items(lists))


def _names_tokens(value: Any) -> bool:
    return isinstance(value, dict) and "token" in "".join(value).lower()


def _billed_items(items: list[Any]) -> dict[str, int]:
    """Count a reply's `items` that the provider bills separately, such as web searches. Return the counts by kind."""
    kinds = [kind for item in items if isinstance(item, dict) for kind in _billed_kinds(item)]
    return {kind: kinds.count(kind) for kind in set(kinds)}


def _billed_kinds(item: dict[str, Any]) -> Iterator[str]:
    kind = item.get("type")
    if (
        isinstance(kind, str)
        and kind in tables.BILLED_ITEMS
        and _at(item, ("action", "type")) not in tables.FREE_ACTIONS
    ):
        yield kind
    yield from (path[0] for path in tables.GROUNDING if path[0] in item and _at(item, path))


def _at(value: Any, path: tuple[str | int, ...]) -> Any:
    try:
        for step in path:
            value = value[step]
    except (LookupError, TypeError):
        return None
    return value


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
    """The parsed name of a usage field."""

    space: str  # the namespace or object that holds the field
    rest: str
    meaning: str  # a key of `tables.COUNTS`, UNREAD or IGNORED
    tier: str | None


def _spellings(phrases: tuple[str, ...]) -> list[frozenset[str]]:
    """Return every set of words that the phrases allow. A word that ends in `?` is optional.

    For example, "output? reasoning" gives {"output", "reasoning"} and {"reasoning"}.
    """
    choices = ([(word[:-1], "") if word[-1] == "?" else (word,) for word in phrase.split()] for phrase in phrases)
    return [frozenset(filter(None, words)) for choice in choices for words in itertools.product(*choice)]


_COUNTS = {
    words: count
    for count, phrases in (tables.COUNTS | {IGNORED: tables.NOT_BILLED}).items()
    for words in _spellings(phrases)
}


@functools.lru_cache(maxsize=4096)
def read_name(key: str) -> UsageName:
    """Parse the name of a usage field. The result's `meaning` says which count the field holds.

    For example, `llm.token_count.prompt` has the meaning "input_tokens".
    """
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
        count = "tier_" + count  # the input without cache reads, or the output without reasoning
    return UsageName(space, rest, count, tier)


def is_count(key: str) -> bool:
    """Return whether the attribute name `key` is that of a usage count that checkrein understands."""
    is_bare = "." not in key and key.endswith("_tokens")
    return (is_bare or namespace_of(key) is not None) and read_name(key).meaning in tables.COUNTS
