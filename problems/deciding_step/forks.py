"""Running one fork of a failed task, and deciding whether it succeeded."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from ...core.concurrency import is_wrong_loop_error, run_on_persistent_loop, run_sync
from ...core.errors import CheckreinError, describe_exception
from ...core.targets import load_target
from ...core.terminal import print_note
from ...evals.runner.outages import outage_in
from ...evals.runner.trial_runner import enter_setup, load_setup
from ...evals.runs.trial import Trial
from ...evals.scorers import Scorer
from ...evals.scorers.assertions import checked_against
from ...evals.scorers.registry import ScorerRef, scorers_named
from ...evals.scorers.scoring import check_cases, has_expected, score_trial
from ...harness.programs import load_program
from ...harness.replays import Replay, load_source, replay
from ...harness.replays.differences import MISSING_STEP
from ...harness.run_mode import running_as
from ...harness.scope import BaseAgent
from ...harness.tool_decorator import wrapped_names
from ...tracing import names
from ...tracing.sdk.observation import observe
from ...tracing.traces.trace import Trace
from ..error_text import error_in
from .bisection import ForkOutcome
from .origin import origin_of

_NOT_FOR_FORKS = {
    "max_cost": "the steps that a fork keeps cost nothing",
    "max_latency": "the steps that a fork keeps take no time",
}


@dataclass(frozen=True)
class ScoredFork:
    """A fork and its outcome. `outcome` is None if the fork has no result, and `reason` then says why."""

    replay: Replay
    outcome: ForkOutcome | None
    reason: str | None = None
    scoring: tuple[Trace, ...] = ()  # the traces of a scorer that called a model
    blocked_tool: str | None = None


class ForkRunner:
    """Runs and scores the forks of one trace. No tool that is known to write is run.

    Args:
        source: The trace, its id, or a saved trace's path.
        target: The agent, as `replay` takes it.
        scorer: The scorer, as `evaluate` takes it. If it gives several scores, the first one counts.
        expected: The expected answer, for the scorer. If the task was a trial, the default is its case's expected
            value.
        pass_at: The lowest score that is a success. The default is the top of the scorer's range, or else 1.
        setup: A function that yields each fork's `deps`.
        stand_ins: The functions that run in place of tools, by tool name.
        allow: The tools that may run, because you know that they only read.
        allow_hosts: The hosts that the agent's own code may connect to.

    Raises:
        CheckreinError: If the trace cannot be forked or scored, or if `allow` names a tool that is declared to write.
    """

    def __init__(
        self,
        source: str | Trace,
        target: Any,
        scorer: ScorerRef,
        *,
        expected: Any = None,
        pass_at: float | None = None,
        setup: str | None = None,
        stand_ins: Mapping[str, Any] | None = None,
        allow: Iterable[str] = (),
        allow_hosts: Iterable[str] = (),
    ) -> None:
        self._source = load_source(source)
        self._source.recording.check()
        self.trace = self._source.recording.trace
        self.steps = len(self.trace.steps)
        self._origin = origin_of(self._source.recording, expected)
        self._is_command = load_program(target) is not None
        self._target = load_target(target) if isinstance(target, str) and not self._is_command else target
        self._setup = load_setup(setup) if setup else None
        self._stand_ins = {n: load_target(f) if isinstance(f, str) else f for n, f in (stand_ins or {}).items()}
        self._allow, self._allow_hosts, self._pass_at = frozenset(allow), list(allow_hosts), pass_at
        self._scorer = self._checked_scorer(scorers_named(scorer)[0])
        self.score_name = self._scorer.name
        self._check_task()
        self._check_tools()

    def confirm_failure(self) -> ScoredFork:
        """Replay the task with every recorded step kept, to check that the failure repeats. Return that fork.

        Raise `CheckreinError` if the target does not take the recorded steps, or if the recorded result passes the
        scorer. Without this check, a target that crashes at once, or a scorer that is set up wrongly, would lead to the
        false verdict "fails_from_start".
        """
        fork = self.run(self.steps + 1)
        done = fork.replay
        if done.diverged_at or any(each.what == MISSING_STEP for each in done.differences):
            detail = "\n".join([str(done.differences[-1]), *done.notes])
            raise CheckreinError(f"The target does not repeat the recorded task, so it cannot be forked.\n{detail}")
        if fork.outcome == "succeeded" and not done.live_calls:
            raise CheckreinError(f"The task does not fail: {fork.reason} Check the scorer, --expected and --pass-at.")
        if done.differences and not self._origin.overrides:
            print_note(
                f"{done.differences[0].heading}. The forks test the agent as it is now, and not as it was recorded."
            )
        return fork

    def run(self, step: int) -> ScoredFork:
        """Run a fork that is live from `step`, and score it."""
        calls_model = any((call.step or 0) >= step for call in self.trace.model_calls)
        with self._deps() as deps, running_as("fork", stand_ins=self._stand_ins):
            done = replay(
                self._source,
                self._target,
                fork=step,
                prompt=self._origin.prompt,
                allow=self._allow,
                allow_hosts=self._allow_hosts,
                deps=deps,
                **(self._origin.overrides if calls_model else {}),
            )
        if outage := self._outage_in(done.trace):
            return ScoredFork(done, None, outage)
        if done.diverged_at or is_wrong_loop_error(done.reason or ""):
            return ScoredFork(done, None, done.reason)
        if tool := next(iter(done.blocked), None) or _write_with_recorded_error(done.trace, step):
            return ScoredFork(done, "blocked", blocked_tool=tool)  # the real tool might not have given that error
        return self._scored(done) if done.status == "completed" else ScoredFork(done, "failed", done.reason)

    def _scored(self, done: Replay) -> ScoredFork:
        case = self._origin.case
        trial = Trial(case.id, 0, {}, "completed", case.input, case.expected, done.output, None, case.metadata)
        with observe("judge", source=self.trace.trace_id) as scoring:
            trial = run_sync(score_trial(trial, [self._scorer], case, done.trace), run_on_persistent_loop)
        name, traces = next(iter(trial.scores)), tuple(scoring.traces())
        if (value := trial.score(name)) is None:
            return ScoredFork(done, None, trial.reasons.get(name, "The scorer gave no score."), traces)
        if self._pass_at is None and self._scorer.range is None and value not in (0, 1):
            raise CheckreinError(f"The scorer gave {value:g}. Say which scores are a success, as in --pass-at 0.8.")
        least = (self._scorer.range or (0, 1))[1] if self._pass_at is None else self._pass_at
        self.score_name = name
        return ScoredFork(done, "succeeded" if value >= least else "failed", f"its {name} score is {value:g}.", traces)

    @contextmanager
    def _deps(self) -> Iterator[Any]:
        if self._setup is None:
            yield None
            return
        stack = AsyncExitStack()
        try:
            deps = run_sync(enter_setup(self._setup, self._origin.case, stack), run_on_persistent_loop)
        except Exception as error:
            raise CheckreinError(f"The setup failed: {describe_exception(error)}") from error
        try:
            yield deps
        finally:
            run_sync(stack.aclose(), run_on_persistent_loop)

    def _outage_in(self, trace: Trace) -> str | None:
        return outage_in(trace, at_any_step=isinstance(self._target, BaseAgent))

    def _checked_scorer(self, scorer: Scorer) -> Scorer:
        case = self._origin.case
        if scorer.is_built_in and (reason := _NOT_FOR_FORKS.get(scorer.name)):
            raise CheckreinError(f"The scorer {scorer.name} cannot score a fork, because {reason}.")
        if "deps" in scorer.needs:
            raise CheckreinError(
                f"The scorer {scorer.name} reads `deps`, which the steps that a fork keeps do not change. "
                "Score the `output` or the `trace` instead."
            )
        needs_expected = scorer.needs_expected or ("expected" in scorer.needs and not scorer.is_built_in)
        if needs_expected and not has_expected(case):
            raise CheckreinError(
                f"The scorer {scorer.name} needs an expected value, and the task has none. Give it with --expected."
            )
        if scorer.range and self._pass_at is not None and not scorer.range[0] < self._pass_at <= scorer.range[1]:
            low, high = scorer.range
            raise CheckreinError(f"--pass-at must be above {low:g} and at most {high:g} for the scorer {scorer.name}.")
        check_cases([scorer], [case])
        return checked_against([scorer], [case])[0]

    def _check_task(self) -> None:
        case = self._origin.case
        if not self.steps:
            raise CheckreinError("The trace has no steps, so there is nothing to fork.")
        if outage := self._outage_in(self.trace):
            raise CheckreinError(f"The task met an outage, so no fork is needed to explain it: {outage}")
        if case.goal or (case.turns and not self._is_command):
            raise CheckreinError("The task is an evaluation's conversation, whose user a fork cannot play.")
        if self._origin.setup is not None and self._setup is None:
            raise CheckreinError(
                "The task's run had a setup, and its tools may fail without one. "
                f"Add --setup {self._origin.setup or 'file.py:function'}."
            )

    def _check_tools(self) -> None:
        if self._stand_ins and self._is_command:
            raise CheckreinError("A command runs its own tools, so --stand-in cannot replace one.")
        declared = {
            span.name
            for span in self.trace.tool_calls
            if span.span.attributes.get(names.TOOL_EFFECT, "read") != "read"
            and names.TOOL_FRAMEWORK not in span.span.attributes
        }
        declared |= self._allow if isinstance(self._target, BaseAgent) else set() if self._is_command else wrapped_names
        if refused := sorted(self._allow & declared):
            raise CheckreinError(
                f"--allow {refused[0]} is refused, because the code declares that tool's effect, and this search runs "
                f'no write. If the tool only reads, mark it @tool(effect="read"). If it writes, replace it with '
                f"--stand-in {refused[0]}=file.py:function."
            )


def _write_with_recorded_error(fork: Trace, first_live_step: int) -> str | None:
    """Return the name of a write tool whose recorded error the fork reused from `first_live_step` on, or None.

    A fork does not run a write tool, even in its live steps, and may reuse the tool's recorded result instead. If that
    result is an error, the fork's outcome is unknown, because a real call might have succeeded.
    """
    live = (call for call in fork.tool_calls if (call.step or 0) >= first_live_step)
    reused = (call for call in live if names.REPLAYED in call.span.attributes)
    return next((call.name for call in reused if call.error or error_in(call.result) is not None), None)
