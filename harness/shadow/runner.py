"""The layer that gives a shadow the tool results of its production task."""

import asyncio
import dataclasses
import inspect
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from ...core.backend import use
from ...core.concurrency import call_nonblocking as call_aside
from ...core.concurrency import (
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
from ..replays.firewall import AllowedHosts, blocking, unblocked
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


class ShadowPlayback(Playback):
    """Model calls and chores are live.

    A tool call is matched by name, arguments and occurrence, and else only a read may run.
    `allowed` names tools that are not wrapped, and so never come here. `needs_no_deps` is known only of a live task.
    `loop` is the event loop that an Agent's async tools and own models belong to.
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
            if loop and not is_persistent_loop(loop):
                return await run_on_loop(loop, lambda: proceed(step))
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


async def allow_only_reads(step: Step, proceed: Proceed) -> Answer:
    """For a thread that outlives its shadow."""
    if step.tool and step.tool.options.effect != "read":
        raise Halt("stopped", f"{step.tool.name} does not run in shadow.")
    return await proceed(step)


# JOINED: One shadow, from its claim to its pair.


UNWIND_SECONDS = 2  # that a shadow gets to end its spans after its time limit
TIMED_OUT = "TimeoutError"

_production_errors: dict[str, set[str | None]] = defaultdict(set)  # by rollout, the error types that production had


def claim_shadow(rollout: str, source: Trace, dropped: int = 0) -> float | None:
    facts = source.top.facts
    who = facts.get("user") or facts.get("conversation")
    return use(ShadowLog).claim(rollout, source.trace_id, pseudonym(who) if who else source.trace_id, dropped)


def make_pair(rollout: str, run: Callable[[Prompt], ShadowPair], candidate: Prompt, baseline: Prompt) -> ShadowPair:
    """Shadow the candidate. If it fails as production never does, check whether running in shadow is the cause.

    The check is to shadow the production version on the same task. It is not made for an error that production has
    too, since that could recur by chance, and leaving out such pairs would favour the candidate.
    """
    pair, usual = run(candidate), _production_errors[rollout]
    if not pair.sides:
        return pair
    old, new = pair.sides
    if old.status != "completed":
        usual.add(old.error_type)
    if old.status != "completed" or new.status != "failed" or new.error_type in usual:
        return pair
    control = run(baseline)
    spent = [usd for usd in (pair.spent_usd, control.spent_usd) if usd is not None]
    fails_too = control.candidate is not None and control.candidate.error_type == new.error_type
    left_out: LeftOut | None = "shadow_fault" if fails_too else None
    return dataclasses.replace(pair, left_out=left_out, spent_usd=sum(spent) if spent else None)


def run_shadow(
    target: Any, call: TaskCall, playback: ShadowPlayback, version: Prompt, seconds: float, hosts: AllowedHosts
) -> ShadowPair:
    """Run one version on a production task's input. Whatever it does is in the pair."""
    source, is_ours, is_agent = (
        playback.recording.trace,
        playback.recording.is_agent_trace,
        isinstance(target, BaseAgent),
    )
    with (
        under_test(version) as tried,
        observe(names.SHADOW) as observation,
        linked_to(source),
        running_as(
            "shadow",
            whole_process=not is_agent,
            allowed=frozenset(),
            playback=playback,
            source_start_ns=source.top.span.start_ns,
        ) as mode,
        blocking(hosts) as firewall,
    ):
        observation.attributes[names.SOURCE] = source.trace_id
        run = (
            asyncio.run if is_agent else run_on_persistent_loop
        )  # an Agent's playback moves each live step to its loop
        fault = _attempt(lambda: run_target(target, call, source.top.facts.get("agent")), seconds, run)
    playback.ending = playback.ending or Halt("stopped", "The shadow is over.")  # for any thread that still runs
    traces = observation.traces()
    trace = next((each for each in traces if each.top.span.parent_id is None), None)
    side = PairSide.of(trace, is_ours, playback.borrowed) if trace else PairSide(None, "failed")
    if fault:
        latency_ms = seconds * 1000 if fault == TIMED_OUT else side.latency_ms
        side = dataclasses.replace(side, status="failed", error_type=fault, latency_ms=latency_ms)
    baseline, spent = PairSide.of(source, is_ours), [each.priced_usd for each in traces if each.priced_usd is not None]
    causes: dict[LeftOut, object] = {
        "refused": firewall.refusal,
        playback.left_out or "unrecorded_write": playback.left_out or mode.refusals,
        "outage": baseline.had_outage or side.had_outage,
        "shadow_fault": any(map(_has_loop_fault, traces)) and not _has_loop_fault(source),
        "not_asked": not tried.asked,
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


def _has_loop_fault(trace: Trace) -> bool:
    return any(is_wrong_loop_error(span.error or "") for span in trace.spans)


def _attempt(begin: Callable[[], Any], seconds: float, run: Callable[[Any], None]) -> str | None:
    """The kind of fault, if one escaped the task. It has a thread of its own, since a hung tool may block its loop."""

    async def limited() -> None:
        await asyncio.wait_for(begin(), seconds)

    def work() -> str | None:
        try:
            run(limited())
        except (UnavailableError, AccessError):
            return "unavailable"  # our own server failed, which counts as a model's outage does
        except BaseException as error:  # a tool's sys.exit() too
            return type(error).__name__
        return None

    async def watched() -> str | None:
        try:
            fault: str | None = await asyncio.wait_for(call_aside(work), seconds + UNWIND_SECONDS)
        except TimeoutError:
            return TIMED_OUT
        return fault

    return run_sync(watched())
