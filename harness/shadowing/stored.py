"""Shadows of stored traces, in a process that does nothing else."""

from collections.abc import Iterable
from contextlib import ExitStack

from ...core.backend import use
from ...core.errors import CheckreinError
from ...core.targets import load_target
from ...tracing import names
from ...tracing.trace import Trace
from ..agent import Agent
from ..prompts import Prompt, under_test
from ..replaying import redirecting
from ..replaying.endpoint import endpoint
from ..replaying.running import prepare
from ..replaying.tape import Tape
from .live import WORKERS
from .log import ShadowLog
from .pairs import ShadowPair
from .playback import ShadowPlayback
from .running import claim, run_shadow


class Follower:
    """An agent on another framework makes its model calls through the replay endpoint, one task at a time.

    There a reply that asks for a tool that is not wrapped is refused before the framework sees it.
    """

    def __init__(self, target: str, allow: Iterable[str] = ()) -> None:
        with redirecting.environment(needs_no_key=False):
            self._target = load_target(target)
        self._is_ours, self._allowed = isinstance(self._target, Agent), frozenset(allow)
        if not self._is_ours and not callable(self._target):
            raise CheckreinError(f"{target} is a {type(self._target).__name__}. Name an Agent or a function.")
        if self._is_ours and self._allowed:
            raise CheckreinError("--allow is for tools that are not wrapped in @tool. No write tool runs in shadow.")
        self.concurrency = WORKERS if self._is_ours else 1

    def shadow(self, rollout: str, candidate: Prompt, source: Trace) -> None:
        if not (seconds := claim(rollout, source)):
            return
        try:
            pair = self._run(Tape(source), candidate, seconds)
        except BaseException:
            use(ShadowLog).release(rollout, source.trace_id)
            raise
        use(ShadowLog).settle(rollout, pair)

    def _run(self, tape: Tape, candidate: Prompt, seconds: float) -> ShadowPair:
        source, playback = tape.trace, ShadowPlayback(tape, self._allowed)
        if source.input is None or names.CONTENT_REMOVED in source.top.span.attributes:
            return ShadowPair(source.trace_id, left_out="no_input")
        if self._is_ours:
            with under_test(candidate):
                self._target.check()  # a key that this process lacks is not the candidate's fault
            return run_shadow(self._target, tape.call(), playback, candidate, seconds)
        with ExitStack() as stack:
            target, call, foreign = prepare(stack, self._target, playback)
            endpoint().unsupported = None
            pair = run_shadow(target, call, playback, candidate, seconds, whole_process=True)
        if refusal := (foreign and foreign.refusal) or endpoint().unsupported:
            raise refusal
        return pair
