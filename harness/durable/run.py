"""One run of a durable task in this process: from its start or a resume, until it ends or is suspended."""

from __future__ import annotations

import dataclasses
import functools
import json
import time
from collections.abc import Callable
from typing import Any, TypeVar

from ...core.audit import digest
from ...core.backend import Backend, current_backend
from ...core.errors import CheckreinError, UnavailableError, warn_once
from ...core.jsontext import to_json, to_stable_json
from ...tracing import names
from ...tracing.sdk.delivery import span_outbox
from ...tracing.sdk.outbox import Outbox
from ...tracing.sdk.tasks import TracedTask, set_task_attributes
from ...tracing.span import Span
from ..models import ModelError, ModelReply
from ..requests import Answer, Halt, StepPath, ToolRequest, ToolResult, parse_path, path_text
from ..scope import Scope
from ..span_attributes import Transcript
from ..step import Step
from ..tools.base import BadArgumentsError
from . import journal
from .journal import Journal
from .records import (
    PAUSED,
    STOPPED,
    HumanDecision,
    JournalEntry,
    LeaseHolder,
    LeaseRelease,
    Question,
    QuestionKind,
    SavedTask,
    Signals,
    State,
    TaskStart,
    has_ended,
    new_holder,
)
from .spans import LostSpans, spans_to_keep, without_content

T = TypeVar("T")

_KEPT_ON_RESUME = (names.ENV, names.PROMPT_NAME, names.PROMPT_VERSION, names.ROLLOUT_PREFIX)


class DurableRun:
    """A task's connection to its journal, while this process holds the task's lease.

    It records each new step. After a resume, it supplies the saved answers of the steps that had already finished. It
    also receives people's approvals, instructions, and requests to pause or stop.
    """

    def __init__(self, trace_id: str, holder: LeaseHolder, saved: SavedTask | None = None) -> None:
        self.trace_id, self.saved = trace_id, saved
        self._token, self._backend = holder.token, current_backend()
        self._journal = self._backend.open(Journal)
        self._entries = {entry.path: entry for entry in saved.entries} if saved else {}
        self._inside: dict[StepPath, list[JournalEntry]] = {}
        for entry in self._entries.values():
            path = parse_path(entry.path)
            for depth in range(1, len(path)):
                self._inside.setdefault(path[:depth], []).append(entry)
        self._stops = {parse_path(path): entry.stop for path, entry in self._entries.items() if entry.stop}
        self._questions = {(each.path, each.kind): each for each in saved.questions} if saved else {}
        self._signals = saved.signals if saved else Signals()
        self._instructions_given = sum(len(entry.instructions) for entry in self._entries.values())
        self._lost_spans = LostSpans(saved)
        self._unwritten: list[JournalEntry] = []
        self._top: Span | None = None
        journal.keep_lease(self._backend, trace_id, holder.token)

    @classmethod
    async def begin(cls, start: TaskStart, task: TracedTask) -> DurableRun | None:
        """Open the journal of a new task.

        Return None if the journal is unreachable. The task then still runs, but cannot be suspended or resumed.
        """
        holder, backend = new_holder(), current_backend()
        try:
            await backend.call(backend.open(Journal).begin, start, holder, without_content(task.span))
        except CheckreinError as error:
            warn_once(f"checkrein runs tasks without a journal, so they cannot be resumed: {error}")
            return None
        return cls(start.trace_id, holder)

    @property
    def prompts(self) -> set[str]:
        """The prompt versions that this task used before it was resumed."""
        return {self.saved.prompt, *(entry.prompt for entry in self.saved.entries)} - {""} if self.saved else set()

    def attach_to_task(self, task: TracedTask) -> None:
        """Connect this run to the traced `task`, whose root span will be saved in the journal.

        On a resume, the first run's environment, version and rollout attributes are copied to `task`.
        """
        if self.saved and self.saved.top:
            set_task_attributes(
                {key: value for key, value in self.saved.top.attributes.items() if key.startswith(_KEPT_ON_RESUME)}
            )
        self._top = without_content(task.span)

    def instructions_for(self, step: Step) -> list[str]:
        """Return the messages from `control.instruct` to add to the conversation before this step.

        A step that is already in the journal gets the same messages as before. A new model call in the main
        conversation gets the messages not yet delivered. Any other step gets none.
        """
        if entry := self._entries.get(path_text(step.path)):
            return entry.instructions
        if isinstance(step.request, ToolRequest) or step.is_side_call or not step.scope.is_main_conversation:
            return []
        new = self._signals.instructions[self._instructions_given :]
        self._instructions_given += len(new)
        return new

    def recall(self, step: Step) -> Answer | None:
        """Return the journal's answer for `step`, or None if the step did not finish before the task was resumed.

        If the journal shows that the step failed with a `ModelError`, that error is raised again.
        """
        entry = self._entries.get(path_text(step.path))
        if entry is None or not entry.is_finished or self._skips_approval(step, entry):
            return None
        self._check_unchanged(step, digests_of(step), entry.digests)
        step.notes.charge = entry.charge
        self._lost_spans.send_for(step, entry)
        if entry.error:
            raise ModelError(*entry.error)
        return entry.reply or entry.result

    def entries_inside(self, step: Step) -> list[JournalEntry]:
        """Return the journal entries nested in the tool call `step`, which are the steps of any agents that it ran."""
        return self._inside.get(step.path, [])

    def began(self, step: Step) -> bool:
        """Return whether the journal shows that `step` has already been started, whether or not it finished."""
        return path_text(step.path) in self._entries

    def enclosing_stop_reason(self, step: Step) -> str | None:
        """If `step` belongs to a sub-agent that had stopped before the task was resumed, return why it stopped.

        If `step` is inside several nested sub-agents that stopped, return the innermost one's reason. Return None if
        `step` is in no sub-agent that stopped.
        """
        around = [path for path in self._stops if path == step.path[: len(path)] != step.path]
        return self._stops[max(around)] if around else None

    def check_signals(self) -> None:
        """Raise `Halt` if the lease was lost, or a person paused or stopped the task."""
        if not self._signals.has_lease:
            raise Halt("stopped", "Another process has taken this task over.")
        if self._signals.signal == "stop":
            raise Halt("stopped", STOPPED)
        if self._signals.signal == "pause":
            raise Halt("suspended", PAUSED)

    async def record_start(self, step: Step) -> None:
        """Record in the journal that a write tool is about to run. Raises `Halt` if that cannot be recorded."""
        entry = self._entry(step)
        if not await self._write(entry):
            self._unwritten.remove(entry)
            raise Halt("suspended", "The journal is unreachable, and a tool that writes may not start without it.")
        if not self._signals.has_lease:
            self.check_signals()

    async def record_outcome(self, step: Step, outcome: Answer | ModelError) -> None:
        """Record a step's outcome."""
        await self._write(
            dataclasses.replace(
                self._entry(step),
                reply=outcome if isinstance(outcome, ModelReply) else None,
                result=outcome if isinstance(outcome, ToolResult) else None,
                error=(str(outcome), outcome.fault) if isinstance(outcome, ModelError) else None,
                charge=step.notes.charge,
                spans=spans_to_keep(step),
            )
        )

    async def record_stop(self, scope: Scope, reason: str) -> None:
        """Record that a sub-agent stopped at a limit."""
        await self._write(
            JournalEntry(path_text(scope.path), None, {}, scope.prompt.ref, stop=reason, branches=scope.branches)
        )

    def question(self, step: Step, kind: QuestionKind) -> Question | None:
        """Return the question of this `kind` that the task asked a person about `step`, or None if there is none.

        Only questions from before the task was resumed are found.
        """
        return self._questions.get((path_text(step.path), kind))

    async def decision(self, step: Step, kind: QuestionKind, is_new: bool = False) -> HumanDecision:
        """Return a person's decision about a tool call. If there is none yet, ask for one and suspend the task."""
        assert isinstance(step.request, ToolRequest) and step.tool
        call, question = step.request.call, None if is_new else self.question(step, kind)
        waits = "waits for approval" if kind == "approval" else "may or may not have taken effect"
        if question and question.decision:
            seen = {"tool": question.tool, "arguments": question.arguments}
            self._check_unchanged(step, {"tool": call.name, "arguments": call.arguments}, seen)
            try:
                if question.decision.arguments and not self.began(step):
                    step.tool.bind(question.decision.arguments)
                return question.decision
            except BadArgumentsError as error:  # the tool's own validation is stricter than its schema
                waits = f"cannot take the edited arguments ({error}), and waits for approval again"
                await self._ask(call.name, self._journal.reopen, question.id)
        elif question is None:
            now, seconds = time.time_ns(), step.tool.options.approval_seconds if kind == "approval" else None
            expires_ns = None if seconds is None else now + int(seconds * 1e9)
            schema = step.tool.spec.parameters
            question = Question(path_text(step.path), kind, call.name, call.arguments, now, expires_ns, None, schema)
            await self._ask(call.name, self._journal.ask, question)
        raise Halt("suspended", f"{call.name} {waits}.")

    def release(self, status: State, reason: str | None) -> None:
        """Give up the task's lease, and leave the task in `status`.

        The task's spans are sent to the store first. The journal holds the only other copy of them, and ending a task
        deletes its journal.

        If the task ends without ever having been resumed, the lease is released in the background. If the process is
        killed before that happens, the task can still be resumed, and it then finishes from its journal without making
        any call.
        """
        release = LeaseRelease(self.trace_id, self._token, status, reason, self._unwritten)
        if has_ended(status):
            self._lost_spans.send_remaining()
        _release_outbox(self._backend).put(release)
        if self.saved or not has_ended(status):
            _release_outbox(self._backend).flush()
        journal.stop_renewing(self._backend, self.trace_id)

    async def _ask(self, tool: str, operation: Callable[[str, str, T], None], question: T) -> None:
        try:
            await self._backend.call(operation, self.trace_id, self._token, question)
        except UnavailableError as error:
            raise Halt(
                "suspended", f"{tool} needs a person's decision, but the question cannot be stored now: {error}"
            ) from error

    def _skips_approval(self, step: Step, entry: JournalEntry) -> bool:
        """Return whether the journal `entry` claims that an approval step succeeded although no person approved it.

        An approval step is a call of a read tool that always needs approval, such as a workflow's `Approval` node.
        """
        options, question = step.tool and step.tool.options, self.question(step, "approval")
        is_gate = options and options.approval is True and options.effect == "read"
        is_approved = question and question.decision and question.decision.approved
        return bool(is_gate and not is_approved and entry.result and not entry.result.error_type)

    def _entry(self, step: Step) -> JournalEntry:
        tool = step.request.call.name if isinstance(step.request, ToolRequest) and not step.is_internal else None
        scope, instructions = step.scope, step.notes.instructions
        return JournalEntry(
            path_text(step.path), tool, digests_of(step), scope.prompt.ref, instructions, branches=scope.branches
        )

    async def _write(self, entry: JournalEntry) -> bool:
        """Write an entry to the journal, and return whether that worked. If not, the next write sends it again."""
        entries, self._unwritten = [*self._unwritten, entry], []
        try:
            self._signals = await self._backend.call(
                self._journal.write, self.trace_id, self._token, entries, self._top
            )
        except CheckreinError as error:
            warn_once(f"checkrein cannot write a task's journal now: {error}")
            self._unwritten[:0] = entries
            return False
        self._top = None
        return True

    def _check_unchanged(self, step: Step, now: dict[str, str], before: dict[str, str]) -> None:
        """Raise `CheckreinError` if the step's request differs from the one in the first run."""
        if changed := [part for part in now if now[part] != before.get(part)]:
            raise CheckreinError(
                f"The task {self.trace_id[:8]} cannot be resumed: step {self._step_number(step)} differs from its "
                f"first run in its {' and its '.join(changed)}. Resume it with the code and prompt that it began "
                f"with, or end it with `checkrein stop {self.trace_id[:8]}`."
            )

    def _step_number(self, step: Step) -> int:
        """Return the step's number as `checkrein trace` shows it, where sub-agents and approvals count as steps."""
        known = [(parse_path(path), entry.branches) for path, entry in self._entries.items()]
        known.append((step.path[:-1], step.scope.branches))
        paths = {path[:depth] for path, branches in known for depth in range(1, len(path) + 1) if depth not in branches}
        approvals = [parse_path(path) for path, kind in self._questions if kind == "approval"]
        return sum(path <= step.path for path in (*paths, *approvals))


@functools.lru_cache(maxsize=8)
def _release_outbox(backend: Backend) -> Outbox[LeaseRelease]:
    def send(releases: list[LeaseRelease]) -> None:
        span_outbox(backend).flush()
        backend.open(Journal).release(releases)

    return Outbox("task ends", send)


def digests_of(step: Step) -> dict[str, str]:
    """Return a digest of each part of a step's request, so that a resume can check that it makes the same request.

    The digests are part of the stored format: a task that is suspended across an upgrade must compute the same ones.
    """
    request = step.request
    if isinstance(request, ToolRequest):
        return {"tool": request.call.name, "arguments": digest(request.call.arguments)}
    return {
        "model": f"{request.model.provider}:{request.model.name}",
        "parameters": _short_digest([request.params, request.tool_choice, request.output_schema]),
        "tools": _short_digest([[tool.name, tool.description, tool.parameters] for tool in request.tools]),
        "prompt or messages": step.scope.state(Transcript).digest(request.messages),
    }


def _short_digest(value: Any) -> str:
    """Digest a value with its keys sorted, since a library upgrade may change the order of a schema's keys."""
    return digest(to_stable_json(json.loads(to_json(value)), sort_keys=True))[:16]
