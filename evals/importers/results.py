"""The records that every result file is read into, and the conversion of a benchmark's trial to spans."""

import hashlib
import itertools
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...core.errors import CheckreinError, describe_exception
from ...core.jsontext import to_json, to_text
from ...core.messages import Message, ToolCall
from ...core.usage import Usage
from ...tracing import genai, names
from ...tracing.span import STATUS_ERROR, Attributes, Span, plain_value
from ..runs.trial import RunInfo, Trial

_PURPOSE = "eval"


@dataclass(frozen=True, kw_only=True)
class EpisodeCall:
    """The fields common to model calls and tool calls in an `Episode`, which is a trial read from a benchmark's log."""

    start_ns: int
    end_ns: int
    error: str | None = None
    side: str | None = None  # the purpose of a call that is not the agent's own, such as a judge's


@dataclass(frozen=True, kw_only=True)
class EpisodeModelCall(EpisodeCall):
    sent: list[Message]
    reply: Message | None
    model: str | None = None  # may be written as provider/model
    response_model: str | None = None
    usage: Usage = field(default_factory=Usage)
    cost_usd: float | None = None
    tools: list[dict[str, Any]] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class EpisodeToolCall(EpisodeCall):
    call: ToolCall
    result: str


@dataclass(frozen=True)
class Episode:
    """A trial from a benchmark's log, with the model calls and tool calls that it made.

    The calls are converted to spans only when the episode is stored. This saves memory: spans are much larger, because
    each model call's span repeats the conversation so far.
    """

    trial: Trial
    agent: str
    origin: str  # a unique, stable identifier, from which the trace id is derived
    calls: list[EpisodeModelCall | EpisodeToolCall]
    start_ns: int
    end_ns: int
    status: str = "completed"

    def trace_id(self, run: str) -> str:
        return _hex(32, run, self.trial.case, self.trial.trial, self.origin)

    def spans(self, run: str) -> list[Span]:
        """Return the episode as spans, in the form that the harness writes."""
        trial, trace_id = self.trial, self.trace_id(run)
        shared: Attributes = {names.AGENT: self.agent, names.PURPOSE: _PURPOSE, names.RUN: run, names.CASE: trial.case}
        shared[names.TRIAL] = trial.trial

        def span(number: int, name: str, call: EpisodeCall, attributes: Attributes) -> Span:
            return Span(
                trace_id,
                _hex(16, trace_id, number),
                _hex(16, trace_id, 0) if number else None,
                plain_value(name.strip()),
                call.start_ns,
                call.end_ns,
                plain_value(genai.without_none(shared | attributes)),
                STATUS_ERROR if call.error else 0,
                plain_value(call.error),
                scope={"name": f"{names.SCOPE}.import"},
            )

        whole = EpisodeCall(
            start_ns=self.start_ns, end_ns=self.end_ns, error=trial.error if self.status == "failed" else None
        )
        spans = [span(0, f"invoke_agent {self.agent}", whole, self._task_attributes())]
        steps = itertools.count(1)
        for number, call in enumerate(self.calls, 1):
            name, attributes = _model_span(call) if isinstance(call, EpisodeModelCall) else _tool_span(call)
            attributes |= {names.PURPOSE: call.side} if call.side else {names.STEP: str(next(steps))}
            spans.append(span(number, name, call, attributes))
        return spans

    def _task_attributes(self) -> Attributes:
        return (
            {names.OPERATION: "invoke_agent", names.STATUS: self.status}
            | genai.content_attributes(names.INPUT, names.INPUT_TYPE, self.trial.input)
            | genai.content_attributes(names.OUTPUT, names.OUTPUT_TYPE, self.trial.output)
            | genai.metadata_attributes(self.trial.metadata)
        )


def _model_span(call: EpisodeModelCall) -> tuple[str, Attributes]:
    provider, _, model = call.model.partition("/") if call.model and "/" in call.model else (None, "", call.model)
    return f"chat {model or ''}", genai.usage_attributes(call.usage) | {
        names.OPERATION: "chat",
        names.PROVIDER: provider,
        names.REQUEST_MODEL: model,
        names.RESPONSE_MODEL: call.response_model,
        names.RECORDED_USD: call.cost_usd,
        names.INPUT_MESSAGES: genai.encode_input(call.sent) if call.sent else None,
        names.OUTPUT_MESSAGES: call.reply and genai.encode_output(call.reply),
        names.TOOL_DEFINITIONS: to_json([{"type": "function", **tool} for tool in call.tools]) if call.tools else None,
    }


def _tool_span(run: EpisodeToolCall) -> tuple[str, Attributes]:
    return f"execute_tool {run.call.name}", {
        names.OPERATION: "execute_tool",
        names.TOOL: run.call.name,
        names.TOOL_CALL_ID: run.call.id,
        names.TOOL_ARGUMENTS: run.call.arguments,
        names.TOOL_RESULT: to_text(run.result),
    }


def _hex(digits: int, *parts: object) -> str:
    return hashlib.sha256(to_json(parts).encode()).hexdigest()[:digits]


@dataclass(frozen=True)
class Results:
    """The results that were read from one imported file.

    If the file records each trial's model and tool calls, the trials are held as `Episode` objects. Otherwise they are
    plain `Trial` objects.
    """

    info: RunInfo
    records: list[Trial] | list[Episode]
    notes: list[str] = field(default_factory=list)  # for the user, about how the file was read


def run_info(path: Path, scores: Iterable[str], **known: Any) -> RunInfo:
    """Return the `RunInfo` for a run imported from `path`. The run's name is the file's name without its extension."""
    return RunInfo(Path(path.name.removesuffix(".gz")).stem, list(scores), time.time_ns(), source=path.name, **known)


def read_episodes(path: Path, what: str, records: list[Any], read: Callable[[Any], Episode]) -> list[Episode]:
    """Convert each of the `records` in the file `path` to an `Episode` by calling `read`.

    A malformed record raises `CheckreinError`, whose message locates it by the noun `what` and its number, such as
    "sample 3".
    """
    episodes = []
    for number, record in enumerate(records, 1):
        try:
            episodes.append(read(record))
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else describe_exception(error)
            raise CheckreinError(
                f"{path}, {what} {number}: this cannot be read ({cause}). Import the file as its tool wrote it."
            ) from error
    return episodes
