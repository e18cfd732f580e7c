"""One run of a durable task in this process: from its start or a resume, to its end or a wait."""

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
from ...core.jsontext import to_json
from ...tracing import names
from ...tracing.sdk.delivery import span_outbox
from ...tracing.sdk.outbox import Outbox
from ...tracing.sdk.tasks import Task, set_task_attributes
from ...tracing.span import Span
from ..models import ModelError, ModelReply
from ..requests import Answer, Halt, StepPath, ToolRequest, ToolResult, parse_path, path_text
from ..scope import Scope
from ..span_attributes import Transcript
from ..step import Step
from ..tools.base import BadArgumentsError
from ..waiting import ask_backend
from . import journal
from .journal import Journal
from .records import (
    PAUSED,
    STOPPED,
    HumanDecision,
    JournalEntry,
    LeaseHolder,
    Question,
    QuestionKind,
    Release,
    SavedTask,
    Signals,
    Start,
    State,
    has_ended,
    new_holder,
)
from .spans import LostSpans, spans_to_keep, without_content

T = TypeVar("T")

_KEPT_ON_RESUME = (names.ENV, names.PROMPT_NAME, names.PROMPT_VERSION, names.ROLLOUT_PREFIX)


class DurableRun:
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
    async def begin(cls, start: Start, task: Task) -> DurableRun | None:
        """None where the journal is out of reach. The task still runs, and cannot wait or be resumed."""
        holder = new_holder()
        try:
            await ask_backend(current_backend().open(Journal).begin, start, holder, without_content(task.span))
        except CheckreinError as error:
            warn_once(f"checkrein runs tasks without a journal, so they cannot be resumed: {error}")
            return None
        return cls(start.trace_id, holder)

    @property
    def prompts(self) -> set[str]:
        """The versions that earlier runs used."""
        return {self.saved.prompt, *(entry.prompt for entry in self.saved.entries)} - {""} if self.saved else set()

    def resume_under(self, task: Task) -> None:
        """The new top span says what the first one did, even if this process has another environment."""
        if self.saved and self.saved.top:
            set_task_attributes(
                {key: value for key, value in self.saved.top.attributes.items() if key.startswith(_KEPT_ON_RESUME)}
            )
        self._top = without_content(task.span)

    def instructions_for(self, step: Step) -> list[str]:
        if entry := self._entries.get(path_text(step.path)):
            return entry.instructions
        if isinstance(step.request, ToolRequest) or step.is_side_call or not step.scope.is_main_conversation:
            return []
        new = self._signals.instructions[self._instructions_given :]
        self._instructions_given += len(new)
        return new

    def recall(self, step: Step) -> Answer | None:
        """The answer of a step that an earlier run finished."""
        entry = self._entries.get(path_text(step.path))
        if entry is None or not entry.is_finished or self._skips_approval(step, entry):
            return None
        self._check(step, digests_of(step), entry.digests)
        step.notes.charge = entry.charge
        self._lost_spans.send_for(step, entry)
        if entry.error:
            raise ModelError(*entry.error)
        return entry.reply or entry.result

    def entries_inside(self, step: Step) -> list[JournalEntry]:
        """The steps of the agents that a tool ran."""
        return self._inside.get(step.path, [])

    def began(self, step: Step) -> bool:
        return path_text(step.path) in self._entries

    def stop_around(self, step: Step) -> str | None:
        """Why the nearest sub-agent around the step that stopped in an earlier run did so."""
        around = [path for path in self._stops if path == step.path[: len(path)] != step.path]
        return self._stops[max(around)] if around else None

    def obey_signals(self) -> None:
        if not self._signals.has_lease:
            raise Halt("stopped", "Another process has taken this task over.")
        if self._signals.signal == "stop":
            raise Halt("stopped", STOPPED)
        if self._signals.signal == "pause":
            raise Halt("suspended", PAUSED)

    async def note_start(self, step: Step) -> None:
        entry = self._entry(step)
        if not await self._write(entry):
            self._unwritten.remove(entry)
            raise Halt("suspended", "The journal is out of reach, and no write may begin without it.")
        if not self._signals.has_lease:
            self.obey_signals()

    async def note(self, step: Step, outcome: Answer | ModelError) -> None:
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

    async def note_stop(self, scope: Scope, reason: str) -> None:
        await self._write(
            JournalEntry(path_text(scope.path), None, {}, scope.prompt.ref, stop=reason, branches=scope.branches)
        )

    def question(self, step: Step, kind: QuestionKind) -> Question | None:
        return self._questions.get((path_text(step.path), kind))

    async def decision(self, step: Step, kind: QuestionKind, is_new: bool = False) -> HumanDecision:
        """What a person has decided. Until one has, the task is suspended here."""
        assert isinstance(step.request, ToolRequest) and step.tool
        call, question = step.request.call, None if is_new else self.question(step, kind)
        waits = "waits for approval" if kind == "approval" else "may or may not have taken effect"
        if question and question.decision:
            seen = {"tool": question.tool, "arguments": question.arguments}
            self._check(step, {"tool": call.name, "arguments": call.arguments}, seen)
            try:
                if question.decision.arguments and not self.began(step):
                    step.tool.bind(question.decision.arguments)
                return question.decision
            except BadArgumentsError as error:  # the tool's own checks go beyond its schema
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
        """The spans are stored first, because the journal is their only other copy.

        An end is noted in the background. A kill before then leaves a task that resumes without any call.
        """
        release = Release(self.trace_id, self._token, status, reason, self._unwritten)
        if has_ended(status):
            self._lost_spans.send_the_rest()
        _releases(self._backend).put(release)
        if self.saved or not has_ended(status):
            _releases(self._backend).flush()
        journal.stop_renewing(self._backend, self.trace_id)

    async def _ask(self, tool: str, operation: Callable[[str, str, T], None], question: T) -> None:
        try:
            await ask_backend(operation, self.trace_id, self._token, question)
        except UnavailableError as error:
            raise Halt("suspended", f"{tool} needs a person, who cannot be asked now: {error}") from error

    def _skips_approval(self, step: Step, entry: JournalEntry) -> bool:
        """Whether an entry passes a gate, such as a workflow's `Approval`, that no person has opened."""
        options, question = step.tool and step.tool.options, self.question(step, "approval")
        is_gate = options and options.approval is True and options.effect == "read"
        is_opened = question and question.decision and question.decision.approved
        return bool(is_gate and not is_opened and entry.result and not entry.result.error_type)

    def _entry(self, step: Step) -> JournalEntry:
        tool = step.request.call.name if isinstance(step.request, ToolRequest) and not step.is_internal else None
        scope, instructions = step.scope, step.notes.instructions
        return JournalEntry(
            path_text(step.path), tool, digests_of(step), scope.prompt.ref, instructions, branches=scope.branches
        )

    async def _write(self, entry: JournalEntry) -> bool:
        """What cannot be written now goes with the next write."""
        entries, self._unwritten = [*self._unwritten, entry], []
        try:
            self._signals = await ask_backend(self._journal.write, self.trace_id, self._token, entries, self._top)
        except CheckreinError as error:
            warn_once(f"checkrein cannot write a task's journal now: {error}")
            self._unwritten[:0] = entries
            return False
        self._top = None
        return True

    def _check(self, step: Step, now: dict[str, str], before: dict[str, str]) -> None:
        if changed := [part for part in now if now[part] != before.get(part)]:
            raise CheckreinError(
                f"The task {self.trace_id[:8]} cannot go on: step {self._number(step)} differs from its first run in "
                f"its {' and its '.join(changed)}. Resume it with the code and prompt that it began with, or end it "
                f"with `checkrein stop {self.trace_id[:8]}`."
            )

    def _number(self, step: Step) -> int:
        """As `checkrein trace` counts: sub-agents and approvals are steps too."""
        known = [(parse_path(path), entry.branches) for path, entry in self._entries.items()]
        known.append((step.path[:-1], step.scope.branches))
        paths = {path[:depth] for path, branches in known for depth in range(1, len(path) + 1) if depth not in branches}
        approvals = [parse_path(path) for path, kind in self._questions if kind == "approval"]
        return sum(path <= step.path for path in (*paths, *approvals))


@functools.lru_cache(maxsize=8)
def _releases(backend: Backend) -> Outbox[Release]:
    def send(releases: list[Release]) -> None:
        span_outbox(backend).flush()
        backend.open(Journal).release(releases)

    return Outbox("task ends", send)


# JOINED: Digests of a request's parts, by which a resume knows that it asks what the first run asked.
# JOINED:
# JOINED: They are part of the stored format: a task that waits across an upgrade must find the same ones.


def digests_of(step: Step) -> dict[str, str]:
    request = step.request
    if isinstance(request, ToolRequest):
        return {"tool": request.call.name, "arguments": digest(request.call.arguments)}
    return {
        "model": f"{request.model.provider}:{request.model.name}",
        "parameters": _short([request.params, request.tool_choice, request.output_schema]),
        "tools": _short([[tool.name, tool.description, tool.parameters] for tool in request.tools]),
        "prompt or messages": step.scope.state(Transcript).digest(request.messages),
    }


def _short(value: Any) -> str:
    """The order of a schema's keys is its library's choice, and may change with that."""
    return digest(json.dumps(json.loads(to_json(value)), sort_keys=True))[:16]
