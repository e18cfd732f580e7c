"""One run of a hosted task in a worker."""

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
from ...core.concurrency import call_nonblocking as aside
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
    QuestionKind,
    Release,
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
LEAVING = "Its worker was shut down."

logger = logging.getLogger("checkrein")


class HostedRun(DurableRun):
    """No caller waits on it, so it waits out a server that is down. Its worker reports its end, with the answer."""

    def __init__(
        self, holder: LeaseHolder, saved: SavedTask, on_step: Callable[[StepEvent], None], leaving: asyncio.Event
    ) -> None:
        super().__init__(saved.record.trace_id, holder, saved)
        self.has_asked = False
        self._on_step, self._leaving = on_step, leaving
        calls = ("write", "ask", "reopen")
        patient = {name: functools.partial(retry_while_unavailable, getattr(self._journal, name)) for name in calls}
        self._journal = cast(Journal, SimpleNamespace(**patient))
        for entry in saved.entries:  # a kill may have lost their events
            self._tell(entry)

    def obey_signals(self) -> None:
        super().obey_signals()
        if self._leaving.is_set():
            raise Halt("suspended", LEAVING)

    async def decision(self, step: Step, kind: QuestionKind, is_new: bool = False) -> HumanDecision:
        try:
            return await super().decision(step, kind, is_new)
        except Halt:
            self.has_asked = True
            raise

    def release(self, status: State, reason: str | None) -> None:
        if has_ended(status):
            self._lost_spans.send_the_rest()

    async def _write(self, entry: JournalEntry) -> bool:
        is_written = await super()._write(entry)
        self._tell(entry)
        return is_written

    def _tell(self, entry: JournalEntry) -> None:
        if entry.is_finished and not entry.is_internal:
            failed = bool(entry.error or (entry.result and entry.result.error_type))
            self._on_step(StepEvent(path=entry.path, tool=entry.tool, failed=failed))


def retry_while_unavailable(operation: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """For a call that is safe to make twice."""
    is_logged = False
    while True:
        try:
            return operation(*args, **kwargs)
        except UnavailableError as error:
            if not is_logged:
                logger.warning("Trying again until it works: %s", error)
            is_logged = True
            time.sleep(RETRY_SECONDS)


# JOINED: A process that takes hosted tasks from the queue, and runs several at once.


BUSY_PAUSE_SECONDS = 0.05  # between reports
IDLE_PAUSE_SECONDS = 0.2
DRAIN_SECONDS = 20
LAST_REPORT_SECONDS = 5


def load_targets(names: Iterable[str] = ()) -> dict[str, Any]:
    """Only this host's settings say what is imported. Neither a request nor the server can."""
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
    def __init__(self, targets: Mapping[str, Any], concurrency: int) -> None:
        self._targets, self._concurrency = targets, concurrency
        self._offers = {
            name: LoadedTarget(each.name, each.durable) if isinstance(each, Agent) else LoadedTarget(name, False)
            for name, each in targets.items()
        }
        self._running: dict[str, tuple[str, asyncio.Task[None]]] = {}
        self._news: list[RunEvent] = []
        self._words: dict[tuple[str, str], list[str]] = {}  # by task and token: text that is no event yet
        self._endings: list[RunEnding] = []
        self._leaving, self._has_room = asyncio.Event(), asyncio.Event()

    def leave(self) -> None:
        """Take no more tasks, and hand each running one back once its current step ends."""
        self._leaving.set()

    async def work(self) -> None:
        """Until `leave` is called."""
        reporting = asyncio.create_task(self._keep_reporting())
        leaving = asyncio.create_task(self._leaving.wait())
        await asyncio.wait([reporting, leaving], return_when=asyncio.FIRST_COMPLETED)
        self.leave()  # also where its key was revoked, which is raised below
        await asyncio.wait([reporting], timeout=DRAIN_SECONDS)
        for _, task in self._running.values():
            task.cancel()
        with contextlib.suppress(TimeoutError):  # the watchdog finds what is left
            await asyncio.wait_for(reporting, LAST_REPORT_SECONDS)

    async def _keep_reporting(self) -> None:
        logger.info("Waiting for tasks.", extra={"agents": list(self._targets), "concurrency": self._concurrency})
        while True:
            self._has_room.clear()
            report = self._report()
            orders = await aside(retry_while_unavailable, _send, report)
            for ending in report.endings:
                journal.stop_renewing(current_backend(), ending.release.trace_id)
            if not (report.offers or report.running):
                return
            self._obey(orders, report.holder)
            with contextlib.suppress(TimeoutError):
                pause = BUSY_PAUSE_SECONDS if self._running else IDLE_PAUSE_SECONDS
                await asyncio.wait_for(self._has_room.wait(), pause)

    def _report(self) -> WorkerReport:
        for run in list(self._words):
            self._tell_words(*run)
        news, endings, self._news, self._endings = self._news, self._endings, [], []
        offers = {} if self._leaving.is_set() else self._offers
        running = {trace_id: token for trace_id, (token, _) in self._running.items()}
        return WorkerReport(new_holder(), offers, self._concurrency - len(running), running, news, endings)

    def _obey(self, orders: WorkerAssignments, holder: LeaseHolder) -> None:
        for trace_id in orders.drop:
            if trace_id in self._running and not (task := self._running[trace_id][1]).cancelling():
                logger.warning("The task is no longer this worker's.", extra={"trace_id": trace_id})
                task.cancel()
        for name, saved in orders.start:
            journal.keep_lease(current_backend(), saved.record.trace_id, holder.token)
            self._running[saved.record.trace_id] = holder.token, asyncio.create_task(self._run(name, saved, holder))

    async def _run(self, name: str, saved: SavedTask, holder: LeaseHolder) -> None:
        trace_id, about = saved.record.trace_id, {"trace_id": saved.record.trace_id, "agent": name}

        def without_result(status: State, reason: str) -> RunEnding:
            return RunEnding(Release(trace_id, holder.token, status, reason))

        logger.info("A task goes on." if saved.has_begun else "A task begins.", extra=about)
        try:
            ending = await self._attempt(name, saved, holder)
        except asyncio.CancelledError:
            ending = without_result("interrupted", LEAVING)
        except UnavailableError as error:
            await asyncio.sleep(RETRY_SECONDS)
            ending = without_result("interrupted", str(error))
        except Exception as error:  # with a journal it waits, since other code or settings may let it go on
            is_known = isinstance(error, CheckreinError)
            logger.error("A task cannot run.", exc_info=not is_known, extra=about)
            ending = without_result("suspended" if saved.has_begun else "failed", describe_exception(error))
        logger.info("A run ends.", extra=about | {"status": ending.release.status})
        self._endings.append(ending)
        del self._running[trace_id]
        self._has_room.set()

    async def _attempt(self, name: str, saved: SavedTask, holder: LeaseHolder) -> RunEnding:
        target, call, key = self._targets[name], TaskCall.from_json(saved.call), (saved.record.trace_id, holder.token)
        loop, has_asked = asyncio.get_running_loop(), False

        def on_text(text: str) -> None:
            loop.call_soon_threadsafe(lambda: self._words.setdefault(key, []).append(text))

        def on_step(event: StepEvent) -> None:
            loop.call_soon_threadsafe(self._tell_step, *key, event)

        if self._offers[name].durable:
            run = await aside(HostedRun, holder, saved, on_step, self._leaving)
            result: Result = await resume_claimed(target, run, on_text=on_text)
            has_asked = run.has_asked
        else:
            result = await run_target(target, dataclasses.replace(call, on_text=on_text, trace_id=key[0]), name)
        cost = await aside(lambda: result.cost_usd)
        is_turn = call.conversation and result.status == "completed"
        return RunEnding(
            Release(*key, "interrupted" if result.reason == LEAVING else result.status, result.reason),
            has_asked,
            to_json(result.output),
            to_json(result.messages[len(call.history) :]) if is_turn else None,
            cost,
        )

    def _tell_words(self, trace_id: str, token: str) -> None:
        if words := self._words.pop((trace_id, token), None):
            self._news.append(RunEvent(trace_id, token, "text", to_json({"text": "".join(words)})))

    def _tell_step(self, trace_id: str, token: str, event: StepEvent) -> None:
        self._tell_words(trace_id, token)
        self._news.append(RunEvent(trace_id, token, "step", event.model_dump_json(), event.path))


def _send(report: WorkerReport) -> WorkerAssignments:
    """Spans go first: the journal, which an end deletes, is their only other copy."""
    spans = span_outbox(current_backend())
    if report.endings and not spans.flush():
        use(Journal).renew({})  # raises if the whole server is down. A store that fails alone holds up no task.
        spans.flush(receiver_recovered=True)
    return use(Dispatcher).exchange(report)
