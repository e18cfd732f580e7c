"""`ProgramTarget`, which sends a case to a command or an HTTP address as JSON, and records the request as a span."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from opentelemetry import trace as otel

from ...core.jsontext import to_json
from ...core.messages import Message, message_text
from ...tracing import names
from ...tracing.genai import content_attributes
from ...tracing.sdk.observation import Observation
from ...tracing.sdk.provider import tracer_setup
from ...tracing.sdk.tasks import mark_failed
from ...tracing.traces.trace import Trace, TraceSpan
from ...versions import Prompt
from .errors import ProgramError

DEFAULT_TIMEOUT_SECONDS = 600.0
MAX_OUTPUT_BYTES = 8 << 20
_PLACEHOLDER = re.compile(r"[{<\[]|[$%][A-Za-z(]")


class ProgramTarget(ABC):
    """An agent that runs outside checkrein's process.

    Attributes:
        kind: "command" or "http".
        name: The agent's name in traces and runs.
        spec: The target as it is stored and shown.
        identity: Everything that tells this target from another. It is only ever hashed.
    """

    kind: str
    name: str
    spec: str
    identity: str

    async def answer(
        self,
        case_input: Any,
        history: Sequence[Message] = (),
        variables: Mapping[str, Any] | None = None,
        user: str | None = None,
        conversation: str | None = None,
        *,
        prompt: Prompt | None = None,
    ) -> Any:
        """Send one turn of a case to the program, and return its answer. Call this inside a task."""
        optional = {"history": history, "variables": variables, "user": user, "conversation": conversation}
        request = {"input": case_input} | {name: value for name, value in optional.items() if value}
        return await self.send(request | (prompt_fields(prompt, variables) if prompt else {}))

    async def send(self, request: Mapping[str, Any]) -> Any:
        """Send `request` to the program as JSON, and return its answer. Call this inside a task."""
        attributes = {names.PROGRAM: self.kind} | content_attributes(names.INPUT, names.INPUT_TYPE, request)
        with tracer_setup().tracer.start_as_current_span(
            f"{self.kind} {self.name}", attributes=attributes, record_exception=False, set_status_on_exception=False
        ) as span:
            try:
                output = await self._exchange(to_json(request).encode(), span.get_span_context())
            except Exception as error:
                mark_failed(span, error)
                if isinstance(error, ProgramError) and error.log:
                    span.record_exception(error, {"exception.stacktrace": error.log})
                raise
            span.set_attributes(content_attributes(names.OUTPUT, names.OUTPUT_TYPE, output))
        return output

    @abstractmethod
    async def collect_late_spans(self, observation: Observation) -> None:
        """Wait for the spans that the program sends after its answers, and add them to `observation`."""

    @abstractmethod
    async def _exchange(self, body: bytes, parent: otel.SpanContext) -> Any:
        """Give `body` to the program, and return its answer. The program's spans belong under `parent`."""


def prompt_fields(prompt: Prompt, variables: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return the fields of a request that come from a prompt version: its rendered text, and any settings."""
    settings = {"model": prompt.model_name, "params": prompt.params, "examples": prompt.examples, "tools": prompt.tools}
    return {"prompt": prompt.render(**variables or {})} | {name: value for name, value in settings.items() if value}


def traceparent(parent: otel.SpanContext) -> str:
    """Return the W3C trace context that makes `parent` the parent of a program's spans."""
    return f"00-{parent.trace_id:032x}-{parent.span_id:016x}-01"


def program_requests(trace: Trace) -> list[TraceSpan]:
    """Return the spans of the requests that checkrein sent to a program in `trace`, earliest first."""
    requests = (span for span in trace.spans if span.facts["sender"] == names.SCOPE)
    return sorted((span for span in requests if names.PROGRAM in span.span.attributes), key=lambda s: s.span.start_ns)


def has_unknown_steps(trace: Trace) -> bool:
    """Return whether `trace` ran a program target, but has no span or model call from inside that program."""
    requests = program_requests(trace)
    return bool(requests) and len(trace.spans) == 1 + len(requests)


def has_ignored_prompt(trace: Trace) -> bool:
    """Return whether `trace` shows that a program ignored the `prompt` in its request, and never sent it to a model.

    The prompt's lines are looked for in the messages of the trace's model calls. If checkrein's proxy recorded those
    calls, the prompt counts as used only if every line is found, because a program's own prompt may share most of its
    lines with the given one. If the calls come from the program's own spans, which may be truncated, finding one line
    is enough.

    Only words are compared, and lines with a placeholder such as `{name}` are skipped. Return False if the trace does
    not hold the messages of any model call.
    """
    calls = trace.model_calls
    sent = _words(" ".join(message_text(message) for call in calls for message in call.input_messages))
    prompts = (span.input.get("prompt", "") for span in program_requests(trace) if isinstance(span.input, dict))
    lines = [_words(line) for line in next(prompts, "").splitlines() if not _PLACEHOLDER.search(line)]
    found = [line in sent for line in lines if line]
    is_recorded = all(call.facts["sender"] == names.RECORDER for call in calls)
    return bool(sent and found) and not (all(found) if is_recorded else any(found))


def _words(text: str) -> str:
    return " ".join(re.findall(r"\w+", text))
