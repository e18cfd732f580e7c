"""Whether a request is the one that was recorded. What the recording lacks is not compared."""

import difflib
import itertools
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...core.jsontext import parse_or_keep, to_text
from ...core.messages import UNTRUSTED_PREFIX, Message, tool_calls
from ...tracing import names
from ...tracing.traces.trace import TraceSpan
from ..models import ModelRequest

Redact = Callable[[str], str] | None
Mismatch = tuple[str, Any, Any]  # what differs, as it was, and as it is now

_PLACEHOLDER = re.compile(r"\[redacted [\w-]+\]")


@dataclass(frozen=True)
class StepDifference:
    step: int
    what: str
    recorded: str
    now: str

    @classmethod
    def at(cls, step: int, finding: Mismatch) -> "StepDifference":
        what, *sides = finding
        return cls(step, what, *(_readable(side) for side in sides))

    def __str__(self) -> str:
        return "\n".join([f"Step {self.step} differs in {self.what}:", *self.lines()])

    def lines(self) -> list[str]:
        """A unified diff without its headers."""
        diff = difflib.unified_diff(self.recorded.splitlines(), self.now.splitlines(), n=1, lineterm="")
        return [line for line in itertools.islice(diff, 2, None) if not line.startswith("@@")]


class NormalizedMessage(NamedTuple):
    """A message without what frameworks vary freely: ids, spacing in JSON, and the shape of its content."""

    role: str
    text: str
    calls: list[tuple[str, Any]]
    answers: int | None  # of a tool's result, the place of its call among all calls

    def shown(self) -> str:
        return "\n".join([*filter(None, [self.text]), *(f"{name}({to_text(given)})" for name, given in self.calls)])


def normalize_messages(messages: list[Message]) -> list[NormalizedMessage]:
    places: dict[str, int] = {}
    said, count = [], itertools.count()
    for message in messages:
        calls = tool_calls(message)
        places |= {call.id: next(count) for call in calls}  # a result pairs with the nearest earlier call of its id
        role = "system" if message["role"] == "developer" else message["role"]
        asked = [(call.name, parse_or_keep(call.arguments)) for call in calls]
        said.append(NormalizedMessage(role, _text(message), asked, places.get(message.get("tool_call_id") or "?")))
    groups = itertools.groupby(said, key=lambda each: each.role == "tool")
    return [each for _, group in groups for each in sorted(group, key=lambda each: each.answers or 0)]


def request_findings(span: TraceSpan, request: ModelRequest, redact: Redact, is_ours: bool) -> Iterator[Mismatch]:
    """Only our own spans hold the model and its parameters exactly as they were asked for."""
    if not span.facts.get("truncated"):
        added = () if is_ours else parse_or_keep(span.span.attributes.get(names.INSTRUCTIONS)) or ()
        sent = [message for message in span.input_messages if message.get("content") not in added]  # by a fork
        sent, now = (each if is_ours else list(map(_unmarked, each)) for each in (sent, request.messages))
        yield from message_findings(sent, now, redact)
    recorded_tools = {each["function"]["name"]: each["function"] for each in span.tool_definitions}
    if recorded_tools or is_ours:
        yield from tool_findings(recorded_tools, {tool.name: vars(tool) for tool in request.tools}, redact)
    if is_ours:
        if (model := span.facts.get("request_model")) != request.model.name and names.FORK not in span.span.attributes:
            yield "the model", model, request.model.name
        params = parse_or_keep(span.span.attributes.get(names.PARAMS)) or {}
        if not is_same(params, request.params, redact):
            yield "the parameters", params, request.params


def message_findings(recorded: list[Message], now: list[Message], redact: Redact = None) -> Iterator[Mismatch]:
    if not recorded:
        return
    before, after = normalize_messages(recorded), normalize_messages(now)
    if all(each.role != "system" for each in before):
        after = [each for each in after if each.role != "system"]
    for place, (old, new) in enumerate(itertools.zip_longest(before, after), 1):
        if old is None or new is None or not _is_same_message(old, new, redact):
            role = (old or new).role
            what = "the system prompt" if role == "system" else f"message {place} ({role})"
            yield what, old.shown() if old else "", new.shown() if new else ""
            if role != "system":
                return  # the rest may only be shifted


def tool_findings(recorded: dict[str, Any], now: dict[str, Any], redact: Redact = None) -> Iterator[Mismatch]:
    if recorded.keys() != now.keys():
        yield "the tools on offer", "\n".join(sorted(recorded)), "\n".join(sorted(now))
    for name in sorted(recorded.keys() & now.keys()):
        for part in ("description", "parameters"):
            if recorded[name].get(part) and not is_same(recorded[name][part], now[name].get(part), redact):
                yield f"the {part} of the tool {name}", recorded[name][part], now[name].get(part)


def has_same_arguments(recorded: Any, now: Any, redact: Redact = None) -> bool:
    """A framework fills in defaults, and turns "3" into 3, before a function sees the model's arguments."""
    if not isinstance(recorded, dict) or not isinstance(now, dict):
        return recorded is None or is_same(recorded, now, redact)
    return all(is_same(parse_or_keep(value), parse_or_keep(now.get(key)), redact) for key, value in recorded.items())


def is_same(recorded: Any, now: Any, redact: Redact) -> bool:
    """`redact` is given for a redacted recording. Its placeholders stand for any text, where its rules are unknown."""
    if recorded == now or redact is None:
        return bool(recorded == now)
    old, new = (each if isinstance(each, str) else json.dumps(each, sort_keys=True) for each in (recorded, now))
    return _fits_placeholders(old, new) or parse_or_keep(redact(new)) == parse_or_keep(old)


def _is_same_message(old: NormalizedMessage, new: NormalizedMessage, redact: Redact) -> bool:
    return old == new or (
        old.role == new.role
        and old.answers in (None, new.answers)
        and (is_same(old.text, new.text, redact) or parse_or_keep(old.text) == parse_or_keep(new.text))
        and is_same(old.calls, new.calls, redact)
    )


def _fits_placeholders(recorded: str, now: str) -> bool:
    first, *rest = _PLACEHOLDER.split(recorded)
    if not rest or not now.startswith(first):
        return False
    position = len(first)
    for piece in rest[:-1]:
        if (found := now.find(piece, position + 1)) < 0:
            return False
        position = found + len(piece)
    return now[position + 1 :].endswith(rest[-1])


def _unmarked(message: Message) -> Message:
    """Another framework gave its model the same results without our mark."""
    content = message.get("content")
    return message | {"content": content.removeprefix(UNTRUSTED_PREFIX)} if isinstance(content, str) else message


def _text(message: Message) -> str:
    content = message.get("content") or ""
    if isinstance(content, list):
        texts = (part.get("text") if isinstance(part, dict) else part for part in content)
        return "\n".join(text.strip() for text in texts if isinstance(text, str))
    return to_text(content).strip()


def _readable(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, indent=1, ensure_ascii=False, default=str)
