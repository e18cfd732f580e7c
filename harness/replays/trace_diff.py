"""Comparing two traces: aligning their steps, and finding the first at which they diverge."""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

from ...core.jsontext import to_text
from ...tracing.traces.trace import Trace, TraceSpan
from .differences import (
    EXTRA_STEP,
    MISSING_STEP,
    OTHER_CALL,
    Mismatch,
    StepDifference,
    message_mismatches,
    normalize_messages,
    tool_mismatches,
)

WINDOW = 10_000  # items of each sequence that are aligned at once, which takes WINDOW² bits


@dataclass(frozen=True)
class StepPair:
    """Two aligned steps. One side is None for a step that only the other trace has."""

    old: TraceSpan | None
    new: TraceSpan | None
    is_same: bool  # in action and outcome; a model call's request may still differ


@dataclass(frozen=True)
class TraceDiff:
    """The aligned steps of two traces, and the pair at which they diverge, if any."""

    pairs: list[StepPair]
    divergence: StepPair | None
    differences: list[StepDifference]  # at the divergence


def diff_traces(old: Trace, new: Trace) -> TraceDiff:
    """Align the steps of two traces, and find where they diverge.

    They diverge at the first pair of steps that made different calls or had different outcomes. If there is no pair
    like that, they diverge at the first pair of model calls whose requests differ.
    """
    pairs = list(_align(old.steps, new.steps))
    other_requests = (pair for pair in pairs if next(_mismatches(pair), None))
    divergence = next((pair for pair in pairs if not pair.is_same), None) or next(other_requests, None)
    if divergence is None:
        return TraceDiff(pairs, None, [])
    number = next(span.step or 0 for span in (divergence.old, divergence.new) if span)
    return TraceDiff(pairs, divergence, [StepDifference.at(number, mismatch) for mismatch in _mismatches(divergence)])


def step_action(span: TraceSpan | None) -> str:
    """Describe what a step did: "model", a tool with its arguments, or the span's name."""
    if span is None:
        return ""
    return "model" if span.call == "model" else f"{span.name} {to_text(span.arguments)}" if span.call else span.name


def step_outcome(span: TraceSpan) -> str:
    """Describe a step's reply, result or error."""
    if span.call == "model" and span.output_message:
        return normalize_messages([span.output_message])[0].to_text()
    given = span.result if span.call == "tool" else span.output
    return f"error: {span.error}" if span.error else "" if given is None else to_text(given)


def _align(old: list[TraceSpan], new: list[TraceSpan]) -> Iterator[StepPair]:
    before, after = ([(step_action(span), step_outcome(span)) for span in steps] for steps in (old, new))
    old_from = new_from = 0
    for old_at, new_at in [*matches(before, after), (len(old), len(new))]:
        for one, other in itertools.zip_longest(old[old_from:old_at], new[new_from:new_at]):
            yield StepPair(one, other, is_same=False)
        if old_at < len(old):
            yield StepPair(old[old_at], new[new_at], is_same=True)
        old_from, new_from = old_at + 1, new_at + 1


def _mismatches(pair: StepPair) -> Iterator[Mismatch]:
    old, new = pair.old, pair.new
    if old is None or new is None or step_action(old) != step_action(new):
        what = EXTRA_STEP if old is None else MISSING_STEP if new is None else OTHER_CALL
        yield what, step_action(old), step_action(new)
        return
    if old.call == "model":
        was, now = (span.facts.get("request_model") or span.facts.get("model") for span in (old, new))
        if was != now:
            yield "the model", was, now
        yield from message_mismatches(old.input_messages, new.input_messages)
        before, after = ({t["function"]["name"]: t["function"] for t in span.tool_definitions} for span in (old, new))
        yield from tool_mismatches(before, after)
    if not pair.is_same:
        yield "the reply" if old.call == "model" else "the result", step_outcome(old), step_outcome(new)


def matches(old: Sequence[Hashable], new: Sequence[Hashable]) -> Iterator[tuple[int, int]]:
    """Yield `(index in old, index in new)` for each item of a longest common subsequence.

    Long sequences are matched `WINDOW` items at a time. Only the matches in a window's first half are kept, since the
    items after the window may change the best match for its second half. If more than half a window of items was
    inserted in one place, some matches may be missed.
    """
    i = j = 0
    while i < len(old) and j < len(new):
        is_last = max(len(old) - i, len(new) - j) <= WINDOW
        start_i, start_j, kept = i, j, WINDOW if is_last else WINDOW // 2
        for down, across, is_match in _walk(old[i : i + WINDOW], new[j : j + WINDOW]):
            if is_match:
                yield i, j
            i, j = start_i + down, start_j + across
            if max(down, across) >= kept:
                break


def _walk(old: Sequence[Hashable], new: Sequence[Hashable]) -> Iterator[tuple[int, int, bool]]:
    """Walk through `old` and `new` along a longest common subsequence, yielding `(i, j, is_match)` after each move.

    A move either matches two items or skips one. `i` and `j` count the items of `old` and `new` consumed so far.

    This is the bit-parallel form of the usual dynamic-programming table. Bit k of `rows[n]` is set where the k-th item
    from the end of `new` adds nothing to the longest match with the last n items of `old`.
    """
    places: dict[Hashable, int] = defaultdict(int)
    for bit, item in enumerate(reversed(new)):
        places[item] |= 1 << bit
    rows = [ones := (1 << len(new)) - 1]
    for item in reversed(old):
        found = rows[-1] & places[item]
        rows.append(((rows[-1] + found) | (rows[-1] - found)) & ones)
    i = j = 0
    while i < len(old) and j < len(new):
        if is_match := old[i] == new[j]:
            i, j = i + 1, j + 1
        else:
            bit = 1 << (len(new) - 1 - j)
            # If either item may be skipped, skip on the side that is behind, so that differing runs stay side by side.
            can_skip_old = _length(rows[len(old) - i - 1], bit) == _length(rows[len(old) - i], bit)
            if can_skip_old and (i <= j or not rows[len(old) - i] & bit):
                i += 1
            else:
                j += 1
        yield i, j, is_match


def _length(row: int, bit: int) -> int:
    """Return the common subsequence's length from one of `_walk`'s rows: the count of zero bits at or below `bit`."""
    return (~row & (2 * bit - 1)).bit_count()
