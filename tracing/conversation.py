"""A span's messages read back as our message dicts, and a whole trace as a person would read it."""

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from ..core.jsontext import parse_or_keep, to_text
from ..core.messages import Message, ToolCall, assistant_message, message_text, tool_calls, tool_message
from . import names
from .trace import Trace, TraceSpan

_SYSTEM_INSTRUCTIONS = "gen_ai.system_instructions"


@dataclass(frozen=True)
class Turn:
    message: Message
    span: TraceSpan | None = None  # the call that made it; None for what came from outside, such as a user's words


def input_messages(span: TraceSpan) -> list[Message]:
    """What a model was sent. Empty where the span holds no messages in a form that is known here."""
    attributes = span.span.attributes
    instructions = parse_or_keep(attributes.get(_SYSTEM_INSTRUCTIONS))
    system = _decode({"role": "system", "parts": instructions}) if instructions else []
    return system + _decode_all(attributes.get(names.INPUT_MESSAGES))


def output_messages(span: TraceSpan) -> list[Message]:
    """What a model answered, one message a choice."""
    return _decode_all(span.span.attributes.get(names.OUTPUT_MESSAGES))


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
    if trace.input is not None and not (first and input_messages(first)):
        yield tell(Turn({"role": "user", "content": to_text(trace.input)}))
    for span in calls:
        aside = on_the_side(span, trace)
        if span.call == "tool":
            call_id = str(span.span.attributes.get(names.TOOL_CALL_ID) or "")
            yield tell(Turn(tool_message(call_id, _text(span.output)), span))
            continue
        sent: Counter[Hashable] = Counter()
        for message in () if aside else input_messages(span):
            identity = _identity(message)
            sent[identity] += 1
            if sent[identity] > told[identity]:
                yield tell(Turn(message))
        for answer in output_messages(span) or [assistant_message(_text(span.output))]:
            if not aside:
                last_answer = message_text(answer) or last_answer
            as_user = aside and span.facts["purpose"] == "simulated_user"
            yield tell(Turn(answer | {"role": "user"} if as_user else answer, span))
    if trace.output is not None and not trace.top.call and to_text(trace.output) != last_answer:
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
    """A result is known by its call, because the model may have been sent a shortened copy."""
    if message["role"] == "tool":
        return "tool", message.get("tool_call_id") or message_text(message)
    return message["role"], message_text(message), tuple((call.id, call.name) for call in tool_calls(message))


def _decode_all(value: Any) -> list[Message]:
    encoded = parse_or_keep(value)
    if not isinstance(encoded, list):
        return []
    return [message for item in encoded if isinstance(item, dict) and "parts" in item for message in _decode(item)]


def _decode(encoded: dict[str, Any]) -> list[Message]:
    """One message of the GenAI conventions. Each tool result in it becomes a message of its own."""
    parts = encoded["parts"] or []
    results, calls, content = [], [], []
    for part in parts if isinstance(parts, list) else [parts]:
        match part:
            case {"type": "tool_call_response"}:
                results.append(tool_message(_text(part.get("id")), _text(part.get("response", part.get("result")))))
            case {"type": "tool_call"}:
                calls.append(ToolCall(*(_text(part.get(key)) for key in ("id", "name", "arguments"))))
            case {"type": "text"}:
                content.append({"type": "text", "text": _text(part.get("content"))})
            case dict():
                content.append(part)
            case _:
                content.append({"type": "text", "text": _text(part)})
    if results and not calls and not content:
        return results
    only_text = len(content) == 1 and content[0].get("type") == "text"
    said = content[0]["text"] if only_text else content or None
    return [*results, assistant_message(None, calls) | {"role": _text(encoded.get("role")) or "user", "content": said}]


def _text(value: Any) -> str:
    return "" if value is None else to_text(value)
