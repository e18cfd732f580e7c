"""Reads that start while the reply still streams.

Only the function runs early. Its step is issued as always, once the reply is whole, and passes every layer. At the end
of the seam it finds the call under way, and takes over its span. So the journal and a replay see nothing unusual.
"""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import dataclasses
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from ...core.messages import ToolCall
from ...tracing import names
from ...tracing.span import Attributes
from ..budget import StepCharge
from ..execute import execute
from ..models import ModelReply, ModelRequest
from ..requests import Answer, Ask, StepPath, ToolRequest, ToolResult, path_text
from ..run_mode import current_mode
from ..scope import Scope
from ..span_attributes import charge_attributes
from ..step import Proceed, Step, StepNotes
from ..tools.base import SubAgent
from .limits import step_timeout
from .permissions import is_allowed
from .spans import trace


class Prefetch:
    def __init__(self, step: Step, context: contextvars.Context) -> None:
        self.step, self._ended_ns = step, 0
        self.task = asyncio.create_task(self._run(), context=context)

    async def _run(self) -> Answer | None:
        if not await is_allowed(self.step):
            return None
        try:
            return await trace(self.step, lambda step: step_timeout(step, execute))
        finally:
            self._ended_ns = time.time_ns()

    async def use(self, step: Step, call: ToolCall) -> Answer | None:
        """None if it never began."""
        try:
            return await self.task
        finally:
            self._end({names.EARLY: "used", names.STEP: path_text(step.path), names.TOOL_CALL_ID: call.id})
            step.notes.spans += self.step.notes.spans
            step.notes.charge = self.step.notes.charge

    async def drop(self) -> None:
        """No step came for it. It is still a span and a charge, as it may have cost something."""
        self.task.cancel()
        try:
            await asyncio.gather(self.task, return_exceptions=True)
        finally:
            notes, request = self.step.notes, self.step.request
            if notes.spans:
                charge = notes.charge or charge_attributes(request, ToolResult(""))
                self._end(charge | {names.EARLY: names.UNUSED})
                self.step.scope.ledger.add_charge(StepCharge(charge))

    def _end(self, attributes: Attributes) -> None:
        for span in self.step.notes.spans:
            span.set_attributes(attributes)
            span.end(self._ended_ns or None)


@dataclass
class Prefetches:
    """Those of a scope's latest turn that no step has taken yet, by their calls."""

    waiting: dict[tuple[str, str], Prefetch] = field(default_factory=dict)
    asking: StepPath = ()  # the model step under way
    started: int = 0


async def start_prefetch(scope: Scope, request: ModelRequest, ask: Ask) -> ModelReply:
    """A branch may be thrown away, so only an agent's own conversation reads early."""
    if not scope.prompt.early_reads or not request.tools or _reading.get() is not scope:
        return await ask(request)
    reads, context = scope.state(Prefetches), contextvars.copy_context()
    await _drop_all(reads)

    def on_call(call: ToolCall) -> None:
        wanted = ToolRequest(call, scope.tools.get(call.name))
        if wanted.key not in reads.waiting and _may_start(scope, wanted, len(reads.waiting)):
            reads.started += 1
            step = Step(wanted, scope, (*reads.asking, reads.started), StepNotes(stays_open=True))
            reads.waiting[wanted.key] = Prefetch(step, context.copy())

    return await ask(dataclasses.replace(request, on_call=on_call))


async def use_prefetched(step: Step, proceed: Proceed) -> Answer:
    if not step.scope.prompt.early_reads:
        return await proceed(step)
    reads, request = step.scope.state(Prefetches), step.request
    if isinstance(request, ModelRequest):
        reads.asking = step.path
    elif (read := reads.waiting.pop(request.key, None)) and (answer := await read.use(step, request.call)):
        return answer
    return await proceed(step)


@contextlib.asynccontextmanager
async def prefetching(scope: Scope) -> AsyncIterator[None]:
    """Around an agent's work, so that however it ends, no read goes unrecorded."""
    if not scope.prompt.early_reads or scope.user_budget or current_mode().playback:
        yield
        return
    token = _reading.set(scope)
    try:
        yield
    finally:
        _reading.reset(token)
        await _drop_all(scope.state(Prefetches))


_reading: contextvars.ContextVar[Scope | None] = contextvars.ContextVar("reading_early", default=None)


def _may_start(scope: Scope, request: ToolRequest, ahead: int) -> bool:
    tool = request.tool
    if tool is None or isinstance(tool, SubAgent) or not tool.only_reads or tool.options.cache_seconds:
        return False
    if tool.name in current_mode().stand_ins:
        return False
    limits = ((ledger.budget.steps, len(ledger.steps) + ahead) for ledger in scope.ledger.with_parents())
    return all(most is None or steps < most for most, steps in limits)


async def _drop_all(reads: Prefetches) -> None:
    dropped, reads.waiting = reads.waiting, {}
    await asyncio.gather(*(read.drop() for read in dropped.values()))
