"""Comparing a request with the recorded one. Anything that the recording lacks is not compared."""

import dataclasses
import difflib
import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...core.jsontext import parse_or_keep, to_indented_json, to_stable_json, to_text
from ...core.messages import UNTRUSTED_PREFIX, Message, tool_calls
from ...tracing import names
from ...tracing.traces.trace import TraceSpan
from ..models import ModelRequest
from .recording import RecordedStep

Redact = Callable[[str], str] | None
Mismatch = tuple[str, Any, Any]  # the part that differs, its recorded value, and its value now

# Values of `StepDifference.what` for a difference in the course of the task, and not in one part of a request.
MISSING_STEP = "a missing step"
EXTRA_STEP = "an extra step"
OTHER_CALL = "the kind of call"
FINAL_STATUS = "the final status"
LIMIT = "the limits"

_HEADINGS = {
    MISSING_STEP: "Step {step} is missing from the new run",
    EXTRA_STEP: "Step {step} exists only in the new run",
    OTHER_CALL: "Step {step} is a different call in the new run",
    FINAL_STATUS: "The recorded run completed, but the new run did not",
    LIMIT: "A limit stopped the recorded run before step {step}, but the new run continues",
}
_SEPARATOR = "@@ unchanged lines @@"
_PLACEHOLDER = re.compile(r"\[redacted [\w-]+\]")
# The parameters that are compared for an external agent. Others, such as a cache key, may differ in every run.
_SETTINGS = (
    *("temperature", "top_p", "top_k", "max_tokens", "max_completion_tokens"),
    *("reasoning_effort", "thinking", "output_schema", "dimensions"),
)


@dataclass(frozen=True)
class ExternalRequest(ModelRequest):
    """A model request sent over HTTP by an external agent, which is an agent that does not use checkrein's harness.

    Attributes:
        protocol: The name of the request's wire protocol.
        is_embedding: Whether the request asks for embeddings.
        follows: The id of the earlier reply that the request continues, as with OpenAI's `previous_response_id`.
        whole: The request's messages, preceded by those of the earlier calls that it continues.
    """

    protocol: str = ""
    is_embedding: bool = False
    follows: str | None = None
    whole: list[Message] = field(default_factory=list)


@dataclass(frozen=True)
class StepDifference:
    """One way in which a step differs from its recording, or from the same step of another trace.

    Attributes:
        step: The step's number, as `checkrein trace` shows it.
        what: The part that differs, such as "the system prompt".
        recorded: The recorded value, as text.
        now: The new value, as text.
    """

    step: int
    what: str
    recorded: str
    now: str

    @classmethod
    def at(cls, step: int, mismatch: Mismatch) -> "StepDifference":
        what, *sides = mismatch
        return cls(step, what, *(_readable(side) for side in sides))

    @property
    def heading(self) -> str:
        """A sentence that states the difference, without a full stop."""
        template = _HEADINGS.get(self.what)
        return template.format(step=self.step) if template else f"Step {self.step} differs in {self.what}"

    def __str__(self) -> str:
        return "\n".join([f"{self.heading}:", *self.lines()])

    def lines(self) -> list[str]:
        """Return a unified diff of the two values, with no headers, and with a separator where lines are left out."""
        diff = difflib.unified_diff(self.recorded.splitlines(), self.now.splitlines(), n=1, lineterm="")
        return [_SEPARATOR if line.startswith("@@") else line for line in itertools.islice(diff, 3, None)]


class NormalizedMessage(NamedTuple):
    """A message in a form that can be compared across frameworks.

    It leaves out the details that vary between them: call ids, JSON spacing, and whether the content is a string or a
    list of parts.
    """

    role: str
    text: str
    calls: list[tuple[str, Any]]
    call_index: int | None  # for a tool result, the index of its call among all calls

    def to_text(self) -> str:
        return "\n".join([*filter(None, [self.text]), *(f"{name}({to_text(given)})" for name, given in self.calls)])


def normalize_messages(messages: list[Message]) -> list[NormalizedMessage]:
    """Normalize messages for comparison. The results of parallel tool calls are sorted into the order of the calls."""
    indexes: dict[str, int] = {}
    normalized, count = [], itertools.count()
    for message in messages:
        calls = tool_calls(message)
        indexes |= {call.id: next(count) for call in calls}  # ids may be reused, so the latest wins
        role = "system" if message["role"] == "developer" else message["role"]
        asked = [(call.name, parse_or_keep(call.arguments)) for call in calls]
        normalized.append(
            NormalizedMessage(role, _text(message), asked, indexes.get(message.get("tool_call_id") or "?"))
        )
    groups = itertools.groupby(normalized, key=lambda each: each.role == "tool")
    return [each for _, group in groups for each in sorted(group, key=lambda each: each.call_index or 0)]


def request_mismatches(
    span: TraceSpan, request: ModelRequest, redact: Redact, is_harness_span: bool
) -> Iterator[Mismatch]:
    """Yield the differences between a model request and the span that recorded it.

    The model and parameters are compared only if `is_harness_span`, since other frameworks do not record them exactly.
    """
    if not span.facts.get("truncated"):
        added = () if is_harness_span else parse_or_keep(span.span.attributes.get(names.INSTRUCTIONS)) or ()
        sent = [message for message in span.input_messages if message.get("content") not in added]  # added by a fork
        sent, now = (
            each if is_harness_span else list(map(_without_untrusted_prefix, each)) for each in (sent, request.messages)
        )
        yield from message_mismatches(sent, now, redact)
    recorded_tools = {each["function"]["name"]: each["function"] for each in span.tool_definitions}
    if recorded_tools or is_harness_span:
        yield from tool_mismatches(recorded_tools, {tool.name: vars(tool) for tool in request.tools}, redact)
    if is_harness_span:
        if (model := span.facts.get("request_model")) != request.model.name and names.FORK not in span.span.attributes:
            yield "the model", model, request.model.name
        params = parse_or_keep(span.span.attributes.get(names.PARAMS)) or {}
        if not is_same(params, request.params, redact):
            yield "the parameters", params, request.params


def external_mismatches(recorded: RecordedStep, request: ExternalRequest, redact: Redact) -> Iterator[Mismatch]:
    """Yield the differences between `request`, from an agent on another framework, and the `recorded` step.

    The model and its settings are compared only if the step was recorded at the HTTP layer, in the same protocol.
    """
    assert recorded.span is not None
    span, attributes = recorded.span, recorded.span.span.attributes
    is_exact = recorded.protocol == request.protocol
    # A chained request holds only its new messages, but the recorded one may hold them all.
    is_whole = len(request.whole) > len(request.messages) and len(span.input_messages) >= len(request.whole)
    if is_exact or not recorded.is_embedding:  # instrumentations record no messages for embeddings
        now = dataclasses.replace(request, messages=request.whole) if is_whole else request
        yield from request_mismatches(span, now, redact, is_harness_span=False)
    if not is_exact:
        return
    if not is_whole and recorded.follows != request.follows:
        yield "the response that it continues", recorded.follows or "", request.follows or ""
    if not span.tool_definitions and request.tools and names.CONTENT_REMOVED not in attributes:
        yield "the list of tools", "", "\n".join(sorted(tool.name for tool in request.tools))
    if names.FORK not in attributes:  # a fork may have changed these
        if (model := span.facts.get("request_model")) != request.model.name:
            yield "the model", model, request.model.name
        old, new = (
            {name: params[name] for name in _SETTINGS if name in params} for params in (recorded.params, request.params)
        )
        if not is_same(old, new, redact):
            yield "the parameters", old, new


def message_mismatches(recorded: list[Message], now: list[Message], redact: Redact = None) -> Iterator[Mismatch]:
    """Compare the `recorded` messages with the messages `now`, and yield `(what differs, recorded text, new text)`.

    Every differing system message is yielded. The comparison stops after the first difference in any other message.
    """
    if not recorded:
        return
    before, after = normalize_messages(recorded), normalize_messages(now)
    if all(each.role != "system" for each in before):
        after = [each for each in after if each.role != "system"]
    for number, (old, new) in enumerate(itertools.zip_longest(before, after), 1):
        if old is None or new is None or not _is_same_message(old, new, redact):
            role = (old or new).role
            what = "the system prompt" if role == "system" else f"message {number} ({role})"
            yield what, old.to_text() if old else "", new.to_text() if new else ""
            if role != "system":
                return  # later messages may differ only because they have shifted


def tool_mismatches(recorded: dict[str, Any], now: dict[str, Any], redact: Redact = None) -> Iterator[Mismatch]:
    """Yield the differences between two sets of tool definitions, each keyed by name."""
    if recorded.keys() != now.keys():
        yield "the list of tools", "\n".join(sorted(recorded)), "\n".join(sorted(now))
    for name in sorted(recorded.keys() & now.keys()):
        for part in ("description", "parameters"):
            if recorded[name].get(part) and not is_same(recorded[name][part], now[name].get(part), redact):
                yield f"the {part} of the tool {name}", recorded[name][part], now[name].get(part)


def has_same_arguments(recorded: Any, now: Any, redact: Redact = None) -> bool:
    """Return whether a tool call's arguments `now` match the `recorded` ones.

    `now` may have extra arguments, and "3" matches 3, because frameworks fill in defaults and convert types.
    """
    if not isinstance(recorded, dict) or not isinstance(now, dict):
        return recorded is None or is_same(recorded, now, redact)
    return all(is_same(parse_or_keep(value), parse_or_keep(now.get(key)), redact) for key, value in recorded.items())


def is_same(recorded: Any, now: Any, redact: Redact) -> bool:
    """Return whether the value `now` matches the `recorded` one.

    Pass `redact` if the recording was redacted. The values then also match if redacting `now` gives `recorded`. The
    recording may have been redacted under other rules, so a redaction placeholder in `recorded` matches any text too.
    """
    if recorded == now or redact is None:
        return bool(recorded == now)
    old, new = (each if isinstance(each, str) else to_stable_json(each, sort_keys=True) for each in (recorded, now))
    return _fits_placeholders(old, new) or parse_or_keep(redact(new)) == parse_or_keep(old)


def _is_same_message(old: NormalizedMessage, new: NormalizedMessage, redact: Redact) -> bool:
    return old == new or (
        old.role == new.role
        and old.call_index in (None, new.call_index)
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


def _without_untrusted_prefix(message: Message) -> Message:
    """Remove the prefix with which the harness marks a tool result as untrusted. Other frameworks do not add it."""
    content = message.get("content")
    return message | {"content": content.removeprefix(UNTRUSTED_PREFIX)} if isinstance(content, str) else message


def _text(message: Message) -> str:
    content = message.get("content") or ""
    if isinstance(content, list):
        texts = (part.get("text") if isinstance(part, dict) else part for part in content)
        return "\n".join(text.strip() for text in texts if isinstance(text, str))
    return to_text(content).strip()


def _readable(value: Any) -> str:
    return value if isinstance(value, str) else to_indented_json(value, 1)
