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

DEFAULT_TIMEOUT_SECONDS = 600.0
MAX_OUTPUT_BYTES = 8 << 20
_ERROR_CHARACTERS = 2_000
_WORDS_IN_A_PHRASE = 4


class ProgramError(Exception):
    """A program crashed, or gave no usable answer. This fails one trial."""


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


def error_text(output: bytes, is_cut: bool = False) -> str:
    """Return the last lines of a program's error output. `is_cut` says that the output's start is missing.

    Lines are kept whole, because redaction would not recognize half of a secret.
    """
    lines = output.decode(errors="replace").splitlines()[int(is_cut) :]
    kept = [line.rstrip() for line in lines if line.strip() and len(line) <= _ERROR_CHARACTERS]
    while sum(map(len, kept)) > _ERROR_CHARACTERS:
        del kept[0]
    return "\n".join(kept)


def program_requests(trace: Trace) -> list[TraceSpan]:
    """Return the spans of the requests that checkrein sent to a program in `trace`, earliest first."""
    requests = (span for span in trace.spans if span.facts["sender"] == names.SCOPE)
    return sorted((span for span in requests if names.PROGRAM in span.span.attributes), key=lambda s: s.span.start_ns)


def has_ignored_prompt(trace: Trace) -> bool:
    """Return whether `trace` shows that a program sent none of its `prompt` to a model.

    A program may reformat the text, so any few words in a row are enough. A trace without the messages of a model call
    shows nothing.
    """
    texts = (message_text(message) for call in trace.model_calls for message in call.input_messages)
    sent = " ".join(re.findall(r"\w+", " ".join(texts)))
    requests = [span.input for span in program_requests(trace) if isinstance(span.input, dict)]
    words = re.findall(r"\w+", requests[0].get("prompt", "")) if requests else []
    starts = range(max(len(words) - _WORDS_IN_A_PHRASE, 0) + 1)
    return bool(sent) and not any(" ".join(words[start : start + _WORDS_IN_A_PHRASE]) in sent for start in starts)
