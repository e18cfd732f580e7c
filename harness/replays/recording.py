"""A trace as the answers that it can give. It is read from spans alone, whoever sent them."""

import dataclasses
import json
import os
import typing
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...core.errors import CheckreinError
from ...core.files import decode_text, read_bytes
from ...core.jsontext import from_json, parse_or_keep, to_json, to_text
from ...core.messages import message_text, tool_calls
from ...core.migrations import FORMAT_VERSION, KNOWN_FORMATS
from ...tracing import genai, names
from ...tracing.cost.prices import PriceList
from ...tracing.cost.rates import lacks_rate
from ...tracing.span import Attributes
from ...tracing.store import load_trace
from ...tracing.traces.trace import Trace, TraceSpan
from ...versions import Prompt
from ...versions.lookup import registered_versions
from ..models import ModelError, ModelReply
from ..models.base import Fault
from ..requests import StepPath, ToolResult, parse_path
from ..task import TaskCall


@dataclass(eq=False)
class RecordedStep:
    """One model call, tool call or chore."""

    number: int  # its step; a tool call that left no span has that of the model call that asked for it
    path: StepPath
    answer: ModelReply | ModelError | ToolResult | None  # None where the trace lacks it
    span: TraceSpan | None  # its first attempt in the run that finished it
    tool: str | None = None
    arguments: Any = None
    charge: Attributes = dataclasses.field(default_factory=dict)
    approval: TraceSpan | None = None
    inside: list["RecordedStep"] = dataclasses.field(default_factory=list)  # the calls that a tool made itself

    @property
    def is_wrapped(self) -> bool:
        """Whether it is a tool call that went through the seam, so that its arguments and result are exact."""
        return self.span is not None and names.TOOL_EFFECT in self.span.span.attributes

    @property
    def is_internal(self) -> bool:
        return self.span is not None and names.INTERNAL_STEP in self.span.span.attributes

    @property
    def instructions(self) -> list[str]:
        return list(parse_or_keep(self.span.span.attributes.get(names.INSTRUCTIONS)) or ()) if self.span else []


class Recording:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.steps = sorted(_read_steps(trace), key=lambda step: step.number)
        self.has_paths = any(step.path for step in self.steps)
        self._find_inner_steps()
        self._take_results_from_messages()
        self.by_path = {step.path: step for step in self.steps if step.path}
        self.agents = {  # each sub-agent's last run
            parse_path(span.facts["step"]): span
            for span in sorted(trace.spans, key=lambda span: span.span.start_ns)
            if span.kind == "agent" and span.facts["sender"] == names.SCOPE and span.facts.get("step")
        }
        self.is_redacted = any(names.REDACTED in span.span.attributes for span in trace.spans)

    @property
    def is_agent_trace(self) -> bool:
        """Whether its top span is an Agent's, and not a task around one."""
        attributes = self.trace.top.span.attributes
        return self.trace.top.facts["sender"] == names.SCOPE and names.REQUEST_MODEL in attributes

    @property
    def ended_early(self) -> bool:
        """Whether it ends early for a reason that a replay need not meet again."""
        is_early = self.trace.status in ("stopped", "suspended", "incomplete", "interrupted")
        return is_early and names.MET_BOUND not in self.trace.top.span.attributes

    @property
    def versions(self) -> list[str]:
        return sorted({span.facts["version"] for span in self.trace.spans if span.facts.get("version")})

    def call(self) -> TaskCall:
        """The arguments that the task began with."""
        top = self.trace.top
        first = next((step.span for step in self.steps if step.span and not step.tool), top)
        opening = [m for m in (top if self.is_agent_trace else first).input_messages if m["role"] != "system"]
        variables = parse_or_keep(top.span.attributes.get(names.VARIABLES))
        facts = top.facts.get("user"), top.facts.get("conversation")
        return TaskCall(self.trace.input, *facts, opening[:-1], variables, self.trace.metadata)

    def check(self, before: int | None = None) -> None:
        """Raise if the steps before that one cannot be played."""
        needed = [step for step in self.steps if before is None or step.number < before]
        lacking = [
            f"the {'result of ' + step.tool if step.tool else 'reply'} at step {step.number}"
            for step in needed
            if step.answer is None and (step.path or not step.tool)
        ]
        is_silent = not self.is_agent_trace and all(step.tool and not step.is_wrapped for step in self.steps)
        if is_silent and (before is None or self.trace.input is None):  # any code at all would match it
            lacking.append("any call of a model or a wrapped tool")
        if self.is_agent_trace and self.trace.input is None:
            lacking.insert(0, "the task's input")
        if lacking:
            is_removed = any(names.CONTENT_REMOVED in span.span.attributes for span in self.trace.spans)
            mend = (
                "Its content was pruned, or `capture_content` was off."
                if is_removed
                else "Turn on the capture of messages in its instrumentation, and record it again."
            )
            more = f" and {len(lacking) - 4} more" if len(lacking) > 4 else ""
            raise CheckreinError(
                f"The trace {self.trace.trace_id[:12]} cannot be replayed: "
                f"it lacks {', '.join(lacking[:4])}{more}. {mend}"
            )

    def _find_inner_steps(self) -> None:
        tools = {step.number: step for step in self.steps if step.tool}
        for step in self.steps:
            for around in self.trace.ancestors(step.span) if step.span else ():
                if around.step in tools:
                    tools[around.step].inside.append(step)

    def _take_results_from_messages(self) -> None:
        """What the model was told next is the truest copy of a foreign tool's result, and often the only one."""
        models = [step for step in self.steps if not step.tool and not step.path]
        tools_after: dict[RecordedStep | None, list[RecordedStep]] = defaultdict(list)  # by the model call before them
        latest = None
        for step in self.steps:
            if not step.tool and not step.path:
                latest = step
            elif step.tool and step.span:
                tools_after[latest].append(step)
        for place, asking in enumerate(models):
            calls = tool_calls(asking.answer.message) if isinstance(asking.answer, ModelReply) else []
            later = (step.span.input_messages for step in models[place + 1 : place + 9] if step.span and calls)
            told = next(filter(None, (_results_of({call.id for call in calls}, sent) for sent in later)), {})
            spans = tools_after[asking]
            for call in calls:
                arguments = parse_or_keep(call.arguments)
                named = sorted((s for s in spans if s.tool == call.name), key=lambda s: s.arguments != arguments)
                step = named[0] if named else RecordedStep(asking.number, (), None, None, call.name, arguments)
                spans.remove(step) if named else self.steps.append(step)
                if call.id in told and not step.is_wrapped:
                    step.answer = ToolResult(told[call.id])
        self.steps.sort(key=lambda step: step.number)


def _results_of(ids: set[str], messages: list[dict[str, Any]]) -> dict[str, str]:
    """Senders reuse ids, so a result counts only after the last call that has its id."""
    results: dict[str, str] = {}
    for message in messages:
        for call in tool_calls(message):
            results.pop(call.id, None)
        if message.get("tool_call_id") in ids:
            results[message["tool_call_id"]] = message_text(message)
    return results


def _read_steps(trace: Trace) -> Iterator[RecordedStep]:
    attempts: dict[int, list[TraceSpan]] = {}
    for span in sorted(trace.spans, key=lambda span: span.span.start_ns):
        if (
            (span.call or names.INTERNAL_STEP in span.span.attributes)
            and span.step is not None
            and not _is_unused(trace, span)
        ):
            attempts.setdefault(span.step, []).append(span)
    approvals = {span.facts.get("step"): span for span in trace.spans if names.APPROVAL in span.span.attributes}
    for number, spans in attempts.items():
        last = spans[-1]
        first = next(span for span in spans if span.span.parent_id == last.span.parent_id)
        path = first.facts.get("step") or "" if first.facts["sender"] == names.SCOPE else ""
        if path and last.facts.get("error_type") == "CancelledError":
            continue  # its agent ended first, so it has no answer to play
        step = RecordedStep(number, parse_path(path), None, first, charge=_charge(last), approval=approvals.get(path))
        if step.is_internal:
            given = last.span.attributes
            step.tool, step.arguments = given[names.INTERNAL_STEP], parse_or_keep(given.get(names.INPUT))
            step.answer = _result(last, names.OUTPUT)
        elif last.call == "tool":
            step.tool, step.arguments, step.answer = last.name, last.arguments, _result(last)
            if step.is_wrapped:  # as the function got them, where `arguments` may be as the model wrote them
                step.arguments = parse_or_keep(last.span.attributes.get(names.TOOL_ARGUMENTS))
        else:
            step.answer = _reply(last)
        yield step


def _is_unused(trace: Trace, span: TraceSpan) -> bool:
    """An early read that no step came for, or a part of one."""
    return any(each.span.attributes.get(names.EARLY) == names.UNUSED for each in (span, *trace.ancestors(span)))


def _reply(span: TraceSpan) -> ModelReply | ModelError | None:
    if message := span.output_message:
        reasons = span.span.attributes.get(names.FINISH_REASONS) or [None]
        return ModelReply(
            message,
            model=span.facts.get("model"),
            finish_reason=reasons[0] if isinstance(reasons, list) else None,
            unfinished=span.span.attributes.get(names.UNFINISHED),
        )
    if span.error:
        fault: Any = span.facts.get("error_type")
        return ModelError(
            span.error.removeprefix("ModelError: "), fault if fault in typing.get_args(Fault) else "unavailable"
        )
    return None


def _result(span: TraceSpan, key: str = names.TOOL_RESULT) -> ToolResult | None:
    attributes, error_type = span.span.attributes, span.facts.get("error_type") or (span.error and "Exception")
    content = attributes.get(key) if span.facts["sender"] == names.SCOPE else span.result
    if content is None and (span.error is None or names.CONTENT_REMOVED in attributes):
        return None
    is_json = attributes.get(names.OUTPUT_TYPE) == names.JSON_TYPE
    ran = error_type not in ("rejected", "blocked", "unknown_tool", "bad_arguments")
    return ToolResult(f"Error: {span.error}" if content is None else to_text(content), error_type, ran, is_json)


def _charge(span: TraceSpan) -> Attributes:
    """What the step cost when it really ran, by which a replay reaches a budget's limit at the same step."""
    if replayed := span.span.attributes.get(names.REPLAYED):
        return dict(parse_or_keep(replayed))
    if not span.call:
        return dict(parse_or_keep(span.span.attributes.get(names.INTERNAL_STEP_CHARGE)) or {})
    usd = None if lacks_rate(span.inexact) else span.cost_usd
    kind = {names.OPERATION: "execute_tool" if span.call == "tool" else "chat", names.BILLED_USD: usd}
    return genai.without_none(kind) | genai.usage_attributes(span.usage)


# JOINED: What a replay starts from: a stored trace, or one saved as a file with the prompts that it used.


FORMAT_KEY = "checkreinFormat"
PROMPTS_KEY = "checkreinPrompts"


@dataclass(frozen=True)
class ReplaySource:
    recording: Recording
    prompts: list[Prompt]


def load_source(source: str | os.PathLike[str] | Trace) -> ReplaySource:
    """`source` is a trace, its id's first characters, or a file's path."""
    trace, saved_prompts = read_trace(source)
    recording = Recording(trace)
    return ReplaySource(recording, registered_versions(recording.versions) if saved_prompts is None else saved_prompts)


def read_trace(source: str | os.PathLike[str] | Trace) -> tuple[Trace, list[Prompt] | None]:
    """Return the trace that `source` names, and the prompts that were saved with it, if any."""
    if isinstance(source, Trace):
        return source, None
    if isinstance(source, str) and source.isalnum() and not Path(source).is_file():
        return load_trace(source), None
    return _read(Path(source))


def save_trace(trace: Trace, path: Path, prompts: list[Prompt] | None = None) -> None:
    """OTLP JSON, which `checkrein import` and other tools read too."""
    from ...tracing.ingest.otlp_json import encode_traces

    used = registered_versions(Recording(trace).versions) if prompts is None else prompts
    spans = encode_traces([span.span for span in trace.spans])
    document = {FORMAT_KEY: FORMAT_VERSION, **spans, PROMPTS_KEY: json.loads(to_json(used))}
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(document, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")
    except OSError as error:
        raise CheckreinError(f"{path} cannot be written: {error.strerror}. Name another file.") from error


def _read(path: Path) -> tuple[Trace, list[Prompt] | None]:
    from ...tracing.ingest.trace_files import read_trace_file

    content = read_bytes(path)
    document = parse_or_keep(content.decode("utf-8-sig", errors="replace"))
    if isinstance(document, dict) and document.get(FORMAT_KEY, FORMAT_VERSION) not in KNOWN_FORMATS:
        raise CheckreinError(
            f"{path} is a saved trace of format {document[FORMAT_KEY]!r}, and this checkrein reads up to format "
            f"{FORMAT_VERSION}. Upgrade checkrein."
        )
    found = read_trace_file(content, path)
    if found is None:
        decode_text(content, path)  # names the cause, if that is the encoding
    if (count := len({span.trace_id for span in found.spans}) if found else 0) != 1 or found is None:
        raise CheckreinError(
            f"{path} holds {count} traces, and a replay needs one. "
            "Make such a file with `checkrein trace ID --save FILE`."
        )
    trace = Trace(found.spans, PriceList(), found.scores)
    if not isinstance(document, dict) or PROMPTS_KEY not in document:
        return trace, None
    try:
        return trace, [from_json(Prompt, json.dumps(each)) for each in document[PROMPTS_KEY]]
    except (ValueError, TypeError) as error:
        raise CheckreinError(f"{path}: its {PROMPTS_KEY} are damaged. Save the trace again.") from error
