"""The user's `setup`, which gives each trial state of its own."""

import asyncio
import contextvars
import dataclasses
import inspect
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

from ...core.concurrency import is_wrong_loop_error
from ...core.errors import CheckreinError, describe_exception
from ...core.jsontext import parse_or_keep, to_json
from ...core.targets import load_target
from ...core.terminal import print_note
from ...harness.run_mode import running_as
from ...tracing.sdk.observation import observe
from ...tracing.traces.trace import Trace
from ...versions import under_test
from ..datasets.dataset import Case
from ..runs.trial import NOT_RUN, Outcome, Trial
from ..scorers import Scorer
from ..scorers.scoring import score_trial
from . import outages
from .scheduler import JobUsage
from .target import BoundTarget, NotCompletedError, Target, TargetRef

Setup = Callable[[Case], Any]


def setup_named(ref: Setup | str) -> Setup:
    """A generator function needs no decorator, as a pytest fixture does not."""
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
    """The trial's deps. Sync code begins and ends on one thread of its own, so that it holds up no other trial."""
    thread, context = ThreadPoolExecutor(1), contextvars.copy_context()
    stack.callback(thread.shutdown, wait=False)

    async def aside(function: Callable[..., Any], *arguments: Any) -> Any:
        return await asyncio.wrap_future(thread.submit(context.run, function, *arguments))

    made = await aside(setup, case)
    if inspect.isawaitable(made):
        return await made
    if isinstance(made, AbstractAsyncContextManager):
        return await stack.enter_async_context(made)
    if not hasattr(made, "__enter__"):
        return made
    deps = await aside(made.__enter__)
    stack.push_async_callback(aside, made.__exit__, None, None, None)
    for variable, value in context.items():  # what the setup set holds for the rest of its trial
        variable.set(value)
    return deps


# JOINED: One trial: set up, run the target, tell whose fault any failure was, and mark the result.


@dataclass(frozen=True, eq=False)
class TrialJob:
    subject: BoundTarget
    case: Case
    number: int = 0  # of the trial
    run: str | None = None

    def blank(self) -> Trial:
        """What stands for this trial until it has run."""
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
        )


@dataclass(frozen=True)
class Attempt:
    trial: Trial
    trace: Trace | None = None
    asked: bool = False  # for the prompt under test
    scoring: Sequence[Trace] = ()  # of the scorers that called models

    @property
    def traces(self) -> list[Trace]:
        return [*filter(None, [self.trace]), *self.scoring]

    @property
    def spent(self) -> JobUsage:
        return JobUsage(self.traces, self.trial.outcome, self.trial.error)


class TrialRunner:
    """All that is the same for every trial."""

    def __init__(
        self,
        target: TargetRef,
        scorers: Sequence[Scorer],
        *,
        setup: Setup | str | None = None,
        allow: Iterable[str] = (),
        stand_ins: Mapping[str, Callable[..., Any] | str] | None = None,
        timeout: float | None = None,
    ) -> None:
        self.target, self.scorers, self.timeout = Target(target), scorers, timeout
        self._setup = setup_named(setup) if setup else self.target.own_setup()
        self._allow = frozenset([allow] if isinstance(allow, str) else allow)
        self._stand_ins = {n: load_target(f) if isinstance(f, str) else f for n, f in (stand_ins or {}).items()}
        if refused := [name for name in self.target.write_tools() if name not in (*self._allow, *self._stand_ins)]:
            raise CheckreinError(
                f"The agent {self.target.name} has tools that write, which every trial would really run: "
                f"{', '.join(refused)}. If that is safe, add {' '.join(f'--allow {name}' for name in refused)} "
                f"(in Python, allow=[...]). Or replace one with --stand-in {refused[0]}=file.py:function, "
                'or, if a tool changes nothing, mark it @tool(effect="read").'
            )

    async def attempt(self, job: TrialJob) -> Attempt:
        """Raises CheckreinError for a mistake in the set-up. Any other failure is in the trial."""
        attempt = None
        try:
            async with AsyncExitStack() as stack:
                stack.enter_context(observe("eval"))  # whatever the setup traces is not production
                deps = await enter_setup(self._setup, job.case, stack) if self._setup else None
                attempt = await self._run(job, deps)
                with observe("judge", job.run, job.case.id, job.number, attempt.trial.trace_id) as scoring:
                    trial = await score_trial(attempt.trial, self.scorers, job.case, attempt.trace, deps)
                attempt = dataclasses.replace(attempt, trial=_storable(trial), scoring=scoring.traces())
        except CheckreinError:
            raise
        except Exception as error:
            if attempt is None:
                return Attempt(dataclasses.replace(job.blank(), error=f"The setup failed: {describe_exception(error)}"))
            print_note(f"The setup of case {job.case.id} failed during cleanup: {describe_exception(error)}")
        assert attempt is not None
        return attempt

    async def _run(self, job: TrialJob, deps: Any) -> Attempt:
        subject, failure = job.subject, None
        outputs: list[Any] = []
        with (
            observe("eval", job.run, job.case.id, job.number) as observation,
            under_test(subject.prompt) if subject.prompt else nullcontext() as test,
            # Another framework may call tools on threads of its own.
            running_as(
                "eval", whole_process=not subject.is_agent, allowed=self._allow, stand_ins=self._stand_ins
            ) as held,
        ):
            began, limit = time.perf_counter(), asyncio.timeout(self.timeout)
            try:
                async with limit:
                    await subject.answer(job.case, deps, outputs)
            except (Exception, SystemExit) as error:
                if mistake := outages.set_up_mistake(error):
                    raise mistake from mistake.__cause__
                failure = (
                    TimeoutError(f"The trial exceeded the time limit of {self.timeout:g} s.")
                    if limit.expired()
                    else error
                )
            latency_ms = (time.perf_counter() - began) * 1000
        if held.refusals:  # the target caught it, and answered without the tool
            raise held.refusals[0]
        trace, blank = observation.trace(), job.blank()
        outcome, cause = _outcome(failure, trace, subject)
        trial = dataclasses.replace(
            blank,
            outcome=outcome,
            error=cause,
            output=outputs[-1] if outputs else None,
            turns=[turn | {"output": said} for turn, said in zip(blank.turns, outputs, strict=False)]
            + blank.turns[len(outputs) :],
            trace_id=trace.trace_id if trace else None,
            latency_ms=latency_ms,
        )
        return Attempt(trial, trace, asked=bool(test and test.asked))


def _outcome(failure: BaseException | None, trace: Trace | None, subject: BoundTarget) -> tuple[Outcome, str | None]:
    cause = str(failure) if isinstance(failure, NotCompletedError) else describe_exception(failure) if failure else None
    if failure and (outages.is_outage(failure) or is_wrong_loop_error(cause or "")):
        return "missing", cause
    if trace and (outage := outages.outage_in(trace, at_any_step=subject.is_agent)):
        return "missing", outage
    return "failed" if failure else "completed", cause


def _storable(trial: Trial) -> Trial:
    """Scorers see the answer itself. What is kept is its JSON, as it is now."""
    if isinstance(trial.output, str) and not trial.turns:
        return trial
    output, turns = parse_or_keep(to_json([trial.output, trial.turns]))
    return dataclasses.replace(trial, output=output, turns=turns)
