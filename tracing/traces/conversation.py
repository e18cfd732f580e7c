"""Reads a trace as a conversation: a list of messages, each with the call that produced it."""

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
    """One message of a conversation, and where it came from."""

    message: Message
    span: TraceSpan | None = None  # the call that produced it; None for outside input, such as a user's message
    inserted: bool = False  # whether the harness wrote the message, whatever its role
    branch: str | None = None  # the path of the call's branch, whose work may have been discarded


def turns(trace: Trace) -> Iterator[ConversationTurn]:
    """Yield the messages of a trace's conversation, in order.

    Every model call repeats the earlier messages in its input, but each message is yielded only once. A failed call
    also yields a turn. Embedding calls and side calls, such as summaries, yield none.
    """
    calls = _in_order([span for span in trace.spans if has_turn(span, trace)])
    yielded: Counter[Hashable] = Counter()
    last_answer = None

    def count(turn: ConversationTurn) -> ConversationTurn:
        yielded[_identity(turn.message)] += 1
        return turn

    first = next((span for span in calls if span.call == "model" and not has_side_purpose(span, trace)), None)
    opening = input_turns(first) if first else []
    if trace.input is not None and all(turn.inserted or turn.message["role"] == "system" for turn in opening):
        yield count(ConversationTurn({"role": "user", "content": to_text(trace.input)}))
    for span in calls:
        is_side, branch = has_side_purpose(span, trace), branch_of(span, trace)
        if span.call == "tool":
            yield count(
                ConversationTurn(tool_message(span.tool_call_id or "", _text(span.result)), span, branch=branch)
            )
            continue
        sent: Counter[Hashable] = Counter()
        inserted = _inserted(span)
        for index, message in enumerate(() if is_side else span.input_messages):
            identity = _identity(message)
            sent[identity] += 1
            if sent[identity] > yielded[identity]:
                yield count(ConversationTurn(message, inserted=index in inserted))
        for answer in span.output_messages or [assistant_message(_text(span.output))]:
            if not is_side and not branch:
                last_answer = message_text(answer) or last_answer
            as_user = is_side and span.facts["purpose"] == "simulated_user"
            yield count(ConversationTurn(answer | {"role": "user"} if as_user else answer, span, branch=branch))
    repeats_state = last_answer and trace.top.facts["sender"] != names.SCOPE  # a framework's output is its whole state
    if trace.output is not None and not trace.top.call and not repeats_state and to_text(trace.output) != last_answer:
        yield ConversationTurn(assistant_message(to_text(trace.output)))


def input_turns(span: TraceSpan) -> list[ConversationTurn]:
    """Return exactly the messages that one model call was sent."""
    inserted = _inserted(span)
    return [
        ConversationTurn(message, inserted=index in inserted or (is_side_call(span) and message["role"] == "user"))
        for index, message in enumerate(span.input_messages)
    ]


def first_difference(
    old: list[ConversationTurn], new: list[ConversationTurn]
) -> tuple[str, tuple[ConversationTurn | None, ConversationTurn | None]]:
    """Find where two conversations first differ, and return `(what, (old_turn, new_turn))`.

    `what` is "tool call" or "message". One turn is None if its conversation ended first, and both are None if nothing
    differs.

    All tool calls are compared before any text, because wording differs between most runs. The text of system prompts,
    of messages that the harness inserted, and of drafts on a branch is ignored.
    """

    def calls_of(turn: ConversationTurn) -> Any:
        return [(call.name, parse_or_keep(call.arguments)) for call in tool_calls(turn.message)]

    def text_of(turn: ConversationTurn) -> Any:
        return not (turn.message["role"] == "system" or turn.inserted or turn.branch) and message_text(turn.message)

    for what, key in (("tool call", calls_of), ("message", text_of)):
        for one, other in zip_longest(filter(key, old), filter(key, new)):
            if one is None or other is None or key(one) != key(other):
                return what, (one, other)
    return "message", (None, None)


def has_turn(span: TraceSpan, trace: Trace) -> bool:
    """Return whether `span` adds a message to the conversation that `turns` reads from `trace`."""
    return bool(span.call) and span.kind != "embedding" and (not is_side_call(span) or has_side_purpose(span, trace))


def has_side_purpose(span: TraceSpan, trace: Trace) -> bool:
    """Return whether a span is the work of a simulated user or a judge inside the task."""
    return bool(span.facts["purpose"] != trace.top.facts["purpose"])


def is_side_call(span: TraceSpan) -> bool:
    """Return whether `span` is a side call: a model call that the harness made outside the conversation.

    Such a call writes a summary, extracts memories, or gives a guard's verdict.
    """
    return names.SIDE_CALL in span.span.attributes


def branch_of(span: TraceSpan, trace: Trace) -> str | None:
    """Return the path of the branch that a step ran on, such as "3" for the step "3.1", or None if it is on no branch.

    A sub-agent's steps have nested paths too. The difference is that a sub-agent has a span at the parent path, and a
    branch has none.
    """
    above = (span.facts.get("step") or "").rpartition(".")[0]
    return above if above and all(each.facts.get("step") != above for each in trace.ancestors(span)) else None


def _in_order(calls: list[TraceSpan]) -> list[TraceSpan]:
    """Sort calls into the order in which a conversation shows them.

    That is by start time, except that an `Agent`'s steps are sorted by their paths, such as 3.1. This keeps each
    parallel branch together, and puts a sub-agent's steps before the call that returns its result.
    """
    calls = sorted(calls, key=lambda span: span.span.start_ns)
    paths = {id(span): (*span.path, math.inf) for span in calls if span.step and span.path}
    by_path = iter(sorted((span for span in calls if id(span) in paths), key=lambda span: paths[id(span)]))
    return [next(by_path) if id(span) in paths else span for span in calls]


def _inserted(span: TraceSpan) -> list[Any]:
    indexes = span.span.attributes.get(names.INSERTED)
    return indexes if isinstance(indexes, list) else []


def _identity(message: Message) -> Hashable:
    """Return a key that is equal for repeats of one message.

    A tool result is identified by its call id, because the model may have been sent a shortened copy. A tool call is
    identified by its name and arguments, because some senders give it a different id in the history.
    """
    if message["role"] == "tool":
        return "tool", message.get("tool_call_id") or message_text(message)
    asked = tuple((call.name, to_text(parse_or_keep(call.arguments))) for call in tool_calls(message))
    return message["role"], message_text(message), asked


def _text(value: Any) -> str:
    return "" if value is None else to_text(value)
