"""One shadow, from its claim to its pair."""

import asyncio
import dataclasses
from collections.abc import Callable
from typing import Any

from ...core.backend import use
from ...core.errors import CheckreinError, UnavailableError
from ...core.threads import call as call_aside
from ...core.threads import run_sync
from ...tracing import names
from ...tracing.observing import observe
from ...tracing.privacy.rules import pseudonym
from ...tracing.trace import Trace
from ..call import Call
from ..interception import intercept
from ..prompts import Prompt, under_test
from ..replaying.running import linked_to
from ..steps import Halt
from ..targets import run_target
from .log import ShadowLog
from .pairs import ShadowPair, Side
from .playback import ShadowPlayback

UNWIND_SECONDS = 2  # that a shadow gets to end its spans after its time limit
TIMED_OUT = "TimeoutError"


def claim(rollout: str, source: Trace, dropped: int = 0) -> float | None:
    facts = source.top.facts
    who = facts.get("user") or facts.get("conversation")
    return use(ShadowLog).claim(rollout, source.trace_id, pseudonym(who) if who else source.trace_id, dropped)


def run_shadow(
    target: Any, call: Call, playback: ShadowPlayback, candidate: Prompt, seconds: float, whole_process: bool = False
) -> ShadowPair:
    """Whatever the candidate does is in the pair. Only a target that never asks for its prompt raises."""
    source, is_ours = playback.tape.trace, playback.tape.is_an_agents
    with (
        under_test(candidate) as tried,
        observe(names.SHADOW) as observation,
        linked_to(source),
        intercept(whole_process, recording=playback, allowed=frozenset()),
    ):
        observation.attributes[names.SOURCE] = source.trace_id
        fault = _attempt(lambda: run_target(target, call, source.top.facts.get("agent")), seconds)
    playback.ending = playback.ending or Halt("stopped", "The shadow is over.")  # for any thread that still runs
    traces = observation.traces()
    trace = next((each for each in traces if each.top.span.parent_id is None), None)
    side = Side.of(trace, is_ours, playback.borrowed) if trace else Side(None, "failed")
    if fault:
        latency_ms = seconds * 1000 if fault == TIMED_OUT else side.latency_ms
        side = dataclasses.replace(side, status="failed", error_type=fault, latency_ms=latency_ms)
    if side.status == "completed" and not tried.asked:
        raise CheckreinError(
            f"The target never asked for the prompt {candidate.name}, so it ran no candidate. "
            f'Call get_prompt("{candidate.name}@production") within each task.'
        )
    baseline, spent = Side.of(source, is_ours), [each.priced_usd for each in traces if each.priced_usd is not None]
    return ShadowPair(
        source.trace_id,
        baseline,
        side,
        playback.left_out or ("outage" if baseline.met_an_outage or side.met_an_outage else None),
        playback.blocked,
        playback.same_calls,
        sum(spent) if spent else None,
    )


def _attempt(begin: Callable[[], Any], seconds: float) -> str | None:
    """The kind of fault, if one escaped the task. It has a thread of its own, since a hung tool may block its loop."""

    async def limited() -> None:
        await asyncio.wait_for(begin(), seconds)

    def work() -> str | None:
        try:
            run_sync(limited())
        except UnavailableError:
            return "unavailable"  # as a model's outage is named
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
