"""Reads a call's token counts, so that the input includes cached tokens and the output includes reasoning.

The counts are checked against each other. Anything that cannot be accounted for is listed in the `inexact` column.
"""

import functools
import itertools
import re
from typing import Any, NamedTuple

import orjson

from .. import names
from ..span import Attributes, Span
from . import usage_tables as tables
from .tables import METADATA_PREFIXES
from .usage_fields import HOLDERS, IGNORED, UNREAD, UsageName, direct_usage_keys, namespace_of, read_name, usage_fields
from .values import MAX_COUNT, read_amount, read_count

MAX_REASONS = 6
MAX_NAME_LENGTH = 120

INPUT, OUTPUT, REASONING = "input_tokens", "output_tokens", "reasoning_tokens"
READ, WRITE, WRITE_1H = "cache_read_tokens", "cache_write_tokens", "cache_write_1h_tokens"
AUDIO_READ = "cache_audio_read_tokens"
_OWN_INPUT = "own_input"  # a provider's own count, which leaves out the cache
_CACHE = "cache"  # reads and writes together
_COLUMNS = frozenset(count for count in tables.COUNTS if count.endswith(("_tokens", "_searches")))
_REQUESTED = frozenset((*tables.REQUESTED_TIERS, *tables.SETTINGS))
_WHOLES = frozenset((INPUT, OUTPUT, "total"))
_WHOLE_OF = {_CACHE: INPUT, "tool_input": INPUT, REASONING: OUTPUT}  # sub-counts that some senders omit
_BUCKETS = {
    INPUT: (READ, AUDIO_READ, "cache_text", "cache_image", "input_audio_tokens", "input_image_tokens", "tool_input"),
    OUTPUT: (REASONING, "output_text", "output_audio_tokens", "output_image_tokens"),
}
_PARTS = {  # by the reason to report: a count, and two sub-counts whose sum must not exceed it
    "modalities above input": (INPUT, "input_audio_tokens", "input_image_tokens"),
    "modalities above output": (OUTPUT, "output_audio_tokens", "output_image_tokens"),
    "modalities above cache reads": (READ, AUDIO_READ, "cache_image"),
    "cache lifetimes above cache writes": (WRITE, "cache_write_5m", WRITE_1H),
}
_USUAL_COUNTS = frozenset((*_WHOLES, READ, WRITE, REASONING))
_FINER_PARTS = frozenset(tables.COUNTS) - _USUAL_COUNTS

Counts = dict[str, int]


class _Traits(NamedTuple):
    """The quirks to allow for when reading a span's usage, such as an input count that leaves out cached tokens.

    They depend on the span's instrumentation, its model and the names of its attributes.
    """

    is_ours: bool
    cache_is_outside: bool
    thinking_is_outside: bool
    omissions: list[tables.Omission]
    has_usage_in_content: bool
    bare: list[str]  # counts in no namespace
    unknown: list[str]  # usage-like attributes in no known namespace
    flags: list[str]
    usual: list[tuple[str, str]] | None = None  # (attribute, count), if there are only usual counts and no quirk


class _UsagePlan(NamedTuple):
    """What each of a span's usage fields means. It depends only on the fields' names, so it can be cached."""

    counts: list[tuple[str, str]]  # (field, count), in order of precedence
    unread: list[str]
    synonyms: list[tuple[str, str]]  # two names in one namespace for one count
    buckets: dict[str, list[str]]  # for the input and the output, the fields that Langfuse excludes from it
    billed_tiers: list[str]
    requested_tiers: list[str]
    named_tiers: list[tuple[str, str]]  # field, and the tier in its name
    costs: list[str]
    unplaced: list[str]  # sub-counts that the input or output may or may not include; only a total can tell


def read_usage(span: Span, keys: tuple[str, ...], facts: dict[str, Any]) -> dict[str, Any]:
    """Return a span's token counts, service tier and reasons for an inexact cost, by column name.

    `facts` has the columns that were already read, including the span's kind, provider and model.
    """
    attributes, is_model = span.attributes, facts["kind"] in ("llm", "embedding")
    traits = _traits(keys, str(span.scope.get("name", "")), facts.get("provider"), facts.get("model"), is_model)
    if traits.usual is not None and (not is_model or HOLDERS.isdisjoint(attributes)):
        if not traits.usual:
            return {}
        if usual := _consistent_counts(attributes, traits.usual):
            return usual
    fields = usage_fields(attributes, keys, is_model)
    if traits.bare:
        fields = fields | {key: attributes[key] for key in traits.bare}
    if not (fields or traits.unknown or traits.flags):
        return {}
    plan, reasons = _plan(tuple(fields)), set[str]()
    counts = _first_counts(fields, plan, reasons)
    for key in traits.unknown:  # harmless if it only repeats a known count
        repeated = counts.get(read_name(key.rpartition("usage.")[2]).meaning)
        if read_count(attributes[key]) not in (None, 0, repeated):
            reasons.add(key)
    _join_cache_lifetimes(counts, is_bucketed=INPUT in plan.buckets)
    if plan.buckets:
        _add_buckets(counts, fields, plan)
    if INPUT not in counts and facts["kind"] == "embedding" and "total" in counts:
        counts[INPUT] = counts["total"]
    if "total" not in counts and plan.unplaced:
        reasons.update(key for key in plan.unplaced if fields[key])
    is_corrected = _complete_totals(counts, traits, reasons)
    for omission in traits.omissions:
        if _is_affected(omission, counts, attributes):
            reasons.add(omission.reason)
    if not _WHOLES.issuperset(counts):
        _check_parts(counts, reasons)
    usage: dict[str, Any] = {column: count for column, count in counts.items() if column in _COLUMNS}
    if is_corrected:
        usage["input_corrected"] = True
    if (plan.billed_tiers or plan.requested_tiers or plan.named_tiers) and (tier := _tier(fields, plan)):
        usage["service_tier"] = tier
    if plan.costs and "recorded_usd" not in facts and not _is_own_key(fields):
        usage["recorded_usd"] = read_amount(fields[plan.costs[0]])
    if traits.flags:
        _read_flags(usage, attributes, traits, reasons)
    if reasons:
        named = {
            re.sub(r"\d{3,}|(?<=\.)\d+(?=\.|$)", "N", reason)[:MAX_NAME_LENGTH].replace(",", "_") for reason in reasons
        }
        usage["inexact"] = ", ".join(sorted(named)[:MAX_REASONS])
    return usage


def _consistent_counts(attributes: Attributes, usual: list[tuple[str, str]]) -> Counts | None:
    """Read a span's token counts by column name, as a fast path for `read_usage`.

    `usual` holds the `(attribute, column)` pairs from `_usual_counts`. Return None if a count is invalid, or if the
    counts contradict each other, such as more cached tokens than input tokens. Any counts that are returned need no
    correction, and do not make the cost inexact.
    """
    counts = {}
    for key, count in usual:
        value = counts[count] = attributes[key]
        if type(value) is not int or not 0 <= value <= MAX_COUNT:
            return None
    get, sent, received = counts.get, counts[INPUT], counts.get(OUTPUT, 0)
    adds_up = counts.pop("total", sent + received) == sent + received
    return counts if adds_up and get(READ, 0) + get(WRITE, 0) <= sent and get(REASONING, 0) <= received else None


def with_usage_of(span: Span, attributes: Attributes, is_model: bool) -> Attributes:
    """Return `attributes`, making sure that the span's usage can still be read from them.

    `attributes` are the span's attributes after redaction or the removal of content. If the change altered the usage
    that can be read from them, the original usage is added as JSON in the attribute `KEPT`.
    """
    keys = tuple(span.attributes)
    fields = usage_fields(span.attributes, keys, is_model)
    is_stripped_now = names.CONTENT_REMOVED in attributes and names.CONTENT_REMOVED not in span.attributes
    needs_mark = (
        is_model and is_stripped_now and _matches_any(tables.USAGE_IN_CONTENT, keys, str(span.scope.get("name", "")))
    )
    if needs_mark or (fields and fields != usage_fields(attributes, tuple(attributes), is_model)):
        return attributes | {tables.KEPT: orjson.dumps(fields).decode()}
    return attributes


def _matches_any(senders: tuple[tables.Sender, ...], keys: tuple[str, ...], scope: str, model: str = "") -> bool:
    return any(
        scope.startswith(sender.scope)
        and any(key.startswith(sender.has) for key in keys)
        and not (sender.lacks and any(key.startswith(sender.lacks) for key in keys))
        and sender.model.search(model)
        for sender in senders
    )


@functools.lru_cache(maxsize=2048)
def _traits(keys: tuple[str, ...], scope: str, provider: str | None, model: str | None, is_model: bool) -> _Traits:
    full_name = f"{provider or ''}/{model or ''}"
    unknown = [key for key in keys if is_model and _is_unknown_usage(key)]
    bare = [key for key in unknown if "." not in key] if _matches_any(tables.BARE_NAMES, keys, scope) else []
    traits = _Traits(
        is_ours=scope in (names.SCOPE, names.RECORDER),
        cache_is_outside=_matches_any(tables.CACHE_OUTSIDE_INPUT, keys, scope, full_name),
        thinking_is_outside=bool(tables.THINKING_OUTSIDE_OUTPUT.search(model or "")),
        omissions=[each for each in tables.OMISSIONS if _matches_any((each.sender,), keys, scope, full_name)],
        has_usage_in_content=is_model and _matches_any(tables.USAGE_IN_CONTENT, keys, scope),
        bare=bare,
        unknown=[key for key in unknown if key not in bare],
        flags=[key for key in (tables.INEXACT, names.CONTENT_REMOVED, *tables.FREE_MARKS) if key in keys],
    )
    has_quirks = unknown or traits.cache_is_outside or traits.omissions or traits.flags
    return traits if has_quirks else traits._replace(usual=_usual_counts(direct_usage_keys(keys, is_model)))


def _usual_counts(keys: list[str] | None) -> list[tuple[str, str]] | None:
    """Pair each usage attribute in `keys` with the count that it gives, such as "input_tokens".

    The pairs let `read_usage` take its fast path, so they are returned only in the simple, common case. In that case,
    each attribute gives a different one of `_USUAL_COUNTS`, and one attribute gives the input tokens. In any other
    case, return None. If `keys` is an empty list, return an empty list.
    """
    if not keys:
        return None if keys is None else []
    plan = _plan(tuple(keys))
    given = {count for _, count in plan.counts}
    is_usual = len(given) == len(keys) and INPUT in given and given <= _USUAL_COUNTS
    return plan.counts if is_usual and not (plan.buckets or plan.named_tiers or plan.costs or plan.unplaced) else None


def _is_unknown_usage(key: str) -> bool:
    return bool(
        tables.USAGE_LIKE.search(key)
        and not (namespace_of(key) or tables.NOT_USAGE_LIKE.search(key) or tables.NOT_COUNTS.search(key))
        and not key.startswith((*METADATA_PREFIXES, "langsmith.metadata."))
    )


@functools.lru_cache(maxsize=1024)
def _plan(keys: tuple[str, ...]) -> _UsagePlan:
    requested = [key for key in keys if key in _REQUESTED or key.startswith(tables.REQUESTS)]
    billed = [key for key in keys if key.endswith(tables.SETTINGS) and key not in requested]
    rank = {space: place for place, space in enumerate(tables.NAMESPACES)}
    named = {key: read_name(key) for key in keys if key not in requested and key not in billed}
    named = dict(sorted(named.items(), key=lambda pair: rank.get(pair[1].space, len(rank))))
    with_cache_beside = {name.space for name in named.values() if name.rest in tables.CACHE_BESIDE_INPUT_NAMES}
    with_cache_beside -= set(tables.ALWAYS_WHOLE_INPUT)
    counts = [
        (
            key,
            _OWN_INPUT
            if name.space in with_cache_beside and name.rest in tables.UNCACHED_INPUT_NAMES
            else name.meaning,
        )
        for key, name in named.items()
        if name.meaning not in (UNREAD, IGNORED)
    ]
    buckets = {whole: _buckets(named, whole) for whole in _BUCKETS}
    is_bucketed = {whole: f"{tables.LANGFUSE}.{whole.removesuffix('_tokens')}" in named for whole in _BUCKETS}
    renamed = {
        count for key, count in counts if named[key].space == tables.LANGFUSE and not is_bucketed.get(count, True)
    }
    return _UsagePlan(
        counts=counts,
        unread=[key for key, name in named.items() if name.meaning == UNREAD],
        synonyms=[
            (one, other)
            for (one, count), (other, same) in itertools.combinations(counts, 2)
            if count == same and named[one].space == named[other].space and count != "cache_text"
        ],
        buckets={whole: beside for whole, beside in buckets.items() if is_bucketed[whole]},
        billed_tiers=billed,
        requested_tiers=requested,
        named_tiers=[(key, name.tier) for key, name in named.items() if name.tier],
        costs=[key for key in keys if key.endswith(tables.REPLY_COSTS) and not namespace_of(key)],
        unplaced=[
            key
            for key, name in named.items()
            if (name.meaning == "tool_input" or "thoughts" in name.rest)
            and name.space not in (tables.PYDANTIC_AI, tables.LANGFUSE)
        ]
        + [key for whole in renamed for key in buckets[whole]],
    )


def _buckets(named: dict[str, UsageName], whole: str) -> list[str]:
    """Return the names of the sub-counts, such as cache reads, that Langfuse leaves out of the count `whole`.

    `whole` is the input or the output token count. Cache writes are not listed, because `_add_buckets` adds them
    separately.
    """
    start = whole.removesuffix("tokens")
    return [
        key
        for key, name in named.items()
        if name.space == tables.LANGFUSE
        and (name.meaning in _BUCKETS[whole] or (name.meaning in (UNREAD, IGNORED) and name.rest.startswith(start)))
        and not (name.tier or "." in name.rest or "content" in name.rest)
    ]


def _first_counts(fields: Attributes, plan: _UsagePlan, reasons: set[str]) -> Counts:
    """Return the token counts in `fields` by name, such as "input_tokens".

    If several fields give the same count, the first in `plan` is used. But a sub-count of 0, such as 0 cached tokens,
    may mean "unknown", so a later field overrides it. The names of invalid, unrecognized or conflicting fields are
    added to `reasons`, which makes the cost inexact.
    """
    counts: Counts = {}
    for key, count in plan.counts:
        value = fields[key]
        if not (type(value) is int and 0 <= value <= MAX_COUNT) and (value := read_count(value)) is None:
            reasons.add(key)
        elif count not in counts or not (counts[count] or count in _WHOLES):
            counts[count] = value
    for key in plan.unread:
        if read_amount(fields[key]):
            reasons.add(key)
    for one, other in plan.synonyms:
        if fields[one] and fields[other] and fields[one] != fields[other]:
            reasons.update((one, other))
    return counts


def _join_cache_lifetimes(counts: Counts, is_bucketed: bool) -> None:
    """Make the total of cache writes in `counts` include the writes that are cached for 5 minutes and for 1 hour.

    `is_bucketed` is true for Langfuse's counts, whose total may leave those writes out.
    """
    if split := counts.get("cache_write_5m", 0) + counts.get(WRITE_1H, 0):
        written = counts.get(WRITE, 0)
        if not written or (is_bucketed and written != split):
            counts[WRITE] = written + split


def _add_buckets(counts: Counts, fields: Attributes, plan: _UsagePlan) -> None:
    """Add sub-counts such as cached tokens to the input and output in `counts`, because Langfuse leaves them out.

    Do nothing if the input and the output already add up to the reported total.
    """
    if counts.get("total") == counts.get(INPUT, 0) + counts.get(OUTPUT, 0):
        return
    for whole, keys in plan.buckets.items():
        if whole in counts:
            counts[whole] += sum(read_count(fields[key]) or 0 for key in keys)
            counts[whole] += counts.get(WRITE, 0) if whole == INPUT else 0
            if (in_tier := counts.get("tier_" + whole)) is not None:
                counts[whole] = max(counts[whole], in_tier + counts.get(READ if whole == INPUT else REASONING, 0))
    for part, cached in (("input_audio_tokens", AUDIO_READ), ("input_image_tokens", "cache_image")):
        if cached in counts:
            counts[part] = counts.get(part, 0) + counts[cached]


def _complete_totals(counts: Counts, traits: _Traits, reasons: set[str]) -> bool:
    """Add to the input and output in `counts` any cached, tool-input or reasoning tokens that the sender left out.

    Return whether cached tokens were added to the input. If the counts contradict each other, a description is added to
    `reasons`, the set of reasons why the cost is inexact.
    """
    read, written = counts.get(READ, 0), counts.get(WRITE, 0)
    if INPUT not in counts and _OWN_INPUT in counts:
        counts[INPUT] = counts[_OWN_INPUT]
    if INPUT not in counts:
        return False
    sent, received, cached = counts[INPUT], counts.get(OUTPUT, 0), read + written
    parts = {_CACHE: cached, REASONING: counts.get(REASONING, 0), "tool_input": counts.get("tool_input", 0)}
    own = counts.get(_OWN_INPUT)
    outside = {_CACHE} if cached and (own == sent or (traits.cache_is_outside and own != sent - cached)) else set()
    if total := counts.get("total"):
        if gap := total - sent - received:
            outside |= _explain_gap(gap, parts, counts, traits, reasons)
    elif parts[REASONING] > received and OUTPUT in counts and not traits.is_ours:
        outside.add(REASONING)
        if not traits.thinking_is_outside:
            reasons.add("reasoning above output")
    if cached > sent and _CACHE not in outside:
        reasons.add("cache above input")
        if not (traits.is_ours or sent >= read == written):  # a reply may count the same tokens as read and written
            outside.add(_CACHE)
    for part in outside:
        counts[_WHOLE_OF[part]] = counts.get(_WHOLE_OF[part], 0) + parts[part]
    return _CACHE in outside


def _explain_gap(gap: int, parts: Counts, counts: Counts, traits: _Traits, reasons: set[str]) -> set[str]:
    """Work out which sub-counts, such as reasoning, the sender left out of its input and output token counts.

    `gap` is the reported total minus the input and the output. Return the names of the sub-counts in `parts` that add
    up to `gap`. If the model is known to leave reasoning out of its output and no reasoning count was reported, derive
    that count from `gap`. If nothing explains `gap`, add a reason to `reasons` and return an empty set.
    """
    present = [part for part, count in parts.items() if count]
    for size in range(1, len(present) + 1):
        for chosen in itertools.combinations(present, size):
            if sum(parts[part] for part in chosen) == gap:
                return set(chosen)
    if traits.thinking_is_outside and OUTPUT in counts and not parts[REASONING] and gap > parts["tool_input"]:
        counts[REASONING] = parts[REASONING] = gap - parts["tool_input"]
        return {REASONING, "tool_input"}
    reasons.add("total differs from its parts")
    return set()


def _is_affected(omission: tables.Omission, counts: Counts, attributes: Attributes) -> bool:
    return (
        counts.get(INPUT, -1) >= omission.smallest_input
        and counts.keys().isdisjoint(omission.unless)
        and (omission.where is None or attributes.get(omission.where[0]) in omission.where[1])
    )


def _check_parts(counts: Counts, reasons: set[str]) -> None:
    """Add to `reasons` each contradiction between a count and its sub-counts, such as "reasoning above output".

    Also set implied zeros in `counts`. For example, an output that is split by modality and lists no audio has 0 audio
    tokens.
    """
    get = counts.get
    if get(REASONING, 0) > get(OUTPUT, get(REASONING, 0)):
        reasons.add("reasoning above output")
    if "uncached" in counts and counts["uncached"] + get(READ, 0) + get(WRITE, 0) != get(INPUT):
        reasons.add("input differs from its parts")
    if _FINER_PARTS.isdisjoint(counts):
        return
    for reason, (whole, one, other) in _PARTS.items():
        if get(one, 0) + get(other, 0) > get(whole, 0):
            reasons.add(reason)
    if "cache_text" in counts or "cache_image" in counts:  # a modality that is not listed has no tokens
        counts.setdefault(AUDIO_READ, 0)
    if "output_text" in counts or get("output_audio_tokens") or get("output_image_tokens"):
        counts.setdefault("output_audio_tokens", 0)
        counts.setdefault("output_image_tokens", 0)


def _tier(fields: Attributes, plan: _UsagePlan) -> str | None:
    """Return the service tier that a call was billed at, such as "flex", or None if the span names none.

    The tier in the provider's reply is preferred to the requested one. Fast mode and a region with a surcharge are
    joined to it with `+`, as in `fast+us`.
    """
    named = [("service_tier", tier) for key, tier in plan.named_tiers if fields[key]]
    billed, requested = ([(key, fields[key]) for key in keys] for keys in (plan.billed_tiers, plan.requested_tiers))
    first: dict[str, str] = {}
    for key, value in (*billed, *named, *requested):
        if isinstance(value, str) and (word := tables.TIER_SPELLINGS.get(value.lower(), value.lower())):
            first.setdefault("speed" if key.endswith("speed") else "region" if key.endswith("_geo") else "tier", word)
    speed, tier, region = first.get("speed"), first.get("tier"), first.get("region")
    if speed != tables.FAST and region not in tables.SURCHARGED_REGIONS:
        return tier
    usual = tier in (None, "standard", "default")
    parts = (speed == tables.FAST and speed, not usual and tier, region in tables.SURCHARGED_REGIONS and region)
    return "+".join(part for part in parts if part)


def _is_own_key(fields: Attributes) -> bool:
    return any(value for key, value in fields.items() if key.endswith(tables.OWN_KEY))


def _read_flags(usage: dict[str, Any], attributes: Attributes, traits: _Traits, reasons: set[str]) -> None:
    """Update `usage` and `reasons` from the span's marker attributes.

    A marker can say that the usage is inexact, that the usage was removed with the content, or that a gateway answered
    from its cache for free.
    """
    if isinstance(own := attributes.get(tables.INEXACT), str):
        reasons.update(filter(None, map(str.strip, own.split(","))))
    if traits.has_usage_in_content and names.CONTENT_REMOVED in attributes and tables.KEPT not in attributes:
        reasons.add(tables.USAGE_REMOVED)
    if any(attributes.get(mark) in (True, "True", "true") for mark in tables.FREE_MARKS):
        usage["billed_usd"] = 0.0
        reasons.clear()
