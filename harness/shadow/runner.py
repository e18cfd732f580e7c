"""Running one shadow: reserve a production task, run the candidate on its input, and measure both as a `ShadowPair`."""

import asyncio
import dataclasses
import inspect
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from ...core.backend import use
from ...core.concurrency import (
    call_nonblocking,
    has_connections,
    is_persistent_loop,
    is_wrong_loop_error,
    run_on_loop,
    run_on_persistent_loop,
    run_sync,
)
from ...core.errors import AccessError, UnavailableError
from ...tracing import names
from ...tracing.privacy.rules import pseudonym
from ...tracing.sdk.observation import observe
from ...tracing.traces.trace import Trace, TraceSpan
from ...versions import Prompt, under_test
from ...versions.settings_used import settings_used
from ..models import ModelRequest
from ..models.hosted import HostedModel
from ..models.scripted import ScriptedModel
from ..replays.external_agents import serves_production
from ..replays.firewall import AllowedHosts, blocking
from ..replays.playback import Fork, Playback
from ..replays.recording import Recording
from ..replays.runner import linked_to
from ..requests import Answer, Halt, ToolRequest
from ..run_mode import running_as
from ..scope import BaseAgent
from ..step import Proceed, Step
from ..targets import run_target
from ..task import TaskCall
from .pairs import LeftOut, PairSide, ShadowLog, ShadowPair

UNWIND_SECONDS = 2  # extra time after the limit, for a shadow to end its spans
TIMED_OUT = "TimeoutError"

_production_errors: dict[str, set[str | None]] = defaultdict(set)  # the error types seen in production, by rollout


class ShadowPlayback(Playback):
    """Gives a shadow the tool results of its production task. Model calls and internal steps are live.

    Each tool call gets the result of the first unused production call with the same name and arguments. If there is no
    matching call, the tool really runs, but only if it is a read tool.

    Args:
        recording: The production task.
        allowed: Tools that may run although they are not wrapped in `@tool`, and so never reach this middleware.
        needs_no_deps: True if the production task is known to have run without `deps`. That can be known only when the
            shadow runs in the agent's own process.
        loop: The event loop that an `Agent`'s async tools and custom models belong to.
    """

    def __init__(
        self,
        recording: Recording,
        allowed: frozenset[str] = frozenset(),
        needs_no_deps: bool = False,
        loop: asyncio.AbstractEventLoop | None = None,
    ) -> None:
        super().__init__(recording, Fork(step=1), allowed=allowed)
        self._needs_no_deps, self._loop = needs_no_deps, loop
        self.borrowed: list[TraceSpan] = []  # the production calls whose results were used
        self.left_out: LeftOut | None = None
        self._has_new_call = False

    @property
    def same_calls(self) -> bool:
        """Whether the shadow made exactly the tool calls that production made."""
        return not self._has_new_call and not any(each.tool and not each.is_internal for each in self._unused)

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
        self._has_new_call, tool = True, step.tool
        if tool and tool.options.effect != "read":
            await self._leave_out(step, "unrecorded_write", f"production made no such call to {tool.name}")
        if tool and tool.context_names and step.owner and not self._needs_no_deps and step.owner.deps() is None:
            await self._leave_out(
                step, "needs_deps", f"{tool.name} may need deps, and the agent has no factory for them"
            )
        return await self._run_live(step, proceed)

    async def _run_live(self, step: Step, proceed: Proceed) -> Answer:
        loop = self._loop if _may_hold_async_clients(step) else None
        with self._running_live(step):
            if loop and not is_persistent_loop(loop):
                return await run_on_loop(loop, lambda: proceed(step))
            if loop and not step.is_internal and has_connections(loop):  # using them here would break production
                await self._leave_out(step, "needs_loop", "its async clients belong to the event loop of Agent.run")
            return await proceed(step)

    async def _leave_out(self, step: Step, left_out: LeftOut, why: str) -> None:
        """Stop the shadow at a step that cannot run, and leave this task out of the rollout's comparison.

        `left_out` is the reason to record. The shadow stops because continuing with an invented result would not show
        the candidate's real behaviour.
        """
        self.left_out, self.ending = self.left_out or left_out, Halt("stopped", f"The shadow ends here: {why}.")
        if step.tool:
            await self._block(step)
        raise self.ending


def _may_hold_async_clients(step: Step) -> bool:
    if isinstance(step.request, ModelRequest):
        return not isinstance(step.request.model, HostedModel | ScriptedModel)
    return step.tool is not None and inspect.iscoroutinefunction(step.tool.function)


async def allow_only_reads(step: Step, proceed: Proceed) -> Answer:
    """Middleware that refuses every tool except read tools.

    It replaces `ShadowPlayback` for any thread that is still running after its shadow has ended.
    """
    if step.tool and step.tool.options.effect != "read":
        raise Halt("stopped", f"{step.tool.name} does not run in shadow.")
    return await proceed(step)


def claim_shadow(rollout: str, source: Trace, dropped: int = 0) -> float | None:
    """Reserve the production task `source`, so that no other process shadows it.

    Return the shadow's time limit in seconds, or None if the shadow should not run.
    """
    facts = source.top.facts
    who = facts.get("user") or facts.get("conversation")
    return use(ShadowLog).claim(rollout, source.trace_id, pseudonym(who) if who else source.trace_id, dropped)


def make_pair(rollout: str, run: Callable[[Prompt], ShadowPair], candidate: Prompt, baseline: Prompt) -> ShadowPair:
    """Run `candidate` as a shadow by calling `run(candidate)`, and return the pair.

    If the candidate fails on a task that production completed, running as a shadow may be the cause. To check,
    `baseline` is run as a shadow on the same task. If the baseline fails with the same error type, the pair is left out
    of the comparison.

    The check is skipped if production tasks have also failed with that error type. The baseline could then get the
    error by chance, and leaving the pair out would favour the candidate.
    """
    pair, production_errors = run(candidate), _production_errors[rollout]
    if not pair.sides:
        return pair
    old, new = pair.sides
    if old.status != "completed":
        production_errors.add(old.error_type)
    if old.status != "completed" or new.status != "failed" or new.error_type in production_errors:
        return pair
    control = run(baseline)
    spent = [usd for usd in (pair.spent_usd, control.spent_usd) if usd is not None]
    fails_too = control.candidate is not None and control.candidate.error_type == new.error_type
    left_out: LeftOut | None = "shadow_fault" if fails_too else None
    return dataclasses.replace(pair, left_out=left_out, spent_usd=sum(spent) if spent else None)


def run_shadow(
    target: Any, call: TaskCall, playback: ShadowPlayback, version: Prompt, seconds: float, hosts: AllowedHosts
) -> ShadowPair:
    """Run one version on a production task's input. A failure or a timeout is recorded in the pair, and not raised."""
    source, is_agent_trace = playback.recording.trace, playback.recording.is_agent_trace
    is_agent = isinstance(target, BaseAgent)
    with (
        under_test(version) as tested,
        observe(names.SHADOW) as observation,
        linked_to(source),
        running_as(
            "shadow",
            whole_process=not is_agent,
            allowed=frozenset(),
            playback=playback,
            source_start_ns=source.top.span.start_ns,
            is_production_thread=serves_production,
        ) as mode,
        blocking(hosts) as firewall,
    ):
        observation.attributes[names.SOURCE] = source.trace_id
        # An Agent can use a new loop, because its playback moves each live step to the right one.
        run = asyncio.run if is_agent else run_on_persistent_loop
        fault = _run_with_timeout(lambda: run_target(target, call, source.top.facts.get("agent")), seconds, run)
    # This stops any thread that is still running.
    playback.ending = playback.ending or Halt("stopped", "The shadow is over.")
    traces = observation.traces()
    trace = next((each for each in traces if each.top.span.parent_id is None), None)
    side = PairSide.of(trace, is_agent_trace, playback.borrowed) if trace else PairSide(None, "failed")
    if fault:
        latency_ms = seconds * 1000 if fault == TIMED_OUT else side.latency_ms
        side = dataclasses.replace(side, status="failed", error_type=fault, latency_ms=latency_ms)
    baseline, spent = (
        PairSide.of(source, is_agent_trace),
        [each.priced_usd for each in traces if each.priced_usd is not None],
    )
    causes: dict[LeftOut, object] = {
        "refused": firewall.refusal,
        playback.left_out or "unrecorded_write": playback.left_out or mode.refusals,
        "outage": baseline.had_outage or side.had_outage,
        "shadow_fault": any(map(_has_event_loop_error, traces)) and not _has_event_loop_error(source),
        "not_asked": not tested.asked,
    }
    return ShadowPair(
        source.trace_id,
        dataclasses.replace(baseline, settings=settings_used(version, [source])),
        dataclasses.replace(side, settings=settings_used(version, traces)),
        next((cause for cause, applies in causes.items() if applies), None),
        playback.blocked,
        playback.same_calls,
        sum(spent) if spent else None,
        refusal=str(firewall.refusal) if firewall.refusal else None,
    )


def _has_event_loop_error(trace: Trace) -> bool:
    return any(is_wrong_loop_error(span.error or "") for span in trace.spans)


def _run_with_timeout(begin: Callable[[], Any], seconds: float, run: Callable[[Any], None]) -> str | None:
    """Run the coroutine that `begin` returns, for at most `seconds`. Return the name of the error it raised, or None.

    The coroutine runs on its own thread, because a hung tool may block its event loop.
    """

    async def limited() -> None:
        await asyncio.wait_for(begin(), seconds)

    def work() -> str | None:
        try:
            run(limited())
        except (UnavailableError, AccessError):
            return "unavailable"  # checkrein's server failed, which is treated like a model's outage
        except BaseException as error:  # including a tool's sys.exit()
            return type(error).__name__
        return None

    async def watched() -> str | None:
        try:
            fault: str | None = await asyncio.wait_for(call_nonblocking(work), seconds + UNWIND_SECONDS)
        except TimeoutError:
            return TIMED_OUT
        return fault

    return run_sync(watched())
