"""The layer that answers steps from a tape: all of them in a replay, and those before its step in a fork."""

import contextlib
import functools
import itertools
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass

from ...core.jsontext import from_json, parse_or_keep
from ...tracing import names
from ...tracing.sdk.delivery import redact
from ..budget import Budget
from ..durable.spans import send_approval
from ..execute import tool_error
from ..middleware.spans import answer_with
from ..models import Model, ModelRequest
from ..requests import Answer, Halt, StepPath, ToolRequest, ToolResult, parse_path
from ..step import Proceed, Step, next_agent_path
from .differences import Mismatch, StepDifference, has_same_arguments, request_findings
from .firewall import unblocked
from .recording import RecordedStep, Recording


@dataclass(frozen=True)
class Fork:
    step: int
    model: Model | None = None
    result: str | None = None  # in place of that of the tool call at `step`
    instruction: str | None = None


class Playback:
    def __init__(
        self,
        recording: Recording,
        fork: Fork | None = None,
        lenient: bool = False,
        allowed: frozenset[str] = frozenset(),
    ) -> None:
        self.recording, self.fork, self.lenient, self.allowed = recording, fork, lenient, allowed
        self.differences: list[StepDifference] = []
        self.ending: Halt | None = None  # once set, every further request meets it, whatever a framework swallows
        self.live_calls = 0
        self.blocked: list[str] = []  # the write tools that were asked for, and neither recorded nor allowed
        self.skipped_levels = 0  # of each path, where a task stands around an agent that was recorded without one
        self._unused = dict.fromkeys(recording.steps)
        self._redact = functools.cache(redact) if recording.is_redacted else None
        self._instructed_at: int | None = None
        self._lock = threading.RLock()

    async def __call__(self, step: Step, proceed: Proceed) -> Answer:
        path = step.path[self.skipped_levels :]
        if (at_path := self.recording.by_path.get(path)) and not self._is_live(at_path):
            step = step.with_instructions(at_path.instructions)
        with self._lock:
            recorded = self._take(step, path) or self._same_write(step)
            is_blocked = not recorded and step.tool is not None and not self._may_run(step)
            self.live_calls += not (recorded or is_blocked or step.is_internal)
        if recorded:
            return await self._play(step, recorded)
        if is_blocked:
            return await self._block(step)
        with unblocked() if self.fork else contextlib.nullcontext():
            return await proceed(self._edited(step))

    def plays(self, path: StepPath) -> bool:
        path = path[self.skipped_levels :]
        if path in self.recording.agents and not self.fork:
            return True  # it may have had no step
        return any(each.path[: len(path)] == path and not self._is_live(each) for each in self.recording.steps)

    def stop_reason(self, path: StepPath) -> str | None:
        around = path[self.skipped_levels : -1]
        while around and around not in self.recording.agents:
            around = around[:-1]
        agent = self.recording.agents.get(around)
        if agent is None or agent.span.attributes.get(names.STATUS) != "stopped":
            return None
        if names.MET_BOUND in agent.span.attributes and not self.fork:
            return None
        inside = (each for each in self.recording.steps if each.path[: len(around)] == around)
        if self.fork and (self.fork.step <= (agent.step or 0) or any(map(self._is_live, inside))):
            return None
        return agent.span.attributes.get(names.REASON)

    def budget_of(self, agent: StepPath) -> Budget | None:
        path = agent[self.skipped_levels :]
        span = self.recording.agents.get(path) if path else self.recording.trace.top
        if span and not self.fork and (limits := span.span.attributes.get(names.LIMITS)):
            with contextlib.suppress(ValueError):  # redaction may take a long number for a secret
                return from_json(Budget, limits)
        return None

    def diverge_at_limit(self, path: StepPath, limit: str) -> Halt:
        number = 1 + sum(
            parse_path(each.facts.get("step") or "") < path[self.skipped_levels :]
            for each in self.recording.trace.steps
        )
        with self._lock:
            return self.ending or self._diverge(
                StepDifference(number, "its limits", f"It reached {limit}.", "It goes on.")
            )

    def played_at(self, path: StepPath) -> str | None:
        recorded = self.recording.by_path.get(path[self.skipped_levels :])
        return None if not recorded or self._is_live(recorded) else recorded.tool or "" if recorded.is_internal else ""

    def next_unused(self) -> RecordedStep | None:
        """A foreign tool that is not wrapped may have run unseen. Every other step is sure to be asked for."""
        sure = (s for s in self._unused if s.path or not s.tool or (s.is_wrapped and s.tool not in self.allowed))
        return next(sure, None)

    def finish(self, status: str, reason: str | None) -> None:
        """Note that the code asked for less than the recording holds, or that it no longer completes."""
        if self.ending:
            return
        trace, now = self.recording.trace, f"the task {status}. {reason or ''}".strip()
        left = self.next_unused()  # a chore may have followed the stop that cut the recording short
        if left and not self._is_live(left) and not (left.is_internal and self.recording.ended_early):
            self.differences.append(StepDifference(left.number, "that it never came", _describe(left.tool), now))
        elif not self.fork and trace.status == "completed" != status:
            self.differences.append(StepDifference(len(trace.steps) + 1, "how it ends", "the task completed.", now))

    def _take(self, step: Step, path: StepPath) -> RecordedStep | None:
        """The recorded step that this one repeats, or None if it is live."""
        if self.ending:
            raise self.ending
        if step.is_internal and not self.recording.has_paths:
            return None  # another framework recorded none
        recorded = self.recording.by_path.get(path) if path and self.recording.has_paths else self._by_content(step)
        if self.fork and (recorded is None or self._is_live(recorded)):
            return None
        tool = step.request.call.name if isinstance(step.request, ToolRequest) else None
        if recorded is None and path and self.recording.has_paths and self.recording.ended_early:
            raise self._end_of_recording()  # the calls beside this one may have finished, and still play
        if recorded is None or recorded.answer is None or recorded.tool != tool:
            raise self._end(recorded or self.next_unused(), tool)
        del self._unused[recorded]
        found = [StepDifference.at(recorded.number, each) for each in self._findings(step, recorded)]
        known = {(each.what, each.now) for each in self.differences}
        self.differences += [each for each in found if (each.what, each.now) not in known]
        if found and not self.lenient and not self.fork:
            self.ending = Halt("stopped", f"The replay diverged at step {recorded.number}.")
            raise self.ending
        return recorded

    def _by_content(self, step: Step) -> RecordedStep | None:
        """The first unused step that is the same, so that parallel calls may come in any order. Else the next one."""
        tool = step.request.call.name if isinstance(step.request, ToolRequest) else None
        alike, in_order = itertools.tee(each for each in self._unused if each.tool == tool and not each.path)
        same = (each for each in alike if next(self._findings(step, each), None) is None)
        if self.fork and tool:
            return next(same, None)
        return next(same, None) or next(in_order, None)

    def _findings(self, step: Step, recorded: RecordedStep) -> Iterator[Mismatch]:
        request = step.request
        if isinstance(request, ModelRequest) and recorded.span:
            yield from request_findings(recorded.span, request, self._redact, is_ours=bool(recorded.path and step.path))
            was = recorded.span.span.attributes.get(names.TOOL_PROTOCOL, "native")
            if recorded.path and step.owner and was != step.owner.prompt.tool_protocol:
                yield "the tool protocol", was, step.owner.prompt.tool_protocol
        elif isinstance(request, ToolRequest) and not recorded.approval:  # a person may have edited the arguments
            arguments = request.call.arguments
            if not self._has_arguments(recorded, recorded.arguments, arguments):
                yield f"the arguments of {recorded.tool}", recorded.arguments, parse_or_keep(arguments)

    def _end(self, expected: RecordedStep | None, tool: str | None) -> Halt:
        """The recording has no answer. If it was itself cut short here, that is no difference."""
        if expected is None and self.recording.ended_early:
            self.ending = self._end_of_recording()
            return self.ending
        number = expected.number if expected else len(self.recording.trace.steps) + 1
        was = _describe(expected.tool) if expected else "the end of the task"
        return self._diverge(StepDifference(number, "what it is", was, _describe(tool)))

    def _diverge(self, difference: StepDifference) -> Halt:
        self.differences.append(difference)
        self.ending = Halt("stopped", f"The replay diverged at step {difference.step}.")
        return self.ending

    def _end_of_recording(self) -> Halt:
        why = self.recording.trace.top.span.attributes.get(names.REASON, "")
        return Halt("stopped", f"The recording ends here, as {self.recording.trace.status}. {why}".strip())

    def _is_live(self, recorded: RecordedStep) -> bool:
        """A tool is live too if the fork lies within it."""
        if self.fork is None:
            return False
        if recorded.number == self.fork.step:
            return self.fork.result is None
        return any(each.number >= self.fork.step for each in (recorded, *recorded.inside))

    def _may_run(self, step: Step) -> bool:
        return step.tool is None or step.tool.options.effect == "read" or step.tool.name in self.allowed

    def _same_write(self, step: Step) -> RecordedStep | None:
        """A write that may not run gets the result of the recorded call with its name and arguments, once."""
        if self._may_run(step) or not isinstance(step.request, ToolRequest):
            return None
        return self._same_call(step.request)

    def _same_call(self, request: ToolRequest) -> RecordedStep | None:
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
        """Where we recorded them ourselves no framework has filled any in, so a further one makes another call."""
        now = parse_or_keep(arguments)
        if recorded.is_wrapped and isinstance(asked, dict) and isinstance(now, dict):
            asked = dict.fromkeys(now) | asked
        return has_same_arguments(asked, now, self._redact)

    def _pass_over(self, inner: list[RecordedStep], is_guest: bool) -> None:
        """A tool that does not run makes no calls. The agents in it still take their places, for those after them."""
        with self._lock:
            for each in inner:
                self._unused.pop(each, None)
        for _ in {each.path[0] for each in inner if each.path and is_guest}:
            next_agent_path()

    async def _play(self, step: Step, recorded: RecordedStep) -> Answer:
        assert recorded.answer is not None
        self._pass_over(recorded.inside, is_guest=not step.path)
        step.notes.replayed, step.notes.charge = True, recorded.charge
        if recorded.approval and isinstance(step.request, ToolRequest) and step.path:
            decided, now = recorded.approval.span.attributes, time.time_ns()
            send_approval(step, step.request.call, {names.APPROVAL: decided[names.APPROVAL]}, now, now)
        if self.fork and self.fork.result is not None and recorded.number == self.fork.step:
            return await answer_with(step, ToolResult(self.fork.result))
        return await answer_with(step, recorded.answer)

    async def _block(self, step: Step) -> Answer:
        assert step.tool is not None
        self.blocked.append(step.tool.name)
        return await answer_with(step, tool_error("this tool is not allowed to run now.", "blocked", ran=False))

    def _edited(self, step: Step) -> Step:
        request, fork = step.request, self.fork
        if fork is None or not isinstance(request, ModelRequest):
            return step
        if fork.model:
            step = step.changed(model=fork.model)
        if fork.instruction is None or step.is_side_call or (step.owner and self._instructed_at is not None):
            return step
        if self._instructed_at is None:
            self._instructed_at = len(request.messages)
        if step.owner:
            return step.with_instructions([fork.instruction])
        # Another framework's history never gains the message, so each request gets it at the same place.
        before, after = request.messages[: self._instructed_at], request.messages[self._instructed_at :]
        step.notes.instructions.append(fork.instruction)
        return step.changed(messages=[*before, {"role": "user", "content": fork.instruction}, *after])


def _describe(tool: str | None) -> str:
    return f"a call of the tool {tool}" if tool else "a model call"
