"""Shadows of stored traces, in a process that serves no production traffic."""

import dataclasses
import functools
from collections.abc import Iterable

from ...core.backend import use
from ...core.concurrency import shared_loop
from ...core.errors import AccessError, CheckreinError, UnavailableError
from ...core.targets import load_target
from ...tracing import names
from ...tracing.sdk.observation import process_purpose
from ...tracing.traces.trace import Trace
from ...versions import Prompt, resolve, under_test
from ...versions.arms import Rollout
from ..replays.firewall import AllowedHosts
from ..replays.recording import Recording
from ..replays.runner import prepare_target
from ..scope import BaseAgent
from .live import WORKERS
from .pairs import ShadowLog, ShadowPair
from .runner import ShadowPlayback, claim_shadow, make_pair, run_shadow


class ShadowRefusedError(CheckreinError):
    """The shadow cannot run because of a configuration error."""


class StoredShadowRunner:
    """Runs one target as a shadow of production tasks that are read from the store.

    If the target is an agent on another framework, only one task runs at a time, so that a model call from any thread
    is known to belong to that task. If a model reply calls a tool that checkrein cannot intercept and the user has not
    allowed, the reply is refused before the framework sees it.
    """

    def __init__(self, target: str, allow: Iterable[str] = ()) -> None:
        self._target = load_target(target)
        self._is_agent, self._allowed = isinstance(self._target, BaseAgent), frozenset(allow)
        if not self._is_agent and not callable(self._target):
            raise CheckreinError(f"{target} is a {type(self._target).__name__}. Name an Agent or a function.")
        if self._is_agent and self._allowed:
            raise CheckreinError("--allow is for tools that are not wrapped in @tool. No write tool runs in shadow.")
        self.concurrency = WORKERS if self._is_agent else 1
        self._has_asked = False  # whether the target has asked for the rollout's prompt in any task

    def shadow(self, rollout: Rollout, source: Trace, hosts: AllowedHosts) -> None:
        """Shadow one task. A configuration error is raised, and also stored so that it ends the rollout."""
        if not (seconds := claim_shadow(rollout.id, source)):
            return
        try:
            pair = self._pair(rollout, Recording(source), seconds, hosts)
        except BaseException as error:
            if not isinstance(error, CheckreinError) or isinstance(error, UnavailableError | AccessError):
                use(ShadowLog).release(rollout.id, source.trace_id)
                raise
            pair = _refused(ShadowPair(source.trace_id), error)
        use(ShadowLog).save_pair(rollout.id, pair)
        if pair.refusal:
            raise ShadowRefusedError(pair.refusal)

    def _pair(self, rollout: Rollout, recording: Recording, seconds: float, hosts: AllowedHosts) -> ShadowPair:
        if recording.trace.input is None or names.CONTENT_REMOVED in recording.trace.top.span.attributes:
            return ShadowPair(recording.trace.trace_id, left_out="no_input")
        run = functools.partial(self._run, recording, seconds, hosts)
        pair = make_pair(rollout.id, run, resolve(rollout.candidate_ref), resolve(rollout.baseline_ref))
        self._has_asked |= pair.sides is not None
        if self._has_asked or pair.left_out != "not_asked":
            return pair
        error = pair.candidate and pair.candidate.error_type
        fix = (
            f"It failed first, with {error}: see `checkrein trace {(pair.candidate.trace_id or '')[:12]}`."
            if pair.candidate and error
            else f'Call get_prompt("{rollout.name}@production") within each task.'
        )
        return _refused(
            pair, f"The target never asked for the prompt {rollout.name}, so the candidate did not run. {fix}"
        )

    def _run(self, recording: Recording, seconds: float, hosts: AllowedHosts, version: Prompt) -> ShadowPair:
        if self._is_agent:
            with under_test(version):
                self._target.check()  # a missing API key must not count as the candidate's failure
            playback = ShadowPlayback(recording, loop=shared_loop())
            return run_shadow(self._target, recording.call(), playback, version, seconds, hosts)
        playback = ShadowPlayback(recording, self._allowed)
        target, external = prepare_target(self._target, playback)
        with process_purpose(names.SHADOW):
            pair = run_shadow(target, recording.call(), playback, version, seconds, hosts)
        return _refused(pair, external.refusal) if external and external.refusal else pair


def _refused(pair: ShadowPair, why: object) -> ShadowPair:
    return dataclasses.replace(pair, left_out="refused", refusal=str(why))
