"""Running one replay or fork, from its arguments to its outcome."""

import dataclasses
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from opentelemetry import trace as otel

from ...core.concurrency import run_on_persistent_loop, run_sync
from ...core.errors import CheckreinError
from ...core.targets import load_target
from ...tracing import flush, genai, names
from ...tracing.sdk.observation import observe
from ...tracing.traces.trace import Trace
from ...versions import Prompt, resolve, under_test
from ...versions.lookup import PromptRef, pinned
from ...versions.overrides import ModelOverrides
from ..models import Model
from ..programs import BASE_URL_HINT, has_ignored_prompt, load_program
from ..run_mode import running_as
from ..scope import BaseAgent
from ..targets import call_with_input, run_target
from ..task import Result, Status
from ..tools.base import as_name_list
from .commands import prepare_command
from .differences import StepDifference
from .external_agents import ExternalModelCalls, serves_production
from .firewall import AllowedHosts, blocking
from .placeholder_keys import placeholder_keys
from .playback import Fork, Playback
from .recording import Recording, ReplaySource, load_source, save_trace


@dataclass(frozen=True)
class Replay:
    """The outcome of a replay or a fork.

    Attributes:
        status: How the new task ended, as in `Result.status`. A replay that diverges is "stopped", unless it is
            lenient.
        output: The new task's output.
        trace_id: The id of the new trace.
        diverged_at: The number of the first step that differs from the recording, or None. In a fork, this is set only
            if a difference ended the task.
        live_calls: How many model and tool calls really ran.
        reason: Why the new task did not complete, or None if it did.
        differences: What differed from the recording.
        blocked: The names of the write tools that the fork tried to call, but that were not allowed to run.
        trace: The new trace.
        notes: What the recorded trace lacked, which may explain a divergence.
    """

    status: Status
    output: Any
    trace_id: str
    diverged_at: int | None
    live_calls: int
    reason: str | None
    differences: list[StepDifference] = field(repr=False)
    blocked: list[str] = field(repr=False)
    trace: Trace = field(repr=False)
    notes: list[str] = field(repr=False)
    _prompts: list[Prompt] = field(repr=False)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Save the new trace and its prompts as one file, which can itself be replayed.

        Args:
            path: The file to write. Missing folders are created.

        Raises:
            CheckreinError: If the file cannot be written.
        """
        used = Recording(self.trace).versions
        save_trace(self.trace, Path(path), [prompt for prompt in self._prompts if prompt.ref in used])


def replay(
    source: str | os.PathLike[str] | Trace | ReplaySource,
    target: BaseAgent | Callable[..., Any] | str,
    *,
    fork: int | None = None,
    prompt: PromptRef | None = None,
    model: str | Sequence[str] | Model | None = None,
    params: Mapping[str, Any] | None = None,
    result: str | None = None,
    instruction: str | None = None,
    allow: Iterable[str] = (),
    allow_hosts: Iterable[str] = (),
    lenient: bool = False,
    deps: Any = None,
) -> Replay:
    """Run `target` with its model and tool calls answered from a recorded trace.

    Args:
        source: A trace, its id or a prefix of it, or the path of a saved trace.
        target: An `Agent`, a function of the task's input, the `module:attribute` of either, or `cmd:COMMAND`.
        fork: The number of the step from which to run live. The default is to replay every step.
        prompt: A prompt version to use instead of the recorded one.
        model: The model for a fork's live calls. If the target calls several models, write `OLD=NEW` to say which one
            to replace, or give a list of `OLD=NEW` strings.
        params: The model parameters to set in a fork's live calls. A value of None removes that parameter.
        result: A result to use for the tool call at step `fork`, which then does not run.
        instruction: A user message to add at the fork.
        allow: The tools that may really run, although they write or are not wrapped in `@tool`. For a `cmd:` target,
            this must name every tool that the trace calls. If the trace calls no tool, pass `["command"]` to let the
            command run.
        allow_hosts: The hosts that the task may connect to, each as `HOST` or `HOST:PORT`. A fork's live model calls
            and tools may connect anywhere.
        lenient: Record each difference and continue, instead of stopping at the first.
        deps: The dependencies for the tools that really run.

    Returns:
        The outcome. A divergence is reported in its `diverged_at`, and is not raised.

    Raises:
        CheckreinError: If the trace cannot be found or replayed, or if the arguments conflict. Also if `prompt`,
            `model` or `params` was given but had no effect on the task. Also if the task tries to connect to a host
            that is not allowed, or if one of its read tools calls a write tool that is not allowed.
    """
    hosts, program = AllowedHosts(allow_hosts := as_name_list(allow_hosts)), load_program(target)
    source = source if isinstance(source, ReplaySource) else load_source(source)
    recording, prompts = source.recording, [*source.prompts, *([resolve(prompt)] if prompt else [])]
    playback = Playback(
        recording,
        _plan_fork(recording, fork, model, params, result, instruction),
        lenient,
        frozenset(as_name_list(allow)),
    )
    external: ExternalModelCalls | None = None
    if program:
        target, external = prepare_command(program, playback, prompts[-1] if prompt else None, bool(allow_hosts))
    recording.check(before=playback.fork.step if playback.fork else None)
    with ExitStack() as stack:
        if not playback.fork:  # from the import on, since a module may create its client then
            stack.enter_context(placeholder_keys(recording))
        if not program:
            target, external = prepare_target(load_target(target) if isinstance(target, str) else target, playback)
        if isinstance(target, BaseAgent) and recording.has_paths and not recording.is_agent_trace:
            raise CheckreinError(
                f"The trace is of a function that called the agent {target.name}. Use that function as the target."
            )
        stack.enter_context(pinned(source.prompts))
        tested = stack.enter_context(under_test(prompts[-1])) if prompt else None
        observation = stack.enter_context(observe(names.REPLAY, source=recording.trace.trace_id))
        observation.attributes |= genai.without_none({names.FORK: fork})
        stack.enter_context(linked_to(recording.trace))
        mode = stack.enter_context(
            running_as(
                "fork" if playback.fork else "replay",
                whole_process=True,
                allowed=playback.allowed,
                playback=playback,
                recorded_run=playback,
                source_start_ns=recording.trace.top.span.start_ns,
                is_production_thread=serves_production,
            )
        )
        firewall = stack.enter_context(blocking(hosts))
        call = dataclasses.replace(recording.call(), deps=deps)
        task = run_target(target, call, recording.trace.top.facts.get("agent"))
        outcome = run_sync(task, run_on_persistent_loop)
    flush()
    for refusal in (external and external.refusal, firewall.refusal, *mode.refusals):
        if refusal:  # raise it here, since the agent may have caught it
            raise refusal
    traces = observation.traces()
    if tested and program and any(map(has_ignored_prompt, traces)):
        raise CheckreinError("The command did not send its `prompt` to a model, so --prompt changed nothing.")
    if tested and not program and not tested.asked:
        raise CheckreinError(f"The target never asked for the prompt {prompts[-1].name}, so --prompt changed nothing.")
    has_completed = outcome.status == "completed" and not playback.has_replaced_model
    if playback.fork and has_completed and (unused := playback.fork.overrides.unused()):
        raise CheckreinError(unused)
    notes = list(external.notes) if external else []
    if program and not any(call.facts["sender"] == names.RECORDER for each in traces for call in each.model_calls):
        notes.append(f"No model call of the command reached checkrein. {BASE_URL_HINT}")
    return _to_replay(outcome, playback, traces, prompts, notes)


def _plan_fork(
    recording: Recording,
    step: int | None,
    model: str | Sequence[str] | Model | None,
    params: Mapping[str, Any] | None,
    result: str | None,
    instruction: str | None,
) -> Fork | None:
    if step is None:
        if model or params or result is not None or instruction:
            raise CheckreinError("Changing the model, a parameter, a result or an instruction needs --fork STEP.")
        return None
    last = len(recording.trace.steps)
    if not 1 <= step <= last + 1:
        raise CheckreinError(
            f"The trace has {last} steps, so it cannot fork at {step}. `checkrein trace ID` shows their numbers."
        )
    if result is not None and not any(each.number == step and each.tool and each.span for each in recording.steps):
        raise CheckreinError(f"Step {step} is not a tool call, so it has no result to replace. Fork at a tool's step.")
    if isinstance(model, Model):
        return Fork(step, model, result, instruction, ModelOverrides(params=params))
    return Fork(step, None, result, instruction, ModelOverrides(model or None, params))


def prepare_target(target: Any, playback: Playback) -> tuple[Any, ExternalModelCalls | None]:
    """Return `(what to run, handler)` for `target`.

    The handler intercepts a plain function's model calls in its HTTP client. It is None if `target` is an `Agent`.
    """
    if isinstance(target, BaseAgent) or not callable(target):
        return target, None
    external = ExternalModelCalls(playback)
    playback.skipped_levels = int(playback.recording.is_agent_trace)

    async def run_function(input: Any) -> Any:
        with external.installed():
            return await call_with_input(target, input)

    return run_function, external


@contextmanager
def linked_to(source: Trace) -> Iterator[None]:
    """Make the root span of `source` the current span, so that a task started in the block links to that trace."""
    context = otel.SpanContext(int(source.trace_id, 16), int(source.top.span.span_id, 16), is_remote=True)
    with otel.use_span(otel.NonRecordingSpan(context), record_exception=False, set_status_on_exception=False):
        yield


def _to_replay(
    outcome: Result, playback: Playback, traces: list[Trace], prompts: list[Prompt], notes: list[str]
) -> Replay:
    playback.finish(outcome.status, outcome.reason)
    trace = next((each for each in traces if each.trace_id == outcome.trace_id), None)
    if trace is None:
        raise CheckreinError("The replay left no trace. Unset OTEL_SDK_DISABLED.")
    ending, differences = playback.ending, playback.differences
    counted = differences[-1:] if ending and playback.fork else [] if playback.fork else differences
    return Replay(
        ending.status if ending else outcome.status,
        outcome.output,
        outcome.trace_id,
        min((each.step for each in counted), default=None),
        playback.live_calls,
        ending.reason if ending else outcome.reason,
        differences,
        playback.blocked,
        trace,
        notes,
        prompts,
    )
