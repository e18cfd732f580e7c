"""The evaluation's side of a trial that runs in another process, the trial process."""

import asyncio
import dataclasses
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from opentelemetry import context, trace
from opentelemetry.sdk.trace import ReadableSpan

from ....core.backend import current_backend
from ....harness import Result
from ....harness.models.base import ModelError
from ....tracing import names
from ....tracing.sdk.observation import Observation, current_observation
from ....tracing.sdk.task_context import ActiveTask
from ....versions.lookup import select_version
from ...datasets.dataset import Case
from ..target import BoundTarget, NotCompletedError
from ..trial_runner import TrialJob
from . import messages as m
from .process import Died, TrialProcess
from .values import Packed, unpack_answer, unpack_object

STOP_SECONDS = 3.0  # a process that takes longer to stop a trial has a blocked event loop


class ProcessDiedError(Exception):
    """The trial process ended during a trial."""


@dataclasses.dataclass(frozen=True)
class RemoteTarget(BoundTarget):
    """A proxy, in the evaluation's process, for a `BoundTarget` that lives in a trial process.

    Its `answer` method expects a `RemoteTrial` as `deps`, and uses that to talk to the trial process. The real `deps`
    value from the user's setup stays in the trial process.
    """

    request: m.Bind | None = None

    async def answer(
        self, case: Case, deps: Any, outputs: list[Any], messages: AsyncIterator[Any] | None = None
    ) -> None:
        answered = await deps.answer(outputs, messages)
        if answered.asked and self.prompt:
            select_version(self.prompt)  # records the request here too
        for model in answered.called:
            self.overrides.choose(model)
        self.overrides.has_changed |= answered.changed_requests
        if answered.failure is not None:
            cause = ModelError(answered.failure, "unavailable") if answered.is_outage else None
            raise NotCompletedError(Result("failed", None, [], "", answered.failure, cause, lambda: None))


class RemoteTrial:
    """Drives one trial in a trial process, by sending it messages and awaiting the replies.

    Attributes:
        latency_ms: How long the target took, as its own process measured it.
        stalled_ms: How long that process waited for a CPU meanwhile.
        is_lost: Whether the process died before the trial had its result.
    """

    def __init__(self, process: TrialProcess) -> None:
        self._process, self._loop = process, asyncio.get_running_loop()
        self._inbox: asyncio.Queue[Any] = asyncio.Queue()
        self._observation: Observation | None = None
        self._is_open = False
        self.latency_ms: float | None = None
        self.stalled_ms: float | None = None
        self.is_lost = False
        self._exchange = process.open(self._receive)

    @asynccontextmanager
    async def set_up(self, job: TrialJob) -> AsyncIterator["RemoteTrial"]:
        """Run the trial's setup before the block, and its cleanup after it."""
        assert isinstance(job.target, RemoteTarget) and job.target.request
        bind = dataclasses.replace(job.target.request, cases=[portable_case(job.case)])
        try:
            await self._ask(m.Begin(bind, job.run, job.number))
            self._is_open = True
            yield self
        finally:
            is_lost = self.is_lost
            try:
                if self._is_open:
                    with suppress(ProcessDiedError):
                        await self._ask(m.End())
            finally:
                self.is_lost = is_lost
                self._process.forget(self._exchange)

    async def answer(self, outputs: list[Any], user: AsyncIterator[Any] | None) -> m.Answered:
        """Run the target, and put its answers in `outputs`. `user` yields a simulated user's messages."""
        self._observation = current_observation()
        try:
            reply = await self._ask(m.Go(has_simulated_user=user is not None))
            while user and isinstance(reply, m.UserWanted):
                outputs[:] = map(unpack_answer, reply.outputs)
                reply = await self._ask(m.UserSaid(await _next_message(user, reply.trace_id)))
        except BaseException:
            await self._stop(outputs)
            raise
        return self._take(reply, outputs)

    def deps(self) -> Any:
        """Fetch the trial's `deps` from the trial process, for the scorers. This call blocks.

        A value that cannot be copied is returned as a `DepsProxy`, and each use of that proxy blocks too.
        """
        return unpack_object(self._call(0, None, (), {}), self._call)

    async def _stop(self, outputs: list[Any]) -> None:
        """Stop the target if it still runs. If the process does not respond, kill it."""
        with suppress(ProcessDiedError):
            try:
                async with asyncio.timeout(STOP_SECONDS):
                    reply = await self._ask(m.Cancel()) if self._is_open else None
                    while isinstance(reply, m.UserWanted):
                        reply = await self._ask(m.Cancel())
            except TimeoutError:
                self._process.kill("The target's process stopped responding.")
                while True:
                    await self._reply()
            if reply:
                self._take(reply, outputs)

    def _take(self, answered: m.Answered, outputs: list[Any]) -> m.Answered:
        outputs[:] = map(unpack_answer, answered.outputs)
        self.latency_ms, self.stalled_ms = answered.latency_ms, answered.stalled_ms
        return answered

    async def _ask(self, message: object) -> Any:
        self._process.send(self._exchange, message)
        return await self._reply()

    async def _reply(self) -> Any:
        if isinstance(reply := await self._inbox.get(), m.Raised | Died):
            self._is_open = False
        return self._checked(reply)

    def _call(self, handle: int, method: str | None, arguments: tuple[Any, ...], named: dict[str, Any]) -> Packed:
        request = m.Inspect(self._exchange, handle, method, arguments, named)
        packed: Packed = self._checked(self._process.request(request).result())
        return packed

    def _checked(self, reply: Any) -> Any:
        if isinstance(reply, Died):
            self.is_lost = True
            raise ProcessDiedError(reply.reason)
        if isinstance(reply, m.Raised):
            raise reply.error()
        return reply

    def _receive(self, message: Any) -> None:
        if not isinstance(message, ReadableSpan):
            with suppress(RuntimeError):  # a second Ctrl-C has closed the loop
                self._loop.call_soon_threadsafe(self._inbox.put_nowait, message)
        elif self._observation:
            self._observation.spans.append(message)


def only_in_trial_process(*arguments: Any) -> Any:
    """Raise `AssertionError`, because this function must never be called.

    The evaluation's process stores it in place of the target's real function, which only the trial process imports.
    """
    raise AssertionError("this target runs in a trial process")


def portable_case(case: Case) -> Case:
    """Return a copy of `case` that can be sent to a trial process.

    Its assertions are removed, because they may hold functions that exist only in this process.
    """
    return dataclasses.replace(case, assertions=[])


async def _next_message(user: AsyncIterator[Any], trace_id: int) -> Any:
    """Return the simulated user's next message, or None if the conversation is over.

    The simulated user reads the trial's trace id from the active task. The real task is in the trial process, so a
    placeholder task with `trace_id` is active during the call.
    """
    span = trace.NonRecordingSpan(trace.SpanContext(trace_id, 1, is_remote=True))
    token = context.attach(ActiveTask(span, current_backend(), {names.PURPOSE: "eval"}).in_context(context.Context()))
    try:
        return await anext(user, None)
    finally:
        context.detach(token)
