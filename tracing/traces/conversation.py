"""A whole trace as a person would read it."""

import math
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from ...core.jsontext import parse_or_keep, to_text
from ...core.messages import Message, assistant_message, message_text, tool_calls, tool_message
from .. import names
from .trace import Trace, TraceSpan


@dataclass(frozen=True)
class ConversationTurn:
    message: Message
    span: TraceSpan | None = None  # the call that made it; None for what came from outside, such as a user's words
    inserted: bool = False  # the harness wrote it, whatever its role
    branch: str | None = None  # of a call on a branch, whose work may have been dropped


def turns(trace: Trace) -> Iterator[ConversationTurn]:
    """Each message once, in order, though every model call repeats those before it. A failed call is a turn too.

    A call aside from the conversation, such as for a summary or an embedding, is none.
    """
    calls = _in_order([span for span in trace.spans if has_turn(span, trace)])
    told: Counter[Hashable] = Counter()
    last_answer = None

    def tell(turn: ConversationTurn) -> ConversationTurn:
        told[_identity(turn.message)] += 1
        return turn

    first = next((span for span in calls if span.call == "model" and not has_side_purpose(span, trace)), None)
    opening = input_turns(first) if first else []
    if trace.input is not None and all(turn.inserted or turn.message["role"] == "system" for turn in opening):
        yield tell(ConversationTurn({"role": "user", "content": to_text(trace.input)}))
    for span in calls:
        aside, branch = has_side_purpose(span, trace), branch_of(span, trace)
        if span.call == "tool":
            yield tell(ConversationTurn(tool_message(span.tool_call_id or "", _text(span.result)), span, branch=branch))
            continue
        sent: Counter[Hashable] = Counter()
        inserted = _inserted(span)
        for place, message in enumerate(() if aside else span.input_messages):
            identity = _identity(message)
            sent[identity] += 1
            if sent[identity] > told[identity]:
                yield tell(ConversationTurn(message, inserted=place in inserted))
        for answer in span.output_messages or [assistant_message(_text(span.output))]:
            if not aside and not branch:
                last_answer = message_text(answer) or last_answer
            as_user = aside and span.facts["purpose"] == "simulated_user"
            yield tell(ConversationTurn(answer | {"role": "user"} if as_user else answer, span, branch=branch))
    repeats_state = last_answer and trace.top.facts["sender"] != names.SCOPE  # a framework's output is its whole state
    if trace.output is not None and not trace.top.call and not repeats_state and to_text(trace.output) != last_answer:
        yield ConversationTurn(assistant_message(to_text(trace.output)))


def input_turns(span: TraceSpan) -> list[ConversationTurn]:
    """Exactly what one model call was given."""
    inserted = _inserted(span)
    return [
        ConversationTurn(message, inserted=place in inserted or (is_side_call(span) and message["role"] == "user"))
        for place, message in enumerate(span.input_messages)
    ]


def first_difference(
    old: list[ConversationTurn], new: list[ConversationTurn]
) -> tuple[str, tuple[ConversationTurn | None, ConversationTurn | None]]:
    """Where two conversations part: at a "tool call" or, if those agree, at a "message". None is an earlier end.

    Wording differs between most tries, so what was done comes first. System prompts, the harness's own messages and
    drafts on a branch are expected to differ.
    """

    def done(turn: ConversationTurn) -> Any:
        return [(call.name, parse_or_keep(call.arguments)) for call in tool_calls(turn.message)]

    def said(turn: ConversationTurn) -> Any:
        return not (turn.message["role"] == "system" or turn.inserted or turn.branch) and message_text(turn.message)

    for what, gist in (("tool call", done), ("message", said)):
        for one, other in zip_longest(filter(gist, old), filter(gist, new)):
            if one is None or other is None or gist(one) != gist(other):
                return what, (one, other)
    return "message", (None, None)


def has_turn(span: TraceSpan, trace: Trace) -> bool:
    return bool(span.call) and span.kind != "embedding" and (not is_side_call(span) or has_side_purpose(span, trace))


def has_side_purpose(span: TraceSpan, trace: Trace) -> bool:
    """Whether a span is the work of a simulated user or a judge within the task."""
    return bool(span.facts["purpose"] != trace.top.facts["purpose"])


def is_side_call(span: TraceSpan) -> bool:
    """Whether the harness asked this of a model for its own ends: a summary, memories, a guard's verdict."""
    return names.SIDE_CALL in span.span.attributes


def branch_of(span: TraceSpan, trace: Trace) -> str | None:
    """The path of the branch that a step is on. A branch has no span, as an agent has."""
    above = (span.facts.get("step") or "").rpartition(".")[0]
    return above if above and all(each.facts.get("step") != above for each in trace.ancestors(span)) else None


def _in_order(calls: list[TraceSpan]) -> list[TraceSpan]:
    """By time, but an Agent's steps by their paths: one branch after another, and a sub-agent before its result."""
    calls = sorted(calls, key=lambda span: span.span.start_ns)
    paths = {id(span): (*span.path, math.inf) for span in calls if span.step and span.path}
    by_path = iter(sorted((span for span in calls if id(span) in paths), key=lambda span: paths[id(span)]))
    return [next(by_path) if id(span) in paths else span for span in calls]


def _inserted(span: TraceSpan) -> list[Any]:
    places = span.span.attributes.get(names.INSERTED)
    return places if isinstance(places, list) else []


def _identity(message: Message) -> Hashable:
    """A result is known by its call, because the model may have been sent a shortened copy.

    A call is known by what it asks, because some senders give it another id in the history.
    """
    if message["role"] == "tool":
        return "tool", message.get("tool_call_id") or message_text(message)
    asked = tuple((call.name, to_text(parse_or_keep(call.arguments))) for call in tool_calls(message))
    return message["role"], message_text(message), asked


def _text(value: Any) -> str:
    return "" if value is None else to_text(value)
