"""Two traces side by side: their steps aligned, and the first at which they part."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from ...core.jsontext import to_text
from ...tracing.trace import Trace, TraceSpan
from .alignment import matches
from .comparing import Mismatch, StepDifference, message_findings, normalize_messages, tool_findings


@dataclass(frozen=True)
class StepPair:
    """None is a step that only the other trace has."""

    old: TraceSpan | None
    new: TraceSpan | None
    is_same: bool  # in what was done and what came of it; a model's request may still differ


@dataclass(frozen=True)
class TraceDiff:
    pairs: list[StepPair]
    parting: StepPair | None
    differences: list[StepDifference]  # at the parting


def diff_traces(old: Trace, new: Trace) -> TraceDiff:
    """They part at the first step that goes otherwise or, if none does, at the first that was asked otherwise."""
    pairs = list(_align(old.steps, new.steps))
    asked_otherwise = (pair for pair in pairs if next(_findings(pair), None))
    parting = next((pair for pair in pairs if not pair.is_same), None) or next(asked_otherwise, None)
    if parting is None:
        return TraceDiff(pairs, None, [])
    number = next(span.step or 0 for span in (parting.old, parting.new) if span)
    return TraceDiff(pairs, parting, [StepDifference.at(number, finding) for finding in _findings(parting)])


def step_action(span: TraceSpan | None) -> str:
    """What a step did."""
    if span is None:
        return ""
    return "model" if span.call == "model" else f"{span.name} {to_text(span.arguments)}" if span.call else span.name


def step_outcome(span: TraceSpan) -> str:
    if span.call == "model" and span.output_message:
        return normalize_messages([span.output_message])[0].shown()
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


def _findings(pair: StepPair) -> Iterator[Mismatch]:
    old, new = pair.old, pair.new
    if old is None or new is None or step_action(old) != step_action(new):
        yield "what it does", step_action(old), step_action(new)
        return
    if old.call == "model":
        was, now = (span.facts.get("request_model") or span.facts.get("model") for span in (old, new))
        if was != now:
            yield "the model", was, now
        yield from message_findings(old.input_messages, new.input_messages)
        before, after = ({t["function"]["name"]: t["function"] for t in span.tool_definitions} for span in (old, new))
        yield from tool_findings(before, after)
    if not pair.is_same:
        yield "the reply" if old.call == "model" else "the result", step_outcome(old), step_outcome(new)
