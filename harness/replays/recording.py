"""`Recording`, which presents a trace as a list of steps with their answers.

A recording is built from spans alone, so it works for a trace from any host or framework. This module also loads and
saves the trace that a replay starts from.
"""

import dataclasses
import functools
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
from ...core.jsontext import from_json, parse_or_keep, to_indented_json, to_json, to_stable_json, to_text
from ...core.messages import assistant_message, message_text, tool_calls
from ...core.migrations import FORMAT_VERSION, KNOWN_FORMATS
from ...tracing import genai, names
from ...tracing.cost.prices import PriceList
from ...tracing.cost.rates import lacks_rate
from ...tracing.protocols import Body
from ...tracing.span import Attributes
from ...tracing.store import load_trace
from ...tracing.traces.trace import Trace, TraceSpan
from ...versions import Prompt
from ...versions.lookup import registered_versions
from ..models import ModelError, ModelReply
from ..models.base import Fault
from ..requests import StepPath, ToolResult, parse_path
from ..task import TaskCall
from .response_chains import CONVERSATION, PREVIOUS

# Keys that a saved trace has in addition to those of OTLP JSON.
FORMAT_KEY = "checkreinFormat"
PROMPTS_KEY = "checkreinPrompts"


@dataclass(eq=False)
class RecordedStep:
    """One step of a recorded trace: a model call, a tool call, or a call of `Scope.recorded` (an "internal step")."""

    number: int  # a tool call without a span has the number of the model call that requested it
    path: StepPath  # empty for a step of another framework
    answer: ModelReply | ModelError | ToolResult | None  # None if the trace lacks it
    span: TraceSpan | None  # the first attempt, in the run that finished the step
    tool: str | None = None
    arguments: Any = None
    charge: Attributes = dataclasses.field(default_factory=dict)
    approval: TraceSpan | None = None
    inside: list["RecordedStep"] = dataclasses.field(default_factory=list)  # the calls nested in a tool call
    follows: str | None = None  # the id of the reply that a chained request continues

    @property
    def protocol(self) -> str | None:
        """The name of the wire protocol, for a model call that was recorded at the HTTP layer."""
        return self.span.span.attributes.get(names.PROTOCOL) if self.span else None

    @functools.cached_property
    def body(self) -> Body | None:
        """The provider's original reply body, if this call was recorded at the HTTP layer and the trace kept it."""
        return self.span.reply_body if self.span else None

    @functools.cached_property
    def params(self) -> dict[str, Any]:
        params = parse_or_keep(self.span.span.attributes.get(names.PARAMS)) if self.span else None
        return params if isinstance(params, dict) else {}

    @property
    def was_cancelled(self) -> bool:
        """Whether the agent cancelled this model call before its reply began.

        This is detected only for calls that were recorded at the HTTP layer.
        """
        attributes = self.span.span.attributes if self.span and self.protocol else {}
        return attributes.get(names.STATUS) == "stopped" and names.USAGE_INEXACT not in attributes

    @property
    def is_embedding(self) -> bool:
        return self.span is not None and self.span.kind == "embedding"

    @property
    def is_wrapped(self) -> bool:
        """Whether this is a tool call that checkrein itself traced, through an `Agent` or the `@tool` decorator.

        If so, its arguments and its result were recorded exactly.
        """
        return self.span is not None and names.TOOL_EFFECT in self.span.span.attributes

    @property
    def is_internal(self) -> bool:
        return self.span is not None and names.INTERNAL_STEP in self.span.span.attributes

    @property
    def instructions(self) -> list[str]:
        """The messages that a person or a fork added at this step."""
        return list(parse_or_keep(self.span.span.attributes.get(names.INSTRUCTIONS)) or ()) if self.span else []


class Recording:
    """The steps of a trace, in order.

    A step's path is its position in the task's tree of steps. Only the steps of checkrein's harness have one.

    Attributes:
        has_paths: Whether any step has a path.
        by_path: The steps that have a path, keyed by it.
        agents: The span of each sub-agent's last execution, keyed by path.
    """

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.steps = sorted(_read_steps(trace), key=lambda step: step.number)
        self.has_paths = any(step.path for step in self.steps)
        self._find_inner_steps()
        self._link_chains()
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
        """Whether the trace's root span is that of an `Agent`, and not of a plain function."""
        attributes = self.trace.top.span.attributes
        return self.trace.top.facts["sender"] == names.SCOPE and names.REQUEST_MODEL in attributes

    @property
    def ended_early(self) -> bool:
        """Whether the recorded task was cut short by something that a replay may not repeat.

        Examples are a timeout and a wait for approval.
        """
        is_early = self.trace.status in ("stopped", "suspended", "incomplete", "interrupted")
        return is_early and names.MET_BOUND not in self.trace.top.span.attributes

    @property
    def versions(self) -> list[str]:
        """The prompt versions that the trace used."""
        return sorted({span.facts["version"] for span in self.trace.spans if span.facts.get("version")})

    def call(self) -> TaskCall:
        """Return the arguments that the task was started with."""
        top = self.trace.top
        first = next((step.span for step in self.steps if step.span and not step.tool and not step.is_embedding), top)
        opening = [m for m in (top if self.is_agent_trace else first).input_messages if m["role"] != "system"]
        variables = parse_or_keep(top.span.attributes.get(names.VARIABLES))
        facts = top.facts.get("user"), top.facts.get("conversation")
        return TaskCall(self.trace.input, *facts, opening[:-1], variables, self.trace.metadata)

    def check(self, before: int | None = None) -> None:
        """Raise `CheckreinError` if the trace lacks something that a replay needs, such as a model's reply.

        If `before` is given, only the steps with a lower number are checked.
        """
        needed = [step for step in self.steps if before is None or step.number < before]
        missing = [
            f"the {'result of ' + step.tool if step.tool else 'reply'} at step {step.number}"
            for step in needed
            if step.answer is None and (step.path or not step.tool)
        ]
        has_no_calls = not self.is_agent_trace and all(step.tool and not step.is_wrapped for step in self.steps)
        if has_no_calls and (before is None or self.trace.input is None):  # any code would match such a trace
            missing.append("any call of a model or a wrapped tool")
        if self.is_agent_trace and self.trace.input is None:
            missing.insert(0, "the task's input")
        if missing:
            is_removed = any(names.CONTENT_REMOVED in span.span.attributes for span in self.trace.spans)
            advice = (
                "Its content was pruned, or `capture_content` was off."
                if is_removed
                else "Turn on message capture in the instrumentation, or call tracing.init(), and record it again."
            )
            more = f" and {len(missing) - 4} more" if len(missing) > 4 else ""
            raise CheckreinError(
                f"The trace {self.trace.trace_id[:12]} cannot be replayed: "
                f"it lacks {', '.join(missing[:4])}{more}. {advice}"
            )

    def _find_inner_steps(self) -> None:
        tools = {step.number: step for step in self.steps if step.tool}
        wrapped = self._steps_by_wrapper()
        for step in self.steps:
            ancestors = self.trace.ancestors(step.span) if step.span else ()
            around = (tools.get(each.step or 0) or wrapped.get(each.span.span_id) for each in ancestors)
            for outer in dict.fromkeys(around):
                if outer and outer is not step:
                    outer.inside.append(step)

    def _steps_by_wrapper(self) -> dict[str, RecordedStep]:
        """Find the tool calls that both checkrein and another instrumentation recorded.

        Return a dict from the id of the instrumentation's span to checkrein's step for the same call. It is needed to
        find the steps nested in a tool call: if the tool runs an agent, the instrumentation puts that agent's spans
        under its own span, and not under checkrein's.
        """
        others = sorted((s for s in self.trace.spans if s.kind == "tool" and not s.call), key=lambda s: s.span.end_ns)
        found: dict[str, RecordedStep] = {}
        for step in self.steps:
            if step.span and step.is_wrapped:
                own = step.span.span
                same = (each.span for each in others if each.name == step.tool and each.span.span_id not in found)
                ids = [each.span_id for each in same if each.start_ns <= own.start_ns and own.end_ns <= each.end_ns]
                if ids:
                    found[own.parent_id if own.parent_id and own.parent_id in ids else ids[0]] = step
        return found

    def _link_chains(self) -> None:
        latest: dict[str, str | None] = {}  # the id of each conversation's last reply
        for step in self.steps:
            if step.span and step.protocol:
                state = parse_or_keep(step.span.span.attributes.get(names.REQUEST_STATE)) or {}
                state = state if isinstance(state, dict) else {}
                step.follows = state.get(PREVIOUS) or latest.get(state.get(CONVERSATION, ""))
                if CONVERSATION in state and not step.span.error:
                    latest[state[CONVERSATION]] = step.span.facts.get("response_id")

    def _take_results_from_messages(self) -> None:
        """Fill in the results of another framework's tool calls, from the tool messages in the next model request.

        That text is exactly what the model saw, and many frameworks record a tool's result nowhere else.
        """
        models = [step for step in self.steps if not (step.tool or step.path or step.is_embedding)]
        tools_after: dict[RecordedStep | None, list[RecordedStep]] = defaultdict(list)  # by preceding model call
        latest = None
        for step in self.steps:
            if not (step.tool or step.path or step.is_embedding):
                latest = step
            elif step.tool and step.span:
                tools_after[latest].append(step)
        for index, model_step in enumerate(models):
            calls = tool_calls(model_step.answer.message) if isinstance(model_step.answer, ModelReply) else []
            later = (step.span.input_messages for step in models[index + 1 : index + 9] if step.span and calls)
            results = next(filter(None, (_results_of({call.id for call in calls}, sent) for sent in later)), {})
            spans = tools_after[model_step]
            for call in calls:
                arguments = parse_or_keep(call.arguments)
                named = sorted((s for s in spans if s.tool == call.name), key=lambda s: s.arguments != arguments)
                step = named[0] if named else RecordedStep(model_step.number, (), None, None, call.name, arguments)
                spans.remove(step) if named else self.steps.append(step)
                if call.id in results and not step.is_wrapped:
                    step.answer = ToolResult(results[call.id])
        self.steps.sort(key=lambda step: step.number)


def _results_of(ids: set[str], messages: list[dict[str, Any]]) -> dict[str, str]:
    """Return the text of the tool result in `messages` for each call id in `ids`.

    A conversation may reuse an id, so only a result that follows the last call with that id counts.
    """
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
            and not _is_unused_prefetch(trace, span)
        ):
            attempts.setdefault(span.step, []).append(span)
    approvals = {span.facts.get("step"): span for span in trace.spans if names.APPROVAL in span.span.attributes}
    for number, spans in attempts.items():
        last = spans[-1]
        first = next(span for span in spans if span.span.parent_id == last.span.parent_id)
        path = first.facts.get("step") or "" if first.facts["sender"] == names.SCOPE else ""
        if path and last.facts.get("error_type") == "CancelledError":
            continue  # the agent ended before the step did, so there is no answer
        step = RecordedStep(number, parse_path(path), None, first, charge=_charge(last), approval=approvals.get(path))
        if step.is_internal:
            given = last.span.attributes
            step.tool, step.arguments = given[names.INTERNAL_STEP], parse_or_keep(given.get(names.INPUT))
            step.answer = _result(last, names.OUTPUT)
        elif last.call == "tool":
            step.tool, step.arguments, step.answer = last.name, last.arguments, _result(last)
            if step.is_wrapped:  # use the function's own arguments, and not those that the model wrote
                step.arguments = parse_or_keep(last.span.attributes.get(names.TOOL_ARGUMENTS))
        elif step.protocol:  # another instrumentation's report of the same call is less exact
            step.span = dataclasses.replace(last, duplicate_reports=[])
            step.answer = ModelError("The call was cancelled.") if step.was_cancelled else _reply(step.span)
        else:
            step.answer = _reply(last)
        yield step


def _is_unused_prefetch(trace: Trace, span: TraceSpan) -> bool:
    """Return whether `span` is, or is nested in, a prefetched tool call whose result was never used.

    A prefetched call is one that was started while the model's reply was still streaming.
    """
    return any(each.span.attributes.get(names.EARLY) == names.UNUSED for each in (span, *trace.ancestors(span)))


def _reply(span: TraceSpan) -> ModelReply | ModelError | None:
    is_cut_off = span.error is not None and names.PROTOCOL in span.span.attributes
    has_no_message = not span.error and (span.kind == "embedding" or span.reply_body is not None)
    if not is_cut_off and (message := span.output_message or (has_no_message and assistant_message(None))):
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
    """Return span attributes with the recorded cost of `span`, so that a replay exhausts a budget at the same step."""
    if replayed := span.span.attributes.get(names.REPLAYED):
        return dict(parse_or_keep(replayed))
    if not span.call:
        return dict(parse_or_keep(span.span.attributes.get(names.INTERNAL_STEP_CHARGE)) or {})
    usd = None if lacks_rate(span.inexact) else span.cost_usd
    kind = {names.OPERATION: "execute_tool" if span.call == "tool" else "chat", names.BILLED_USD: usd}
    return genai.without_none(kind) | genai.usage_attributes(span.usage)


@dataclass(frozen=True)
class ReplaySource:
    """A recording, and the prompt versions that it used."""

    recording: Recording
    prompts: list[Prompt]


def load_source(source: str | os.PathLike[str] | Trace) -> ReplaySource:
    """Load the recording and the prompts to replay. `source` is a `Trace`, a prefix of a trace id, or a file's path."""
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
    """Write a trace and its prompts as OTLP JSON, which `checkrein import` and other tools can also read."""
    from ...tracing.ingest.otlp_json import encode_traces

    used = registered_versions(Recording(trace).versions) if prompts is None else prompts
    spans = encode_traces([span.span for span in trace.spans])
    document = {FORMAT_KEY: FORMAT_VERSION, **spans, PROMPTS_KEY: json.loads(to_json(used))}
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(to_indented_json(document, 1) + "\n", encoding="utf-8")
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
        decode_text(content, path)  # raises a clearer error if the encoding is the cause
    if (count := len({span.trace_id for span in found.spans}) if found else 0) != 1 or found is None:
        raise CheckreinError(
            f"{path} holds {count} traces, and a replay needs one. "
            "Make such a file with `checkrein trace ID --save FILE`."
        )
    trace = Trace(found.spans, PriceList(), found.scores)
    if not isinstance(document, dict) or PROMPTS_KEY not in document:
        return trace, None
    try:
        return trace, [from_json(Prompt, to_stable_json(each)) for each in document[PROMPTS_KEY]]
    except (ValueError, TypeError) as error:
        raise CheckreinError(f"{path}: its {PROMPTS_KEY} are damaged. Save the trace again.") from error
