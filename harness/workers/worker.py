"""The worker: a process that takes hosted tasks from the queue, and runs several at once."""

import asyncio
import contextlib
import dataclasses
import functools
import logging
import time
from collections.abc import Callable, Iterable, Mapping
from types import SimpleNamespace
from typing import Any, ParamSpec, TypeVar, cast

from ...core.backend import current_backend, use
from ...core.concurrency import call_nonblocking
from ...core.errors import CheckreinError, UnavailableError, describe_exception
from ...core.jsontext import to_json
from ...core.targets import load_target
from ...core.workspace import current_workspace
from ...tracing.sdk.delivery import span_outbox
from ..agent import Agent
from ..durable import journal
from ..durable.journal import Journal
from ..durable.records import (
    HumanDecision,
    JournalEntry,
    LeaseHolder,
    LeaseRelease,
    QuestionKind,
    SavedTask,
    State,
    has_ended,
    new_holder,
)
from ..durable.run import DurableRun
from ..requests import Halt
from ..run import resume_claimed
from ..step import Step
from ..targets import run_target
from ..task import Result, TaskCall
from .dispatch import Dispatcher, LoadedTarget, RunEnding, RunEvent, WorkerAssignments, WorkerReport
from .records import StepEvent

P = ParamSpec("P")
T = TypeVar("T")

RETRY_SECONDS = 0.5
SHUTDOWN_REASON = "Its worker was shut down."

logger = logging.getLogger("checkrein")

BUSY_PAUSE_SECONDS = 0.05  # between reports
IDLE_PAUSE_SECONDS = 0.2
DRAIN_SECONDS = 20
LAST_REPORT_SECONDS = 5


class HostedRun(DurableRun):
    """The `DurableRun` of a task that a worker took from the queue.

    If the server is down, calls to the journal are retried until it is back. The task can afford to wait, since no
    caller is blocked on it. When the run ends, this class does not tell the journal. Instead the worker reports the
    ending, together with the task's answer, in its next report.
    """

    def __init__(
        self, holder: LeaseHolder, saved: SavedTask, on_step: Callable[[StepEvent], None], shutting_down: asyncio.Event
    ) -> None:
        super().__init__(saved.record.trace_id, holder, saved)
        self.has_asked = False
        self._on_step, self._shutting_down = on_step, shutting_down
        calls = ("write", "ask", "reopen")
        retrying = {name: functools.partial(retry_while_unavailable, getattr(self._journal, name)) for name in calls}
        self._journal = cast(Journal, SimpleNamespace(**retrying))
        for entry in saved.entries:  # a kill may have lost these steps' events
            self._emit_step_event(entry)

    def check_signals(self) -> None:
        super().check_signals()
        if self._shutting_down.is_set():
            raise Halt("suspended", SHUTDOWN_REASON)

    async def decision(self, step: Step, kind: QuestionKind, is_new: bool = False) -> HumanDecision:
        try:
            return await super().decision(step, kind, is_new)
        except Halt:
            self.has_asked = True
            raise

    def release(self, status: State, reason: str | None) -> None:
        if has_ended(status):
            self._lost_spans.send_remaining()

    async def _write(self, entry: JournalEntry) -> bool:
        is_written = await super()._write(entry)
        self._emit_step_event(entry)
        return is_written

    def _emit_step_event(self, entry: JournalEntry) -> None:
        if entry.is_finished and not entry.is_internal:
            failed = bool(entry.error or (entry.result and entry.result.error_type))
            self._on_step(StepEvent(path=entry.path, tool=entry.tool, failed=failed))


def retry_while_unavailable(operation: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Call `operation`, retrying for as long as the server is unavailable. The operation must be safe to repeat."""
    is_logged = False
    while True:
        try:
            return operation(*args, **kwargs)
        except UnavailableError as error:
            if not is_logged:
                logger.warning("Retrying until the server is available: %s", error)
            is_logged = True
            time.sleep(RETRY_SECONDS)


def load_targets(names: Iterable[str] = ()) -> dict[str, Any]:
    """Import the named targets, or all of them, from `[targets]` in this host's checkrein.toml.

    Only this host's settings decide what is imported: neither a request nor the server can.
    """
    workspace = current_workspace()
    named = workspace.settings.targets
    if not named or (set(names) - set(named)):
        missing = ", ".join(sorted(set(names) - set(named)))
        raise CheckreinError(
            f"{workspace.settings_file or 'checkrein.toml'} names no target{missing and ' '}{missing}. "
            'Add a line such as support = "agent.py:agent" under [targets].'
        )
    with contextlib.chdir(workspace.project):
        targets = {name: load_target(named[name]) for name in names or named}
    for name, target in targets.items():
        if isinstance(target, Agent):
            retry_while_unavailable(target.check)
        elif not callable(target):
            raise CheckreinError(f"The target {name} is a {type(target).__name__}. Name an Agent or a function.")
    return targets


class TaskWorker:
    """Runs hosted tasks, up to `concurrency` at a time.

    It regularly sends a report to the `Dispatcher`, and gets new tasks in response.
    """

    def __init__(self, targets: Mapping[str, Any], concurrency: int) -> None:
        self._targets, self._concurrency = targets, concurrency
        self._loaded = {
            name: LoadedTarget(each.name, each.durable) if isinstance(each, Agent) else LoadedTarget(name, False)
            for name, each in targets.items()
        }
        self._running: dict[str, tuple[str, asyncio.Task[None]]] = {}
        self._events: list[RunEvent] = []
        self._pending_text: dict[
            tuple[str, str], list[str]
        ] = {}  # streamed text not yet sent as an event, by task and token
        self._endings: list[RunEnding] = []
        self._shutting_down, self._slot_freed = asyncio.Event(), asyncio.Event()

    def shut_down(self) -> None:
        """Begin to shut down: take no more tasks, and return each running task to the queue after its current step."""
        self._shutting_down.set()

    async def work(self) -> None:
        """Run tasks until `shut_down` is called."""
        reporting = asyncio.create_task(self._keep_reporting())
        shutting_down = asyncio.create_task(self._shutting_down.wait())
        await asyncio.wait([reporting, shutting_down], return_when=asyncio.FIRST_COMPLETED)
        self.shut_down()  # also if reporting failed, as with a revoked key; that error is raised below
        await asyncio.wait([reporting], timeout=DRAIN_SECONDS)
        for _, task in self._running.values():
            task.cancel()
        with contextlib.suppress(TimeoutError):  # the watchdog recovers any task that is left
            await asyncio.wait_for(reporting, LAST_REPORT_SECONDS)

    async def _keep_reporting(self) -> None:
        logger.info("Waiting for tasks.", extra={"agents": list(self._targets), "concurrency": self._concurrency})
        while True:
            self._slot_freed.clear()
            report = self._report()
            assignments = await call_nonblocking(retry_while_unavailable, _send, report)
            for ending in report.endings:
                journal.stop_renewing(current_backend(), ending.release.trace_id)
            if not (report.targets or report.running):
                return
            self._apply_assignments(assignments, report.holder)
            with contextlib.suppress(TimeoutError):
                pause = BUSY_PAUSE_SECONDS if self._running else IDLE_PAUSE_SECONDS
                await asyncio.wait_for(self._slot_freed.wait(), pause)

    def _report(self) -> WorkerReport:
        for run in list(self._pending_text):
            self._flush_text(*run)
        events, endings, self._events, self._endings = self._events, self._endings, [], []
        targets = {} if self._shutting_down.is_set() else self._loaded
        running = {trace_id: token for trace_id, (token, _) in self._running.items()}
        return WorkerReport(new_holder(), targets, self._concurrency - len(running), running, events, endings)

    def _apply_assignments(self, assignments: WorkerAssignments, holder: LeaseHolder) -> None:
        for trace_id in assignments.drop:
            if trace_id in self._running and not (task := self._running[trace_id][1]).cancelling():
                logger.warning("The task was taken from this worker.", extra={"trace_id": trace_id})
                task.cancel()
        for name, saved in assignments.start:
            journal.keep_lease(current_backend(), saved.record.trace_id, holder.token)
            self._running[saved.record.trace_id] = holder.token, asyncio.create_task(self._run(name, saved, holder))

    async def _run(self, name: str, saved: SavedTask, holder: LeaseHolder) -> None:
        """Run one task. Whether it completes, fails or is cancelled, add its outcome to the worker's next report."""
        trace_id, log_fields = saved.record.trace_id, {"trace_id": saved.record.trace_id, "agent": name}

        def without_result(status: State, reason: str) -> RunEnding:
            return RunEnding(LeaseRelease(trace_id, holder.token, status, reason))

        logger.info("A task resumes." if saved.has_begun else "A task begins.", extra=log_fields)
        try:
            ending = await self._attempt(name, saved, holder)
        except asyncio.CancelledError:
            ending = without_result("interrupted", SHUTDOWN_REASON)
        except UnavailableError as error:
            await asyncio.sleep(RETRY_SECONDS)
            ending = without_result("interrupted", str(error))
        # A task with a journal is suspended, since a fix to code or settings may let it resume.
        except Exception as error:
            is_known = isinstance(error, CheckreinError)
            logger.error("A task cannot run.", exc_info=not is_known, extra=log_fields)
            ending = without_result("suspended" if saved.has_begun else "failed", describe_exception(error))
        logger.info("A run ends.", extra=log_fields | {"status": ending.release.status})
        self._endings.append(ending)
        del self._running[trace_id]
        self._slot_freed.set()

    async def _attempt(self, name: str, saved: SavedTask, holder: LeaseHolder) -> RunEnding:
        target, call, key = self._targets[name], TaskCall.from_json(saved.call), (saved.record.trace_id, holder.token)
        loop, has_asked = asyncio.get_running_loop(), False

        def on_text(text: str) -> None:
            loop.call_soon_threadsafe(lambda: self._pending_text.setdefault(key, []).append(text))

        def on_step(event: StepEvent) -> None:
            loop.call_soon_threadsafe(self._add_step_event, *key, event)

        if self._loaded[name].durable:
            run = await call_nonblocking(HostedRun, holder, saved, on_step, self._shutting_down)
            result: Result = await resume_claimed(target, run, on_text=on_text)
            has_asked = run.has_asked
        else:
            result = await run_target(target, dataclasses.replace(call, on_text=on_text, trace_id=key[0]), name)
        cost = await call_nonblocking(lambda: result.cost_usd)
        is_turn = call.conversation and result.status == "completed"
        return RunEnding(
            LeaseRelease(*key, "interrupted" if result.reason == SHUTDOWN_REASON else result.status, result.reason),
            has_asked,
            to_json(result.output),
            to_json(result.messages[len(call.history) :]) if is_turn else None,
            cost,
        )

    def _flush_text(self, trace_id: str, token: str) -> None:
        if pieces := self._pending_text.pop((trace_id, token), None):
            self._events.append(RunEvent(trace_id, token, "text", to_json({"text": "".join(pieces)})))

    def _add_step_event(self, trace_id: str, token: str, event: StepEvent) -> None:
        self._flush_text(trace_id, token)
        self._events.append(RunEvent(trace_id, token, "step", event.model_dump_json(), event.path))


def _send(report: WorkerReport) -> WorkerAssignments:
    """Send a worker's report to the `Dispatcher`, and return the response.

    If the report ends any runs, buffered spans are sent first. Ending a task deletes its journal, which holds the only
    other copy of its spans.
    """
    spans = span_outbox(current_backend())
    if report.endings and not spans.flush():
        use(Journal).renew({})  # Raises if the whole server is down. A failure of the store alone must not block tasks.
        spans.flush(receiver_recovered=True)
    return use(Dispatcher).exchange(report)
