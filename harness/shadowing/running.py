"""One shadow, from its claim to its pair."""

import asyncio
import dataclasses
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from ...core.backend import use
from ...core.errors import AccessError, UnavailableError
from ...core.loops import is_loop_fault, run_on_kept_loop
from ...core.threads import call as call_aside
from ...core.threads import run_sync
from ...tracing import names
from ...tracing.observing import observe
from ...tracing.privacy.rules import pseudonym
from ...tracing.trace import Trace
from ...versions import Prompt, under_test
from ...versions.settings_used import settings_used
from ..agent import Agent
from ..call import TaskCall
from ..interception import intercept
from ..replaying.firewall import blocking
from ..replaying.hosts import AllowedHosts
from ..replaying.running import linked_to
from ..steps import Halt
from ..targets import run_target
from .log import ShadowLog
from .pairs import LeftOut, PairSide, ShadowPair
from .playback import ShadowPlayback

UNWIND_SECONDS = 2  # that a shadow gets to end its spans after its time limit
TIMED_OUT = "TimeoutError"

_production_errors: dict[str, set[str | None]] = defaultdict(set)  # by rollout, the error types that production had


def claim(rollout: str, source: Trace, dropped: int = 0) -> float | None:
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
    source, is_ours, is_agent = playback.tape.trace, playback.tape.is_agent_trace, isinstance(target, Agent)
    with (
        under_test(version) as tried,
        observe(names.SHADOW) as observation,
        linked_to(source),
        intercept(whole_process=not is_agent, recording=playback, allowed=frozenset()) as interception,
        blocking(hosts) as firewall,
    ):
        observation.attributes[names.SOURCE] = source.trace_id
        run = asyncio.run if is_agent else run_on_kept_loop  # an Agent's playback moves each live step to its loop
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
        playback.left_out or "unrecorded_write": playback.left_out or interception.refusals,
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
    return any(is_loop_fault(span.error or "") for span in trace.spans)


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
