"""Prefetching (the prompt setting `early_reads`): starting read tools while the model's reply is still streaming.

Only the tool's function starts early. When the reply is complete, the tool call becomes a step as usual, and passes
through the middleware. The middleware `use_prefetched` then finds the function that is already running, and uses its
result and its span. So the journal and a replay see an ordinary step.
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

_prefetching_scope: contextvars.ContextVar[Scope | None] = contextvars.ContextVar("prefetching_scope", default=None)


class Prefetch:
    """A read tool's call that started before its step was issued."""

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
        """Wait for the prefetched call and return its result, attributing its span and cost to `step`.

        Return None if the call never started because the agent's allow list forbids the tool.
        """
        try:
            return await self.task
        finally:
            self._end({names.EARLY: "used", names.STEP: path_text(step.path), names.TOOL_CALL_ID: call.id})
            step.notes.spans += self.step.notes.spans
            step.notes.charge = self.step.notes.charge

    async def drop(self) -> None:
        """Cancel this prefetched tool call, because no step used it.

        Its span and cost are still recorded, since the call may have been billed.
        """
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
    """The tool calls that were started early during the model's latest reply, and that no step has used yet.

    They are keyed by `ToolRequest.key`.
    """

    waiting: dict[tuple[str, str], Prefetch] = field(default_factory=dict)
    model_step: StepPath = ()  # the path of the model call in progress
    started: int = 0


async def start_prefetch(scope: Scope, request: ModelRequest, ask: Ask) -> ModelReply:
    """Start each read tool as soon as its call has streamed in.

    A scope from `Scope.branch` does not prefetch, since its work may be discarded.
    """
    if not scope.prompt.early_reads or not request.tools or _prefetching_scope.get() is not scope:
        return await ask(request)
    prefetches, context = scope.state(Prefetches), contextvars.copy_context()
    await _drop_all(prefetches)

    def on_call(call: ToolCall) -> None:
        tool_request = ToolRequest(call, scope.tools.get(call.name))
        if tool_request.key not in prefetches.waiting and _may_start(scope, tool_request, len(prefetches.waiting)):
            prefetches.started += 1
            step = Step(tool_request, scope, (*prefetches.model_step, prefetches.started), StepNotes(stays_open=True))
            prefetches.waiting[tool_request.key] = Prefetch(step, context.copy())

    return await ask(dataclasses.replace(request, on_call=on_call))


async def use_prefetched(step: Step, proceed: Proceed) -> Answer:
    """If this tool call was already started while the model's reply was streaming, use the result of that call."""
    if not step.scope.prompt.early_reads:
        return await proceed(step)
    prefetches, request = step.scope.state(Prefetches), step.request
    if isinstance(request, ModelRequest):
        prefetches.model_step = step.path
    elif (prefetch := prefetches.waiting.pop(request.key, None)) and (answer := await prefetch.use(step, request.call)):
        return answer
    return await proceed(step)


@contextlib.asynccontextmanager
async def prefetching(scope: Scope) -> AsyncIterator[None]:
    """Within the block, let the scope start read tools while the model's reply is still streaming.

    When the block ends, even with an error, any call that was started early and never used is cancelled. Its span and
    cost are still recorded.
    """
    if not scope.prompt.early_reads or scope.user_budget or current_mode().playback:
        yield
        return
    token = _prefetching_scope.set(scope)
    try:
        yield
    finally:
        _prefetching_scope.reset(token)
        await _drop_all(scope.state(Prefetches))


def _may_start(scope: Scope, request: ToolRequest, pending: int) -> bool:
    tool = request.tool
    if tool is None or isinstance(tool, SubAgent) or not tool.only_reads or tool.options.cache_seconds:
        return False
    if tool.name in current_mode().stand_ins:
        return False
    limits = ((ledger.budget.steps, len(ledger.steps) + pending) for ledger in scope.ledger.with_parents())
    return all(max_steps is None or steps < max_steps for max_steps, steps in limits)


async def _drop_all(prefetches: Prefetches) -> None:
    dropped, prefetches.waiting = prefetches.waiting, {}
    await asyncio.gather(*(prefetch.drop() for prefetch in dropped.values()))
