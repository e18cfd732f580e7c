"""The layer that gives a shadow the tool results of its production task."""

import asyncio
import inspect

from ...core.loops import has_connections, is_kept, run_on
from ...tracing.trace import TraceSpan
from ..models import ModelRequest
from ..models.hosted import HostedModel
from ..models.scripted import ScriptedModel
from ..replaying.firewall import unblocked
from ..replaying.playback import Fork, Playback
from ..replaying.tape import Recording
from ..steps import Answer, Halt, Proceed, Step, ToolRequest
from .pairs import LeftOut


class ShadowPlayback(Playback):
    """Model calls and chores are live.

    A tool call is matched by name, arguments and occurrence, and else only a read may run.
    `allowed` names tools that are not wrapped, and so never come here. `needs_no_deps` is known only of a live task.
    `loop` is the event loop that an Agent's async tools and own models belong to.
    """

    def __init__(
        self,
        tape: Recording,
        allowed: frozenset[str] = frozenset(),
        needs_no_deps: bool = False,
        loop: asyncio.AbstractEventLoop | None = None,
    ) -> None:
        super().__init__(tape, Fork(step=1), allowed=allowed)
        self._needs_no_deps, self._loop = needs_no_deps, loop
        self.borrowed: list[TraceSpan] = []
        self.left_out: LeftOut | None = None
        self._has_strayed = False

    @property
    def same_calls(self) -> bool:
        return not self._has_strayed and not any(each.tool and not each.is_internal for each in self._unused)

    async def __call__(self, step: Step, proceed: Proceed) -> Answer:
        if self.ending:
            raise self.ending
        if step.is_internal or not isinstance(step.request, ToolRequest):
            return await self._run_live(step, proceed)
        with self._lock:
            recorded = self._same_call(step.request)
        if recorded:
            self.borrowed += filter(None, [recorded.span])
            return await self._play(step, recorded)
        self._has_strayed, tool = True, step.tool
        if tool and tool.options.effect != "read":
            await self._hold(step, "unrecorded_write", f"production made no such call of {tool.name}")
        if tool and tool.context_names and step.owner and not self._needs_no_deps and step.owner.deps() is None:
            await self._hold(step, "needs_deps", f"{tool.name} may need deps, and the agent has no factory for them")
        return await self._run_live(step, proceed)

    async def _run_live(self, step: Step, proceed: Proceed) -> Answer:
        loop = self._loop if _may_hold_async_clients(step) else None
        with unblocked():
            if loop and not is_kept(loop):
                return await run_on(loop, lambda: proceed(step))
            if loop and not step.is_internal and has_connections(loop):  # using them from here would break production
                await self._hold(step, "needs_loop", "its async clients belong to the event loop of Agent.run")
            return await proceed(step)

    async def _hold(self, step: Step, left_out: LeftOut, why: str) -> None:
        """Whatever the candidate did after a made-up result would be unlike anything that it would really do."""
        self.left_out, self.ending = self.left_out or left_out, Halt("stopped", f"The shadow ends here: {why}.")
        if step.tool:
            await self._block(step)
        raise self.ending


def _may_hold_async_clients(step: Step) -> bool:
    if isinstance(step.request, ModelRequest):
        return not isinstance(step.request.model, HostedModel | ScriptedModel)
    return step.tool is not None and inspect.iscoroutinefunction(step.tool.function)


async def only_reads(step: Step, proceed: Proceed) -> Answer:
    """For a thread that outlives its shadow."""
    if step.tool and step.tool.options.effect != "read":
        raise Halt("stopped", f"{step.tool.name} does not run in shadow.")
    return await proceed(step)
