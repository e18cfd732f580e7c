"""One trial: run the setup, call the target, decide whose fault any failure was, and score the answer."""

import asyncio
import contextvars
import dataclasses
import functools
import inspect
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

from ...core.concurrency import is_wrong_loop_error
from ...core.errors import CheckreinError, describe_exception
from ...core.jsontext import parse_or_keep, to_json
from ...core.targets import load_target
from ...core.terminal import print_note
from ...harness.models import Model
from ...harness.programs import DEFAULT_TIMEOUT_SECONDS, has_ignored_prompt
from ...harness.run_mode import running_as
from ...tracing.sdk.observation import Observation, observe
from ...tracing.traces.trace import Trace
from ...versions import under_test
from ...versions.lookup import UnderTest
from ..datasets.dataset import Case
from ..runs.trial import NOT_RUN, Outcome, Trial
from ..scorers import Scorer
from ..scorers.scoring import score_trial
from . import outages
from .program_checks import announce_tools
from .request_overrides import overriding
from .scheduler import JobUsage
from .simulated_user import SimulatedConversation, SimulatedUser
from .target import BoundTarget, NotCompletedError, Target, TargetRef

Setup = Callable[[Case], Any]


@dataclass(frozen=True, eq=False)
class TrialJob:
    """A trial to run: one repeat of one case, on one version of the target."""

    target: BoundTarget
    case: Case
    number: int = 0  # of the repeat, from 0
    run: str | None = None

    def placeholder(self) -> Trial:
        """Return a `Trial` with the outcome "missing", which is stored in place of this trial until it has run."""
        case = self.case
        turns = [{"input": turn.input, "expected": turn.expected, "output": None} for turn in case.turns]
        return Trial(
            case.id,
            self.number,
            {},
            "missing",
            input=[turn["input"] for turn in turns] or case.input,
            expected=case.expected,
            error=NOT_RUN,
            metadata=case.metadata,
            case_hash=case.hash,
            turns=turns,
            variables=case.variables,
            user=case.user,
            goal=case.goal,
            assertions=case.assertions,
        )


@dataclass(frozen=True)
class Attempt:
    """A finished trial with its traces."""

    trial: Trial
    trace: Trace | None = None
    asked: bool = False  # whether the target asked for the prompt under test
    scoring: Sequence[Trace] = ()  # the traces of the scorers that called models
    simulating: Sequence[Trace] = ()  # the traces of the simulated user

    @property
    def traces(self) -> list[Trace]:
        return [*filter(None, [self.trace]), *self.scoring, *self.simulating]

    @property
    def usage(self) -> JobUsage:
        return JobUsage(self.traces, self.trial.outcome, self.trial.error)


class TrialRunner:
    """Runs single trials, with the target, scorers, setup and tool rules that all trials of an evaluation share."""

    def __init__(
        self,
        target: TargetRef | Target,
        scorers: Sequence[Scorer],
        *,
        setup: Setup | str | None = None,
        allow: Iterable[str] = (),
        stand_ins: Mapping[str, Callable[..., Any] | str] | None = None,
        timeout: float | None = None,
        user_model: str | Model | None = None,
    ) -> None:
        self.target = target if isinstance(target, Target) else Target(target)
        self.scorers, self.timeout = scorers, timeout
        self._user_model = user_model
        if self.target.program:
            announce_tools(self.target.program, stand_ins or ())
            self.timeout = timeout or DEFAULT_TIMEOUT_SECONDS
        self._setup = load_setup(setup) if setup else self.target.own_setup()
        self._allow = frozenset([allow] if isinstance(allow, str) else allow)
        self._stand_ins = {n: load_target(f) if isinstance(f, str) else f for n, f in (stand_ins or {}).items()}
        if refused := [name for name in self.target.write_tools() if name not in (*self._allow, *self._stand_ins)]:
            raise CheckreinError(
                f"The agent {self.target.name} has tools that write, which every trial would really run: "
                f"{', '.join(refused)}. If that is safe, add {' '.join(f'--allow {name}' for name in refused)} "
                f"(in Python, allow=[...]). Or replace one with --stand-in {refused[0]}=file.py:function. "
                'If a tool changes nothing, mark it @tool(effect="read").'
            )

    @functools.cached_property
    def simulated_user(self) -> SimulatedUser:
        """The simulated user for cases with a goal. Reading this raises `CheckreinError` if no usable model is set."""
        return SimulatedUser(self._user_model)

    async def attempt(self, job: TrialJob) -> Attempt:
        """Run one trial and score it, inside its setup.

        A configuration error, which every trial would hit, raises `CheckreinError`. Any other failure is recorded in
        the trial.
        """
        attempt = None
        try:
            async with AsyncExitStack() as stack:
                stack.enter_context(observe("eval"))  # so that the setup's own traces do not count as production
                deps = await self.enter_setup(job, stack)
                attempt = await self._run(job, deps)
                deps = await self._deps_to_score(deps)
                with observe("judge", job.run, job.case.id, job.number, attempt.trial.trace_id) as scoring:
                    trial = await score_trial(attempt.trial, self.scorers, job.case, attempt.trace, deps)
                attempt = dataclasses.replace(attempt, trial=_with_json_output(trial), scoring=scoring.traces())
        except CheckreinError:
            raise
        except Exception as error:
            if attempt is None:
                return Attempt(
                    dataclasses.replace(job.placeholder(), error=f"The setup failed: {describe_exception(error)}")
                )
            print_note(f"The setup of case {job.case.id} failed during cleanup: {describe_exception(error)}")
        assert attempt is not None
        return attempt

    async def enter_setup(self, job: TrialJob, stack: AsyncExitStack) -> Any:
        """Run the trial's setup, if there is one, and return its `deps`. The cleanup runs when `stack` closes."""
        return await enter_setup(self._setup, job.case, stack) if self._setup else None

    @contextmanager
    def trial_context(self, job: TrialJob) -> Iterator[tuple[Observation, UnderTest | None]]:
        """Within the `with` block, apply the version under test and the evaluation's rules on which tools may run.

        Yield `(observation, test)`. `observation` collects the spans of the tasks that run in the block. `test` records
        whether the target fetched the prompt under test, and is None if there is no such prompt.
        """
        target = job.target
        with (
            observe("eval", job.run, job.case.id, job.number) as observation,
            under_test(target.prompt) if target.prompt else nullcontext() as test,
            # Another framework may call tools on threads of its own.
            running_as(
                "eval", whole_process=not target.is_agent, allowed=self._allow, stand_ins=self._stand_ins
            ) as mode,
            overriding(target.overrides, observation) if target.overrides else nullcontext(),
        ):
            yield observation, test
        if mode.refusals:  # the target caught the error for a refused write, and answered without the tool
            raise mode.refusals[0]

    async def _deps_to_score(self, deps: Any) -> Any:
        """Return the value to pass to the scorers as `deps`, which here is `deps` itself.

        `IsolatedRunner` overrides this, because it has to fetch the value from another process.
        """
        return deps

    async def _run(self, job: TrialJob, deps: Any) -> Attempt:
        """Call the target and return the trial, not yet scored."""
        target, failure = job.target, None
        outputs: list[Any] = []
        user = SimulatedConversation(self.simulated_user, job.case, job.run, job.number) if job.case.goal else None
        with self.trial_context(job) as (observation, test):
            began, limit = time.perf_counter(), asyncio.timeout(self.timeout)
            try:
                async with limit:
                    await target.answer(job.case, deps, outputs, user.messages(outputs, limit) if user else None)
            except (Exception, SystemExit) as error:
                if mistake := outages.configuration_error(error):
                    raise mistake from mistake.__cause__
                failure = (
                    TimeoutError(f"The trial exceeded the time limit of {self.timeout:g} s.")
                    if limit.expired()
                    else error
                )
            latency_ms = (time.perf_counter() - began) * 1000
        if target.program:
            await target.program.collect_late_spans(observation)
        trace, placeholder = observation.trace(), job.placeholder()
        outcome, cause = _outcome(failure, trace, target)
        trial = dataclasses.replace(
            placeholder,
            outcome=outcome,
            error=cause,
            output=outputs[-1] if outputs else None,
            turns=[turn | {"output": output} for turn, output in zip(placeholder.turns, outputs, strict=False)]
            + placeholder.turns[len(outputs) :],
            trace_id=trace.trace_id if trace else None,
            latency_ms=latency_ms,
        )
        trial, simulating = (user.recorded_in(trial, outputs), user.traces) if user else (trial, [])
        asked = test and (not (trace and has_ignored_prompt(trace)) if target.program else test.asked)
        return Attempt(trial, trace, asked=bool(asked), simulating=simulating)


def describe_failure(failure: BaseException | None) -> str | None:
    """Return a trial's error message for the exception that its target raised, if any."""
    return str(failure) if isinstance(failure, NotCompletedError) else describe_exception(failure) if failure else None


def _outcome(failure: BaseException | None, trace: Trace | None, target: BoundTarget) -> tuple[Outcome, str | None]:
    """Return `(outcome, error message)` for a trial. `failure` is the exception that the target raised, if any.

    The outcome is "missing" if the agent was not at fault: there was a provider outage, or an async client was used on
    the wrong event loop. Otherwise it is "failed" or "completed".
    """
    cause = describe_failure(failure)
    if failure and (outages.is_outage(failure) or is_wrong_loop_error(cause or "")):
        return "missing", cause
    if trace and (outage := outages.outage_in(trace, at_any_step=target.is_agent)):
        return "missing", outage
    return "failed" if failure else "completed", cause


def _with_json_output(trial: Trial) -> Trial:
    """Replace the trial's outputs with a JSON snapshot for storage. The scorers have already seen the originals."""
    if isinstance(trial.output, str) and not trial.turns:
        return trial
    output, turns = parse_or_keep(to_json([trial.output, trial.turns]))
    return dataclasses.replace(trial, output=output, turns=turns)


def load_setup(ref: Setup | str) -> Setup:
    """Load and validate the user's setup function, which provides each trial's `deps`.

    A generator function is wrapped as a context manager, so the user can `yield` the value as in a pytest fixture.
    """
    setup: Setup = load_target(ref) if isinstance(ref, str) else ref
    try:
        inspect.signature(setup).bind("case")
    except TypeError as error:
        raise CheckreinError(
            f"The setup {getattr(setup, '__name__', ref)} cannot be called with a case ({error}). "
            "Write it as `def setup(case):`, and let it yield the trial's deps."
        ) from error
    if inspect.isasyncgenfunction(setup):
        return asynccontextmanager(setup)
    return contextmanager(setup) if inspect.isgeneratorfunction(setup) else setup


async def enter_setup(setup: Setup, case: Case, stack: AsyncExitStack) -> Any:
    """Call the user's `setup` function for one trial, and return the `deps` value that it provides.

    If `setup` returns a context manager, it is entered now and exited when `stack` closes. A synchronous one is entered
    and exited on the same dedicated thread, so that it blocks no other trial.
    """
    thread, context = ThreadPoolExecutor(1), contextvars.copy_context()
    stack.callback(thread.shutdown, wait=False)

    async def in_thread(function: Callable[..., Any], *arguments: Any) -> Any:
        return await asyncio.wrap_future(thread.submit(context.run, function, *arguments))

    result = await in_thread(setup, case)
    if inspect.isawaitable(result):
        return await result
    if isinstance(result, AbstractAsyncContextManager):
        return await stack.enter_async_context(result)
    if not hasattr(result, "__enter__"):
        return result
    deps = await in_thread(result.__enter__)
    stack.push_async_callback(in_thread, result.__exit__, None, None, None)
    for variable, value in context.items():  # context variables that the setup set apply to the whole trial
        variable.set(value)
    return deps
