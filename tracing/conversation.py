"""A whole trace as a person would read it."""

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from ..core.jsontext import parse_or_keep, to_text
from ..core.messages import Message, assistant_message, message_text, tool_calls, tool_message
from . import names
from .trace import Trace, TraceSpan


@dataclass(frozen=True)
class Turn:
    message: Message
    span: TraceSpan | None = None  # the call that made it; None for what came from outside, such as a user's words


def turns(trace: Trace) -> Iterator[Turn]:
    """Each message once, in order, though every model call repeats those before it. A failed call is a turn too."""
    calls = sorted((span for span in trace.spans if span.call), key=lambda span: span.span.start_ns)
    own = [span for span in calls if not on_the_side(span, trace)]
    told: Counter[Hashable] = Counter()
    last_answer = None

    def tell(turn: Turn) -> Turn:
        told[_identity(turn.message)] += 1
        return turn

    first = next((span for span in own if span.call == "model"), None)
    if trace.input is not None and not (first and first.input_messages):
        yield tell(Turn({"role": "user", "content": to_text(trace.input)}))
    for span in calls:
        aside = on_the_side(span, trace)
        if span.call == "tool":
            yield tell(Turn(tool_message(span.tool_call_id or "", _text(span.result)), span))
            continue
        sent: Counter[Hashable] = Counter()
        for message in () if aside else span.input_messages:
            identity = _identity(message)
            sent[identity] += 1
            if sent[identity] > told[identity]:
                yield tell(Turn(message))
        for answer in span.output_messages or [assistant_message(_text(span.output))]:
            if not aside:
                last_answer = message_text(answer) or last_answer
            as_user = aside and span.facts["purpose"] == "simulated_user"
            yield tell(Turn(answer | {"role": "user"} if as_user else answer, span))
    repeats_state = last_answer and trace.top.facts["sender"] != names.SCOPE  # a framework's output is its whole state
    if trace.output is not None and not trace.top.call and not repeats_state and to_text(trace.output) != last_answer:
        yield Turn(assistant_message(to_text(trace.output)))


def first_difference(old: list[Turn], new: list[Turn]) -> tuple[str, tuple[Turn | None, Turn | None]]:
    """Where two conversations part: at a "tool call" or, if those agree, at a "message". None is an earlier end.

    Wording differs between most tries, so what was done comes first. System prompts are expected to differ.
    """

    def done(turn: Turn) -> Any:
        return [(call.name, parse_or_keep(call.arguments)) for call in tool_calls(turn.message)]

    def said(turn: Turn) -> Any:
        return turn.message["role"] != "system" and message_text(turn.message)

    for what, gist in (("tool call", done), ("message", said)):
        for one, other in zip_longest(filter(gist, old), filter(gist, new)):
            if one is None or other is None or gist(one) != gist(other):
                return what, (one, other)
    return "message", (None, None)


def on_the_side(span: TraceSpan, trace: Trace) -> bool:
    """Whether a span is the work of a simulated user or a judge within the task."""
    return bool(span.facts["purpose"] != trace.top.facts["purpose"])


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
