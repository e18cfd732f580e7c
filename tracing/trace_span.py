"""One span of a trace, read the same way whichever instrumentation made it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ..core.jsontext import parse_or_keep
from ..core.messages import Message, ToolCall
from ..core.usage import Usage
from .counting import COUNT_COLUMNS
from .dialects.content import SpanContent
from .rows import Row
from .span import STATUS_ERROR, Span


@dataclass
class TraceSpan:
    """A span in its place in the tree. Usage and cost are set only where it is a real call."""

    span: Span
    facts: Row = field(repr=False)
    depth: int
    parent: int | None  # its index in the trace's spans
    cost_usd: float | None = None
    cost_source: str | None = None
    step: int | None = None  # attempts at one step share its number
    twins: list[Span] = field(default_factory=list, repr=False)  # other reports of the same model call
    request: ToolCall | None = field(default=None, repr=False)  # what a model asked for, where a tool's span lacks it
    inexact: str | None = None  # why `cost_usd` is only the nearest figure

    @property
    def kind(self) -> str:
        return str(self.facts["kind"])

    @property
    def call(self) -> str | None:
        """ "model" or "tool" for a real call, and None for a span that only surrounds or repeats one."""
        return self.facts.get("call")

    @property
    def name(self) -> str:
        """The tool's name for a tool call, and otherwise the span's."""
        return str(self.facts.get("tool") or self.span.name) if self.kind == "tool" else self.span.name

    @property
    def path(self) -> tuple[int, ...]:
        """Its place among an Agent's steps. Empty for any other span."""
        step = self.facts.get("step")
        return tuple(int(part) for part in step.split(".") if part.isdecimal()) if step else ()

    @property
    def input(self) -> Any:
        """As its sender recorded it."""
        return self._contents[0].input()

    @property
    def output(self) -> Any:
        return self._contents[0].output()

    @property
    def input_messages(self) -> list[Message]:
        """What a model was sent, system prompt first. Empty where no messages were recorded."""
        return _fullest([content.input_messages() for content in self._contents])

    @property
    def output_messages(self) -> list[Message]:
        """What a model answered, one message a choice. A failed attempt has no share in its wrapper's answer."""
        contents = self._contents[:1] if self.error else self._contents
        return _fullest([content.output_messages() for content in contents])

    @property
    def output_message(self) -> Message | None:
        return next(iter(self.output_messages), None)

    @property
    def tool_definitions(self) -> list[dict[str, Any]]:
        """The tools that a model was offered, each as {"type": "function", "function": {"name": ...}}."""
        return next(filter(None, (content.tool_definitions() for content in self._contents)), [])

    @property
    def tool_call_id(self) -> str | None:
        return self.facts.get("tool_call_id") or (self.request.id or None if self.request else None)

    @property
    def arguments(self) -> Any:
        """A tool's arguments, as a dict unless they were not valid JSON."""
        return parse_or_keep(self.request.arguments) if self.request else self._contents[0].arguments()

    @property
    def result(self) -> Any:
        """What a tool returned, without what its framework put around it."""
        return self._contents[0].result()

    @property
    def usage(self) -> Usage:
        counts = {column: self.facts.get(column) for column in COUNT_COLUMNS}
        return Usage(**counts, estimated=bool(self.facts.get("usage_estimated")), inexact=self.facts.get("inexact"))

    @property
    def duration_ms(self) -> float:
        return max(self.span.end_ns - self.span.start_ns, 0) / 1e6

    @property
    def error(self) -> str | None:
        if self.span.status_code != STATUS_ERROR:
            return None
        return self.span.status_message or self.facts.get("error_type") or "error"

    @cached_property
    def _contents(self) -> list[SpanContent]:
        return [SpanContent(span, self.kind == "llm") for span in (self.span, *self.twins)]


def _fullest(reports: list[list[Message]]) -> list[Message]:
    return reports[0] if len(reports) == 1 else max(reports, key=_fullness)


def _fullness(messages: list[Message]) -> int:
    """An instrumentation that captures no content may still list messages and calls, without their words."""
    calls = [call for message in messages for call in message.get("tool_calls", ()) if call["function"]["arguments"]]
    return len(messages) + len(calls) + sum(bool(message["content"]) for message in messages)
