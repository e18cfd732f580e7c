"""`Playback`, the middleware that answers steps from a recording.

In a replay, every step is answered from the recording. In a fork, only the steps before the chosen step are.
"""

import contextlib
import functools
import itertools
import threading
import time
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field

from ...core.jsontext import from_json, parse_or_keep
from ...tracing import names
from ...tracing.sdk.delivery import redact
from ...versions.overrides import ModelOverrides
from ..budget import Budget
from ..durable.spans import send_approval
from ..execute import tool_error
from ..middleware.spans import answer_with
from ..models import Model, ModelRequest
from ..models.providers import model_named
from ..requests import Answer, Halt, StepPath, ToolRequest, ToolResult, parse_path
from ..step import Proceed, Step, next_agent_path
from .differences import (
    EXTRA_STEP,
    FINAL_STATUS,
    LIMIT,
    MISSING_STEP,
    OTHER_CALL,
    ExternalRequest,
    Mismatch,
    StepDifference,
    external_mismatches,
    has_same_arguments,
    request_mismatches,
)
from .firewall import unblocked
from .recording import RecordedStep, Recording

_calling_model = ContextVar("calling_model", default=False)


@dataclass(frozen=True)
class Fork:
    """The step from which a fork runs live, and what it changes from there on."""

    step: int
    model: Model | None = None
    result: str | None = None  # replaces the result of the tool call at `step`
    instruction: str | None = None
    overrides: ModelOverrides = field(default_factory=ModelOverrides)  # the models given by name, and the parameters


class Playback:
    """Answers steps from a recording, and collects the differences from it. It also implements `run_mode.RecordedRun`.

    A harness step is matched by its path, which is its position in the task's tree of steps. Another framework's step
    is matched by its content. With `lenient`, a request that differs does not end the replay. `allowed` names the write
    tools that may really run.
    """

    def __init__(
        self,
        recording: Recording,
        fork: Fork | None = None,
        lenient: bool = False,
        allowed: frozenset[str] = frozenset(),
    ) -> None:
        self.recording, self.fork, self.lenient, self.allowed = recording, fork, lenient, allowed
        self.differences: list[StepDifference] = []
        self.ending: Halt | None = None  # once set, it is raised for every request, in case a framework swallows it
        self.live_calls = 0
        self.has_replaced_model = False  # whether a fork gave one model to every live step of an `Agent`
        self.blocked: list[str] = []  # the write tools that were called, but neither recorded nor allowed
        self.framework_tools: set[str] = set()  # those that a framework's own agent loop runs in this task
        # The number of levels to drop from each path. It is 1 if a function wraps an agent that was recorded alone.
        self.skipped_levels = 0
        self._unused = dict.fromkeys(recording.steps)
        self._redact = functools.cache(redact) if recording.is_redacted else None
        self._has_instructed = False
        self._lock = threading.RLock()

    async def __call__(self, step: Step, proceed: Proceed) -> Answer:
        path = step.path[self.skipped_levels :]
        if (at_path := self.recording.by_path.get(path)) and not self._is_live(at_path):
            step = step.with_instructions(at_path.instructions)
        with self._lock:
            recorded = self._match(step, path) or self._same_write(step)
            is_blocked = not recorded and step.tool is not None and not self._may_run(step)
            self.live_calls += not (recorded or is_blocked or step.is_internal)
        if recorded:
            return await self._play(step, recorded)
        if is_blocked:
            return await self._block(step)
        with self._running_live(step) if self.fork else contextlib.nullcontext():
            return await proceed(self._apply_fork(step))

    @property
    def is_calling_model(self) -> bool:
        """Whether the current code runs inside an `Agent`'s live model call.

        A custom `Model` may make that call with a hooked HTTP client. This flag keeps its request from being mistaken
        for a call by an agent on another framework.
        """
        return _calling_model.get()

    def take(self, request: ExternalRequest) -> RecordedStep | None:
        """Return the recorded step that answers `request`, a model call from an agent on another framework.

        Return None if the call should go to the provider. Raise `Halt` if the replay diverges or has ended.
        """
        with self._lock:
            return self._match(Step(request), ())

    def has_unused(self, request: ExternalRequest) -> bool:
        """Return whether a recorded step that has not been played yet matches `request`."""
        with self._lock:
            return self._same_request(Step(request)) is not None

    def count_live_call(self) -> None:
        """Add one to the count of live calls, when an agent on another framework calls a real model."""
        with self._lock:
            self.live_calls += 1

    def plays(self, path: StepPath) -> bool:
        path = path[self.skipped_levels :]
        if path in self.recording.agents and not self.fork:
            return True  # even if the agent took no steps
        return any(each.path[: len(path)] == path and not self._is_live(each) for each in self.recording.steps)

    def stop_reason(self, path: StepPath) -> str | None:
        agent_path = path[self.skipped_levels : -1]
        while agent_path and agent_path not in self.recording.agents:
            agent_path = agent_path[:-1]
        agent = self.recording.agents.get(agent_path)
        if agent is None or agent.span.attributes.get(names.STATUS) != "stopped":
            return None
        if names.MET_BOUND in agent.span.attributes and not self.fork:
            return None
        inside = (each for each in self.recording.steps if each.path[: len(agent_path)] == agent_path)
        if self.fork and (self.fork.step <= (agent.step or 0) or any(map(self._is_live, inside))):
            return None
        return agent.span.attributes.get(names.REASON)

    def budget_of(self, agent: StepPath) -> Budget | None:
        path = agent[self.skipped_levels :]
        span = self.recording.agents.get(path) if path else self.recording.trace.top
        if span and not self.fork and (limits := span.span.attributes.get(names.LIMITS)):
            with contextlib.suppress(ValueError):  # redaction may have mistaken a long number for a secret
                return from_json(Budget, limits)
        return None

    def diverge_at_limit(self, path: StepPath, limit: str) -> Halt:
        number = 1 + sum(
            parse_path(each.facts.get("step") or "") < path[self.skipped_levels :]
            for each in self.recording.trace.steps
        )
        with self._lock:
            return self.ending or self._diverge(StepDifference(number, LIMIT, f"It reached {limit}.", "It continues."))

    def played_at(self, path: StepPath) -> str | None:
        recorded = self.recording.by_path.get(path[self.skipped_levels :])
        return None if not recorded or self._is_live(recorded) else recorded.tool or "" if recorded.is_internal else ""

    def next_unused(self) -> RecordedStep | None:
        """Return the first recorded step that has not been played yet, or None.

        A tool call made by another framework is skipped if the tool lacks `@tool` or is in `allowed`. The framework may
        have run that tool for real, in which case its recorded step is never played.
        """
        certain = (s for s in self._unused if s.path or not s.tool or (s.is_wrapped and s.tool not in self.allowed))
        return next(certain, None)

    def finish(self, status: str, reason: str | None) -> None:
        """Compare how the replayed task ended with the recording, and add any difference to `differences`.

        A difference is added if the task ended without requesting a step that the recording should have answered. In a
        plain replay, a difference is also added if the recorded task completed but the replayed task did not.
        """
        if self.ending:
            return
        trace, now = self.recording.trace, f"the task {status}. {reason or ''}".strip()
        left = self.next_unused()  # an internal step may follow the stop that ended the recording early
        if left and not self._is_live(left) and not (left.is_internal and self.recording.ended_early):
            self.differences.append(
                StepDifference(left.number, MISSING_STEP, _describe(left.tool, left.is_embedding), now)
            )
        elif not self.fork and trace.status == "completed" != status:
            self.differences.append(StepDifference(len(trace.steps) + 1, FINAL_STATUS, "the task completed.", now))

    @contextlib.contextmanager
    def _running_live(self, step: Step) -> Iterator[None]:
        token = _calling_model.set(isinstance(step.request, ModelRequest))
        try:
            with unblocked():
                yield
        finally:
            _calling_model.reset(token)

    def _match(self, step: Step, path: StepPath) -> RecordedStep | None:
        """Return the recorded step that answers `step`, or None if `step` should run live.

        Raise `Halt` if the replay diverges.
        """
        if self.ending:
            raise self.ending
        if self.fork and self.fork.step == 1 and self.fork.result is None:
            return None
        if step.is_internal and not self.recording.has_paths:
            return None  # another framework's trace has no internal steps
        recorded = (
            self.recording.by_path.get(path) if path and self.recording.has_paths else self._match_by_content(step)
        )
        if self.fork and (recorded is None or self._is_live(recorded)):
            return None
        tool = step.request.call.name if isinstance(step.request, ToolRequest) else None
        if recorded is None and path and self.recording.has_paths and self.recording.ended_early:
            raise self._end_of_recording()  # not kept as the ending, since parallel calls may still be played
        if recorded is None or recorded.answer is None or recorded.tool != tool:
            is_embedding = isinstance(step.request, ExternalRequest) and step.request.is_embedding
            raise self._end_without_answer(recorded or self.next_unused(), _describe(tool, is_embedding))
        del self._unused[recorded]
        found = [StepDifference.at(recorded.number, each) for each in self._mismatches(step, recorded)]
        known = {(each.what, each.now) for each in self.differences}
        self.differences += [each for each in found if (each.what, each.now) not in known]
        if found and not self.lenient and not self.fork:
            self.ending = Halt("stopped", f"The replay diverged at step {recorded.number}.")
            raise self.ending
        return recorded

    def _match_by_content(self, step: Step) -> RecordedStep | None:
        """Find the recorded step that answers `step`, a call made by another framework, by comparing their requests.

        Prefer an unplayed step with the same request. If there is none, return the closest unplayed step of the same
        kind, or None if none is left. A tool call in a fork is an exception: it gets an exact match or None.
        """
        same = self._same_request(step)
        if same or (self.fork and isinstance(step.request, ToolRequest)):
            return same

        def has_other_messages(recorded: RecordedStep) -> bool:
            return any(what.startswith("message ") for what, _, _ in self._mismatches(step, recorded))

        candidates = self._candidates(step)
        return next(itertools.filterfalse(has_other_messages, candidates), candidates[0] if candidates else None)

    def _same_request(self, step: Step) -> RecordedStep | None:
        """Return the first unplayed recorded step whose request matches that of `step`, or None.

        Matching ignores some parameters. If several steps match, prefer one whose parameters are all identical.
        """
        request, candidates = step.request, self._candidates(step)
        same = next((each for each in candidates if self._repeats(step, each)), None)
        if same and isinstance(request, ExternalRequest) and same.params != request.params:
            return next(
                (each for each in candidates if each.params == request.params and self._repeats(step, each)), same
            )
        return same

    def _candidates(self, step: Step) -> list[RecordedStep]:
        request = step.request
        tool = request.call.name if isinstance(request, ToolRequest) else None
        kind = tool, isinstance(request, ExternalRequest) and request.is_embedding
        return [each for each in self._unused if (each.tool, each.is_embedding) == kind and not each.path]

    def _repeats(self, step: Step, recorded: RecordedStep) -> bool:
        return next(self._mismatches(step, recorded), None) is None

    def _mismatches(self, step: Step, recorded: RecordedStep) -> Iterator[Mismatch]:
        request = step.request
        if isinstance(request, ExternalRequest):
            yield from external_mismatches(recorded, request, self._redact)
        elif isinstance(request, ModelRequest) and recorded.span:
            yield from request_mismatches(
                recorded.span, request, self._redact, is_harness_span=bool(recorded.path and step.path)
            )
            was = recorded.span.span.attributes.get(names.TOOL_PROTOCOL, "native")
            if recorded.path and step.owner and was != step.owner.prompt.tool_protocol:
                yield "the tool protocol", was, step.owner.prompt.tool_protocol
        elif isinstance(request, ToolRequest) and not recorded.approval:  # a person may have edited the arguments
            arguments = request.call.arguments
            if not self._has_arguments(recorded, recorded.arguments, arguments):
                yield f"the arguments of {recorded.tool}", recorded.arguments, parse_or_keep(arguments)

    def _end_without_answer(self, expected: RecordedStep | None, now: str) -> Halt:
        """End the replay at a step that has no recorded answer, and return the `Halt` to raise.

        This is reported as a divergence, unless the recorded task itself ended early at this point. `expected` is the
        step that the recording has next, if any, and `now` describes the step that was requested instead.
        """
        if expected is None and self.recording.ended_early:
            self.ending = self._end_of_recording()
            return self.ending
        number = expected.number if expected else len(self.recording.trace.steps) + 1
        was = _describe(expected.tool, expected.is_embedding) if expected else "the end of the task"
        return self._diverge(StepDifference(number, OTHER_CALL if expected else EXTRA_STEP, was, now))

    def _diverge(self, difference: StepDifference) -> Halt:
        self.differences.append(difference)
        self.ending = Halt("stopped", f"The replay diverged at step {difference.step}.")
        return self.ending

    def _end_of_recording(self) -> Halt:
        why = self.recording.trace.top.span.attributes.get(names.REASON, "")
        return Halt(
            "stopped",
            f"The recording ends here, because the recorded task was {self.recording.trace.status}. {why}".strip(),
        )

    def _is_live(self, recorded: RecordedStep) -> bool:
        """Return whether a fork runs this recorded step live instead of playing its recorded answer.

        A step runs live if its number is `fork.step` or higher. An earlier tool call runs live too if a step numbered
        `fork.step` or higher is nested in it. The step at `fork.step` is not live if the fork supplies its result.
        """
        if self.fork is None:
            return False
        if recorded.number == self.fork.step:
            return self.fork.result is None
        return any(each.number >= self.fork.step for each in (recorded, *recorded.inside))

    def _may_run(self, step: Step) -> bool:
        return step.tool is None or step.tool.options.effect == "read" or step.tool.name in self.allowed

    def _same_write(self, step: Step) -> RecordedStep | None:
        """If `step` calls a write tool that is not allowed to run, find a recorded call whose result it can use.

        Return an unplayed call with the same name and arguments, or None if there is none.
        """
        if self._may_run(step) or not isinstance(step.request, ToolRequest):
            return None
        return self._same_call(step.request)

    def _same_call(self, request: ToolRequest) -> RecordedStep | None:
        """Find the first unplayed recorded tool call with the name and arguments of `request`, and mark it as played.

        Return that call, or None if there is none.
        """
        for each in self._unused:
            asked = parse_or_keep(each.approval.input) if each.approval else each.arguments
            if (
                each.tool == request.call.name
                and each.answer
                and self._has_arguments(each, asked, request.call.arguments)
            ):
                del self._unused[each]
                return each
        return None

    def _has_arguments(self, recorded: RecordedStep, asked: object, arguments: str) -> bool:
        """Return whether a new call's JSON `arguments` match `asked`, the arguments of the recorded call.

        Extra arguments are normally accepted. A tool wrapped in `@tool` had its arguments recorded exactly, so for it
        an extra argument is a mismatch.
        """
        now = parse_or_keep(arguments)
        if recorded.is_wrapped and isinstance(asked, dict) and isinstance(now, dict):
            asked = dict.fromkeys(now) | asked
        return has_same_arguments(asked, now, self._redact)

    def _skip_nested(self, inner: list[RecordedStep], is_external: bool) -> None:
        """Mark `inner`, the steps nested in a tool call, as played.

        The tool call was answered from the recording, so these steps will never be requested. If another framework
        called the tool (`is_external`), also skip one step path for each agent that the tool originally ran. Agents
        that start later then get the same paths as in the recording.
        """
        with self._lock:
            for each in inner:
                self._unused.pop(each, None)
        for _ in {each.path[0] for each in inner if each.path and is_external}:
            next_agent_path()

    async def _play(self, step: Step, recorded: RecordedStep) -> Answer:
        assert recorded.answer is not None
        self._skip_nested(recorded.inside, is_external=not step.path)
        step.notes.replayed, step.notes.charge = True, recorded.charge
        if recorded.approval and isinstance(step.request, ToolRequest) and step.path:
            decided, now = recorded.approval.span.attributes, time.time_ns()
            send_approval(step, step.request.call, {names.APPROVAL: decided[names.APPROVAL]}, now, now)
        if self.fork and self.fork.result is not None and recorded.number == self.fork.step:
            step.notes.replaced = True
            return await answer_with(step, ToolResult(self.fork.result))
        return await answer_with(step, recorded.answer)

    async def _block(self, step: Step) -> Answer:
        assert step.tool is not None
        self.blocked.append(step.tool.name)
        return await answer_with(step, tool_error("this tool is not allowed to run now.", "blocked", ran=False))

    def _apply_fork(self, step: Step) -> Step:
        """Return a live step with the fork's model, parameters and instruction applied."""
        request, fork = step.request, self.fork
        if fork is None or not isinstance(request, ModelRequest):
            return step
        overrides, old = fork.overrides, request.model.name
        only = None if overrides.has_pairs else overrides.replacement(old)
        if new := only or overrides.choose(old):
            self.has_replaced_model |= only is not None
            merged = request.params | overrides.params
            params = {
                name: value for name, value in merged.items() if value is not None or name not in overrides.params
            }
            step = step.changed(
                model=fork.model or (model_named(new) if only or new != old else request.model), params=params
            )
        if fork.instruction is None or step.is_side_call or self._has_instructed:
            return step
        self._has_instructed = True
        return step.with_instructions([fork.instruction])


def _describe(tool: str | None, is_embedding: bool = False) -> str:
    return f"a call to the tool {tool}" if tool else "an embeddings call" if is_embedding else "a model call"
