"""Comparing two traces: aligning their steps, and finding the first at which they diverge."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass

from ...core.jsontext import to_text
from ...tracing import names
from ...tracing.tracebacks import without_traceback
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
    """Two aligned steps. One side is None for a step that only the other trace has.

    Attributes:
        is_same: Whether the steps have the same action and outcome. A model call's request may still differ. It is also
            true for a step that a fork answered from its recording, and for any step nested in that step, although the
            fork's trace lacks the nested steps.
    """

    old: TraceSpan | None
    new: TraceSpan | None
    is_same: bool


@dataclass(frozen=True)
class TraceDiff:
    """The aligned steps of two traces, and the pair at which they diverge, if any."""

    pairs: list[StepPair]
    divergence: StepPair | None
    differences: list[StepDifference]  # at the divergence
    step: int | None = None  # the number of the step at which they diverge


def diff_traces(old: Trace, new: Trace) -> TraceDiff:
    """Align the steps of two traces, and find where they diverge.

    They diverge at the first pair of steps that made different calls or had different outcomes. If there is no pair
    like that, they diverge at the first pair of model calls whose requests differ.

    When a fork is compared with its original, or with another fork of that original, the steps before either fork began
    to run live never count as the divergence.
    """
    first = _first_live_step(old, new)
    old_recorded, new_recorded = _recorded_steps(old, new, first), _recorded_steps(new, old, first)
    live = list(_align(old.steps[len(old_recorded) :], new.steps[len(new_recorded) :]))
    pairs = [*_align_recorded(old_recorded, new_recorded), *live]
    other_requests = (pair for pair in live if next(_mismatches(pair), None))
    divergence = next((pair for pair in live if not pair.is_same), None) or next(other_requests, None)
    if divergence is None:
        return TraceDiff(pairs, None, [])
    number = max(first, next(span.step or 0 for span in (divergence.old, divergence.new) if span))
    return TraceDiff(pairs, divergence, [StepDifference.at(number, each) for each in _mismatches(divergence)], number)


def fork_step(trace: Trace) -> int | None:
    """Return the step from which `trace` ran live, or None if it is not a fork."""
    step = trace.top.span.attributes.get(names.FORK)
    return step if isinstance(step, int) else None


def step_action(span: TraceSpan | None) -> str:
    """Describe what a step did: "model", a tool with its arguments, or the span's name."""
    if span is None:
        return ""
    return "model" if span.call == "model" else f"{span.name} {to_text(span.arguments)}" if span.call else span.name


def step_outcome(span: TraceSpan) -> str:
    """Describe a step's reply or result. For a failed step, give its error first, and then any output of the step."""
    given = span.result if span.call == "tool" else span.output
    if span.call == "model" and span.output_message:
        given = normalize_messages([span.output_message])[0].to_text()
    text = "" if given is None else to_text(given)
    if not span.error:
        return text
    error = without_traceback(span.error)
    return f"error: {error}" if not text or text.endswith(error) else f"error: {error}\n{text}"


def _source(trace: Trace) -> object:
    """Return the id of the trace from which `trace` was forked. If `trace` is not a fork, return its own id."""
    return trace.top.span.attributes.get(names.SOURCE) if fork_step(trace) else trace.trace_id


def _first_live_step(old: Trace, new: Trace) -> int:
    """Return the number of the first step at which the two traces can diverge.

    If one trace is a fork of the other, that is the step from which the fork ran live. If both are forks of the same
    trace, it is the earlier of the steps from which they ran live. For any other two traces, it is 1.
    """
    for original, fork in ((old, new), (new, old)):
        if (step := fork_step(fork)) and _source(fork) == original.trace_id:
            return step
    steps = [step for trace in (old, new) if (step := fork_step(trace))]
    return min(steps) if steps and _source(old) == _source(new) else 1


def _recorded_steps(trace: Trace, other: Trace, first_live: int) -> list[TraceSpan]:
    """Return the steps at the start of `trace` that correspond to the original trace's steps before step `first_live`.

    `other` is the trace that `trace` is compared with. If `trace` is a fork, the result can have fewer than `first_live
    - 1` steps, because a fork lacks the steps that were nested in a replayed tool call.
    """
    steps = trace.steps[: first_live - 1]
    if not fork_step(trace) or _source(other) == trace.trace_id:
        return steps
    steps = list(itertools.takewhile(lambda span: not _is_new_answer(span), steps))
    shared = matches(list(map(step_action, steps)), list(map(step_action, other.steps[: first_live - 1])))
    replayed = (place for place, span in enumerate(steps) if names.REPLAYED in span.span.attributes)
    return steps[: 1 + max(itertools.chain(replayed, (place for place, _ in shared)), default=-1)]


def _is_new_answer(span: TraceSpan) -> bool:
    return span.is_replaced or (span.call == "model" and names.REPLAYED not in span.span.attributes)


def _align_recorded(old: list[TraceSpan], new: list[TraceSpan]) -> Iterator[StepPair]:
    """Align the steps that come before a fork's first live step.

    A pair counts as different only if both steps are tool calls that really ran, and their outcomes differ.
    """
    for pair in _align(old, new, step_action):
        ran = [
            step_outcome(span)
            for span in (pair.old, pair.new)
            if span and span.call == "tool" and names.REPLAYED not in span.span.attributes
        ]
        yield StepPair(pair.old, pair.new, is_same=len(set(ran)) < 2)


def _align(
    old: list[TraceSpan],
    new: list[TraceSpan],
    key: Callable[[TraceSpan], Hashable] = lambda span: (step_action(span), step_outcome(span)),
) -> Iterator[StepPair]:
    old_from = new_from = 0
    for old_at, new_at in [*matches(list(map(key, old)), list(map(key, new))), (len(old), len(new))]:
        for one, other in itertools.zip_longest(old[old_from:old_at], new[new_from:new_at]):
            yield StepPair(one, other, is_same=False)
        if old_at < len(old):
            yield StepPair(old[old_at], new[new_at], is_same=True)
        old_from, new_from = old_at + 1, new_at + 1


def _mismatches(pair: StepPair) -> Iterator[Mismatch]:
    old, new = pair.old, pair.new
    if old is None or new is None or step_action(old) != step_action(new):
        what = EXTRA_STEP if old is None else MISSING_STEP if new is None else OTHER_CALL
        yield what, _action_and_error(old), _action_and_error(new)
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


def _action_and_error(span: TraceSpan | None) -> str:
    return f"{step_action(span)}\n{step_outcome(span)}" if span and span.error else step_action(span)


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
