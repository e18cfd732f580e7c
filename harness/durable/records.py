"""A task's states, and every move between them."""

import dataclasses
import functools
import os
import socket
import time
import uuid
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from ...core.errors import ConflictError
from ...tracing.span import Attributes, Span
from ..models import ModelReply
from ..models.base import Fault
from ..requests import ToolResult

State = Literal["queued", "running", "suspended", "interrupted", "completed", "stopped", "failed"]

MOVES: dict[State, tuple[State, ...]] = {
    "queued": ("running", "suspended"),  # only a hosted task, which waits for a worker
    "running": ("completed", "stopped", "failed", "suspended", "interrupted", "queued"),
    "suspended": ("running", "queued"),  # it waits for a person, and holds no process
    "interrupted": ("running", "queued"),  # its process died, or gave it up
    "completed": (),
    "stopped": (),
    "failed": (),
}


def has_ended(state: State) -> bool:
    return not MOVES[state]


def check_not_ended(trace_id: str, state: State) -> None:
    if has_ended(state):
        short = trace_id[:8]
        raise ConflictError(f"The task {short} has ended as {state}. See it with `checkrein trace {short}`.")


def check_move(trace_id: str, old: State, new: State) -> None:
    check_not_ended(trace_id, old)
    if new not in MOVES[old]:
        raise ConflictError(f"The task {trace_id[:8]} is {old}.")


# JOINED: What the journal holds.


QuestionKind = Literal["approval", "outcome"]
Signal = Literal["pause", "stop"]
PAUSED, STOPPED = "A person paused it.", "A person stopped it."
TIME_LIMIT = "time limit"  # who rejects a call that nobody has approved in time


@dataclass(frozen=True)
class Process:
    host: str
    pid: int
    born: float  # tells a process from a later one with its number


@dataclass(frozen=True)
class LeaseHolder(Process):
    """The run of a process that has a task's lease."""

    token: str  # whoever knows it can write the task's journal, so no record shows it

    @property
    def process(self) -> Process:
        return Process(self.host, self.pid, self.born)


@dataclass(frozen=True)
class JournalEntry:
    """One step. With no reply, result, error or stop it is a write that has begun."""

    path: str
    tool: str | None
    digests: dict[str, str]  # of each part of the request, which is not stored
    prompt: str
    instructions: list[str] = field(default_factory=list)
    reply: ModelReply | None = None
    result: ToolResult | None = None
    error: tuple[str, Fault] | None = None
    charge: Attributes = field(default_factory=dict)
    spans: list[Span] = field(default_factory=list)  # without their content
    stop: str | None = None  # the step is a sub-agent, and this is the limit that it met
    branches: tuple[int, ...] = ()  # the depths at which its path names a branch, which is no step

    @property
    def is_finished(self) -> bool:
        return bool(self.reply or self.result or self.error)

    @property
    def is_internal(self) -> bool:
        return self.tool is None and self.result is not None


@dataclass(frozen=True)
class HumanDecision:
    approved: bool
    by: str
    reason: str | None = None
    arguments: str | None = None  # JSON in place of the model's
    result: str | None = None  # of a write whose outcome was unknown, and which did take effect
    time_ns: int = field(default_factory=time.time_ns)

    @property
    def word(self) -> str:
        return "rejected" if not self.approved else "edited" if self.arguments else "approved"


@dataclass(frozen=True)
class Question:
    """Whether a tool call may run, or what came of a write that has no outcome."""

    path: str
    kind: QuestionKind
    tool: str
    arguments: str
    asked_ns: int
    expires_ns: int | None = None
    decision: HumanDecision | None = None
    parameters: dict[str, Any] = field(default_factory=dict)  # the tool's JSON schema, which an edit must fit

    @property
    def id(self) -> str:
        """Tells this question from an earlier or a later one about the same call."""
        return f"{self.path}@{self.asked_ns}"


@dataclass(frozen=True)
class Signals:
    """What a running task hears with each write."""

    has_lease: bool = True
    signal: Signal | None = None
    instructions: list[str] = field(default_factory=list)  # all so far, in order


@dataclass(frozen=True)
class Start:
    trace_id: str
    agent: str
    target: str | None
    user: str | None
    prompt: str
    call: str  # the JSON of its arguments


@dataclass(frozen=True)
class Release:
    trace_id: str
    token: str
    status: State
    reason: str | None = None
    entries: list[JournalEntry] = field(default_factory=list)  # any that could not be written before


@dataclass(frozen=True)
class TaskRecord:
    trace_id: str
    agent: str
    status: State
    reason: str | None
    target: str | None
    user: str | None
    started_ns: int
    updated_ns: int
    holder: Process | None
    signal: Signal | None
    waiting: list[Question]
    is_hosted: bool
    decided: list[Question] = field(default_factory=list)
    key_name: str | None = None  # of the API key that began it


@dataclass(frozen=True)
class SavedTask:
    """All that a resume needs."""

    record: TaskRecord  # as it was before the claim
    prompt: str
    call: str
    top: Span | None  # of the run before, as it began
    entries: list[JournalEntry]
    questions: list[Question]
    signals: Signals

    @property
    def has_begun(self) -> bool:
        """A hosted task is saved before its first run."""
        return bool(self.top or self.entries or self.questions)


# JOINED: Which process holds a task, and whether that process still lives.


def new_holder() -> LeaseHolder:
    return LeaseHolder(_host(), os.getpid(), _born(os.getpid()), uuid.uuid4().hex)


def is_dead(holder: Process) -> bool:
    """Known only for a process on this host. Any other must wait out its lease."""
    import psutil

    if holder.host != _host():
        return False
    try:
        process = psutil.Process(holder.pid)
        return process.status() == psutil.STATUS_ZOMBIE or abs(process.create_time() - holder.born) > 2
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)


def mark_if_interrupted(record: TaskRecord) -> TaskRecord:
    """Return the task as interrupted if this host can see that its holder has died."""
    has_died = record.status == "running" and record.holder and is_dead(record.holder)
    return dataclasses.replace(record, status="interrupted") if has_died else record


@functools.cache
def _host() -> str:
    """Containers may share a name and still not see each other's processes."""
    namespace = Path("/proc/self/ns/pid")
    return socket.gethostname() + (f" ({namespace.readlink()})" if namespace.exists() else "")


@functools.cache
def _born(pid: int) -> float:
    import psutil

    return psutil.Process(pid).create_time()
