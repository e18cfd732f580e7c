"""What a trial process runs: it imports the target, and then runs each trial that the evaluation asks for."""

import asyncio
import dataclasses
import importlib
import operator
import os
import shutil
import signal
import sys
import threading
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from queue import SimpleQueue
from typing import IO, Any

from opentelemetry.sdk.trace import ReadableSpan

from ....core.concurrency import call_nonblocking, run_on_persistent_loop
from ....core.jsontext import parse_or_keep, to_json
from ....core.packages import installed_packages
from ....tracing import names
from ....tracing.genai import content_attributes
from ....tracing.sdk.delivery import from_sdk
from ....tracing.sdk.observation import observe, process_purpose
from ....tracing.sdk.provider import divert_spans
from ....tracing.sdk.task_context import ActiveTask, active_task
from .. import outages
from ..target import BoundTarget, Target
from ..trial_runner import TrialJob, TrialRunner, describe_failure
from . import messages as m
from .stalls import StallTimer
from .values import Packed, pack_answer, pack_object

EXIT_SECONDS = 3  # for the target's own exit handlers, once the evaluation has ended

_METHODS: dict[str, Callable[..., Any]] = {
    "getattr": getattr,
    "call": operator.call,
    "getitem": operator.getitem,
    "contains": operator.contains,
    "eq": operator.eq,
    "list": list,
    "len": len,
    "bool": bool,
    "str": str,
}


@dataclasses.dataclass
class ServedTrial:
    """One trial in progress."""

    inbox: asyncio.Queue[Any] = dataclasses.field(default_factory=asyncio.Queue)
    limit: asyncio.Timeout | None = None  # while the target runs
    spans: list[ReadableSpan] | None = None  # the list that collects the target's spans
    objects: list[Any] = dataclasses.field(default_factory=list)  # by handle: `deps`, and what scorers got from it
    user_seconds: float = 0.0  # spent waiting for the simulated user


class TrialServer:
    """Answers the messages of the evaluation's process."""

    def __init__(self, pipe: m.MessagePipe) -> None:
        self._pipe = pipe
        self._runner: TrialRunner
        self._bound: dict[int, BoundTarget] = {}
        self._trials: dict[int, ServedTrial] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def load(self, request: m.Load, tree: Path, root: Path) -> m.Loaded:
        packages, target = installed_packages(), Target(request.target)
        for ref in filter(None, [request.setup, *request.stand_ins.values()]) if tree != root else ():
            _use_working_tree_file(ref, tree, root)
        self._runner = TrialRunner(target, [], setup=request.setup, allow=request.allow, stand_ins=request.stand_ins)
        return m.Loaded(packages)

    def send_span(self, span: ReadableSpan, task: ActiveTask | None) -> None:
        """Send a finished span to the evaluation's process immediately, without batching.

        The cost of a model call is then still counted if this process crashes later.
        """
        trials = list(self._trials.items()) if task and task.collected is not None else []
        exchange = next((number for number, trial in trials if task and trial.spans is task.collected), 0)
        self._pipe.send(exchange, from_sdk([span])[0])

    async def serve(self, inbox: SimpleQueue[tuple[int, Any]]) -> None:
        """Handle messages until the evaluation closes the pipe."""
        loop, closed = asyncio.get_running_loop(), asyncio.Event()

        def forward() -> None:
            while (received := inbox.get())[1] is not None:
                loop.call_soon_threadsafe(self._handle, *received)
            loop.call_soon_threadsafe(closed.set)

        threading.Thread(target=forward, daemon=True).start()
        await closed.wait()

    def _handle(self, exchange: int, message: Any) -> None:
        if isinstance(message, m.Bind):
            self._start(exchange, call_nonblocking(self._describe, message))
        elif isinstance(message, m.Inspect):
            self._start(exchange, self._inspect(message))
        elif isinstance(message, m.Begin):
            self._trials[exchange] = ServedTrial()
            self._start(exchange, self._run_trial(exchange, message))
        elif isinstance(message, m.Raised):  # the message could not be read
            self._pipe.send(exchange, message)
        elif (trial := self._trials.get(exchange)) and not isinstance(message, m.Cancel):
            trial.inbox.put_nowait(message)
        elif trial and trial.limit:
            trial.limit.reschedule(0)
        elif trial:
            trial.inbox.put_nowait(message)

    def _start(self, exchange: int, work: Coroutine[Any, Any, Any]) -> None:
        async def reply() -> None:
            try:
                self._pipe.send(exchange, await work)
            except (Exception, SystemExit, asyncio.CancelledError) as error:
                self._pipe.send(exchange, m.Raised.of(error))
            finally:
                self._trials.pop(exchange, None)

        self._tasks.add(task := asyncio.create_task(reply()))
        task.add_done_callback(self._tasks.discard)

    def _describe(self, request: m.Bind) -> m.Bound:
        bound = self._bind(request)
        settings = parse_or_keep(to_json(bound.settings))
        return m.Bound(bound.name, bound.is_agent, bound.prompt, bound.as_written, settings)

    def _bind(self, request: m.Bind) -> BoundTarget:
        target = self._runner.target
        return self._bound.setdefault(request.key, target.bind(target.without_pairs(request.version), request.cases))

    async def _run_trial(self, exchange: int, begin: m.Begin) -> m.Ready:
        trial = self._trials[exchange]
        bound = self._bound.get(begin.bind.key) or await call_nonblocking(self._bind, begin.bind)
        job = TrialJob(bound, begin.bind.cases[0], begin.number, begin.run)
        async with AsyncExitStack() as stack:
            stack.enter_context(observe("eval"))
            trial.objects.append(await self._runner.enter_setup(job, stack))
            self._pipe.send(exchange, m.Ready())
            while not isinstance(message := await trial.inbox.get(), m.End):
                if isinstance(message, m.Go):
                    self._pipe.send(exchange, await self._answer(exchange, job, message))
        return m.Ready()

    async def _answer(self, exchange: int, job: TrialJob, go: m.Go) -> m.Answered:
        trial, outputs, failure = self._trials[exchange], list[Any](), None
        user = self._user_messages(exchange, outputs) if go.has_simulated_user else None
        with self._runner.trial_context(job) as (observation, test):
            trial.spans, stalls, began = observation.spans, StallTimer(), time.perf_counter()
            try:
                async with asyncio.timeout(None if trial.inbox.empty() else 0) as trial.limit:  # a Cancel may wait
                    await job.target.answer(job.case, trial.objects[0], outputs, user)
            except (Exception, SystemExit) as error:
                if mistake := outages.configuration_error(error):
                    raise mistake from None
                failure = error
            finally:
                trial.limit = None
            seconds = time.perf_counter() - began - trial.user_seconds
            stalled_ms = stalls.elapsed_ms()
        return m.Answered(
            [*map(pack_answer, outputs)],
            seconds * 1000,
            stalled_ms,
            describe_failure(failure),
            is_outage=bool(failure and outages.is_outage(failure)),
            asked=bool(test and test.asked),
            called=job.target.overrides.called,
            changed_requests=job.target.overrides.has_changed,
        )

    async def _user_messages(self, exchange: int, outputs: list[Any]) -> AsyncIterator[Any]:
        trial, task, said = self._trials[exchange], active_task(), []
        assert task is not None
        while True:
            began, trace_id = time.perf_counter(), task.span.get_span_context().trace_id
            self._pipe.send(exchange, m.UserWanted(trace_id, [*map(pack_answer, outputs)]))
            message = (await trial.inbox.get()).message
            trial.user_seconds += time.perf_counter() - began
            if message is None:
                return
            said.append(message)
            task.span.set_attributes(content_attributes(names.INPUT, names.INPUT_TYPE, said))
            yield message

    async def _inspect(self, request: m.Inspect) -> Packed:
        objects = self._trials[request.trial].objects
        value = objects[request.handle]
        if request.method == "await":
            value = await value
        elif request.method:
            given = [objects[each.handle] if isinstance(each, Packed) else each for each in request.arguments]
            method = _METHODS[request.method]
            # The list keeps `call_nonblocking` from awaiting a coroutine, which is for the scorer to do.
            [value] = await call_nonblocking(lambda: [method(value, *given, **request.named)])
        objects.append(value)
        return pack_object(value, len(objects) - 1)


def serve(incoming: IO[bytes], outgoing: IO[bytes], tree: Path, root: Path) -> None:
    """Run trials until the evaluation closes the pipe or dies. `root` is a checkout of the working tree `tree`."""
    pipe, inbox = m.MessagePipe(incoming, outgoing), SimpleQueue[tuple[int, Any]]()
    server = TrialServer(pipe)

    def read() -> None:
        for received in pipe.received():
            inbox.put(received)
        inbox.put((0, None))
        time.sleep(EXIT_SECONDS)  # this thread ends with the process, unless the target keeps the process alive
        if hasattr(os, "killpg"):
            os.killpg(os.getpid(), signal.SIGKILL)
        os._exit(1)

    threading.Thread(target=read, daemon=True).start()
    divert_spans(server.send_span)
    with process_purpose("eval"), suppress(BrokenPipeError):
        exchange, request = inbox.get()
        try:
            pipe.send(exchange, request and server.load(request, tree, root))
        except Exception as error:
            pipe.send(exchange, m.Raised.of(error))
        if request:
            run_on_persistent_loop(server.serve(inbox))


def _use_working_tree_file(ref: str, tree: Path, root: Path) -> None:
    """Copy the file that defines the setup or stand-in `ref` from the working tree into the checkout at `root`.

    Such a file belongs to the test, as the dataset does, so every revision should use the same one. It is not copied if
    the target has imported it, because it is then part of the revision's code.
    """
    location = ref.rpartition(":")[0]
    as_module = (Path(folder, *location.split(".")).with_suffix(".py") for folder in (str(Path.cwd()), *sys.path))
    imported = {vars(module).get("__file__") for module in list(sys.modules.values()) if hasattr(module, "__dict__")}
    for path in [Path(location).resolve()] if location.endswith(".py") else (each.resolve() for each in as_module):
        if path.is_relative_to(root) and (source := tree / path.relative_to(root)).is_file():
            if str(path) not in imported:
                path.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source, path)
            break
    importlib.invalidate_caches()
