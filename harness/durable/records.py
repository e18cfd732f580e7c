"""The records of the journal: task states, steps, questions and decisions, and the process that holds a lease."""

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

TRANSITIONS: dict[State, tuple[State, ...]] = {
    "queued": ("running", "suspended"),  # a hosted task that is waiting for a worker
    "running": ("completed", "stopped", "failed", "suspended", "interrupted", "queued"),
    "suspended": ("running", "queued"),  # waiting for a person, with no process
    "interrupted": ("running", "queued"),  # its process died or released it
    "completed": (),
    "stopped": (),
    "failed": (),
}

QuestionKind = Literal["approval", "outcome"]
Signal = Literal["pause", "stop"]
PAUSED, STOPPED = "A person paused it.", "A person stopped it."
TIME_LIMIT = "time limit"  # the `by` of a rejection for a call that nobody approved in time


def has_ended(state: State) -> bool:
    return not TRANSITIONS[state]


def check_not_ended(trace_id: str, state: State) -> None:
    """Raise `ConflictError` if the task has ended."""
    if has_ended(state):
        short = trace_id[:8]
        raise ConflictError(
            f"The task {short} has already ended, with the status {state}. See it with `checkrein trace {short}`."
        )


def check_move(trace_id: str, old: State, new: State) -> None:
    """Raise `ConflictError` unless a task may go from the state `old` to `new`."""
    check_not_ended(trace_id, old)
    if new not in TRANSITIONS[old]:
        raise ConflictError(f"The task {trace_id[:8]} is {old}.")


@dataclass(frozen=True)
class Process:
    """The identity of a process on some host."""

    host: str
    pid: int
    born: float  # start time, to tell it from a later process with the same pid


@dataclass(frozen=True)
class LeaseHolder(Process):
    """The process that holds a task's lease, with the lease's secret token."""

    token: str  # grants write access to the journal, so it is never shown

    @property
    def process(self) -> Process:
        return Process(self.host, self.pid, self.born)


@dataclass(frozen=True)
class JournalEntry:
    """The journal's record of one step.

    If `reply`, `result`, `error` and `stop` are all None, the entry marks a call of a write tool that has started and
    has no recorded outcome yet.
    """

    path: str
    tool: str | None
    digests: dict[str, str]  # hashes of the request's messages, arguments and so on; the request is not stored
    prompt: str
    instructions: list[str] = field(default_factory=list)
    reply: ModelReply | None = None
    result: ToolResult | None = None
    error: tuple[str, Fault] | None = None
    charge: Attributes = field(default_factory=dict)
    spans: list[Span] = field(default_factory=list)  # without their content
    stop: str | None = None  # if the step is a sub-agent: the limit that stopped it
    branches: tuple[int, ...] = ()  # the levels of `path` whose number is that of a `Scope.branch`, not a step

    @property
    def is_finished(self) -> bool:
        return bool(self.reply or self.result or self.error)

    @property
    def is_internal(self) -> bool:
        return self.tool is None and self.result is not None


@dataclass(frozen=True)
class HumanDecision:
    """A person's answer to a `Question`."""

    approved: bool
    by: str
    reason: str | None = None
    arguments: str | None = None  # JSON that replaces the model's arguments
    result: str | None = None  # a write's result, given by a person who confirmed that it happened
    time_ns: int = field(default_factory=time.time_ns)

    @property
    def word(self) -> str:
        """The decision as one word: "rejected", "edited" or "approved"."""
        return "rejected" if not self.approved else "edited" if self.arguments else "approved"


@dataclass(frozen=True)
class Question:
    """A question that a task asks a person: may a tool call run, or did an earlier call of a write tool take effect?

    Attributes:
        path: The call's position in the task, such as "2" or "3.1". Pass it as `call` to `approve` or `reject`.
        tool: The tool's name.
        arguments: The call's arguments, as JSON.
    """

    path: str
    kind: QuestionKind
    tool: str
    arguments: str
    asked_ns: int
    expires_ns: int | None = None
    decision: HumanDecision | None = None
    parameters: dict[str, Any] = field(default_factory=dict)  # the tool's JSON schema, for validating edited arguments

    @property
    def id(self) -> str:
        """An id that distinguishes this question from earlier or later ones about the same call."""
        return f"{self.path}@{self.asked_ns}"


@dataclass(frozen=True)
class Signals:
    """What the journal tells a running task after each write.

    It says whether this process still has the task's lease, whether a person has asked the task to pause or stop, and
    which instructions people have sent.
    """

    has_lease: bool = True
    signal: Signal | None = None
    instructions: list[str] = field(default_factory=list)  # every instruction so far, in order


@dataclass(frozen=True)
class TaskStart:
    """The data that opens a task's journal."""

    trace_id: str
    agent: str
    target: str | None
    user: str | None
    prompt: str
    call: str  # the task's arguments, as JSON


@dataclass(frozen=True)
class LeaseRelease:
    """A request to give up a task's lease, leaving the task in `status`."""

    trace_id: str
    token: str
    status: State
    reason: str | None = None
    entries: list[JournalEntry] = field(default_factory=list)  # entries that could not be written earlier


@dataclass(frozen=True)
class TaskRecord:
    """The current state of a durable task.

    Attributes:
        trace_id: The task's id, which is also its trace's.
        agent: The agent's name.
        status: "queued", "running", "suspended", "interrupted", "completed", "stopped" or "failed".
        reason: Why the task is suspended or interrupted, if known. None once it has ended.
        user: The task's user, if it has one. None once it has ended.
        waiting: The questions that a person must answer before the task can continue.
    """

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
    key_name: str | None = None  # the API key that started the task


@dataclass(frozen=True)
class SavedTask:
    """Everything that is needed to resume a task."""

    record: TaskRecord  # as it was before the claim
    prompt: str
    call: str
    top: Span | None  # the previous run's root span, as it was at the start
    entries: list[JournalEntry]
    questions: list[Question]
    signals: Signals

    @property
    def has_begun(self) -> bool:
        """Whether the task has run before. This is False for a task that has only waited in the server's queue."""
        return bool(self.top or self.entries or self.questions)


def new_holder() -> LeaseHolder:
    """Return a `LeaseHolder` that identifies this process and has a new secret token."""
    return LeaseHolder(_host(), os.getpid(), _start_time(os.getpid()), uuid.uuid4().hex)


def is_dead(holder: Process) -> bool:
    """Return whether a process is known to have died.

    That can be known only on the same host. A process elsewhere counts as alive until its lease expires.
    """
    import psutil

    if holder.host != _host():
        return False
    try:
        process = psutil.Process(holder.pid)
        return process.status() == psutil.STATUS_ZOMBIE or abs(process.create_time() - holder.born) > 2
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)


def mark_if_interrupted(record: TaskRecord) -> TaskRecord:
    """Return the record, with the status "interrupted" if this host can see that its process has died."""
    has_died = record.status == "running" and record.holder and is_dead(record.holder)
    return dataclasses.replace(record, status="interrupted") if has_died else record


@functools.cache
def _host() -> str:
    """Return this host's name, followed by the PID namespace if there is one.

    The namespace is included because two containers can have the same host name without seeing each other's processes.
    """
    namespace = Path("/proc/self/ns/pid")
    return socket.gethostname() + (f" ({namespace.readlink()})" if namespace.exists() else "")


@functools.cache
def _start_time(pid: int) -> float:
    import psutil

    return psutil.Process(pid).create_time()
