"""`find_deciding_step`: run forks until the bisection has a verdict, or a limit is reached."""

import time

from ...core.backend import use
from ...core.display import dollars, plural, shorten
from ...core.errors import AccessError, CheckreinError, UnavailableError
from ...core.terminal import print_note, progress
from ...evals.runner.scheduler import JobLimits, JobUsage
from ...tracing import flush
from ...tracing.store import Store
from .bisection import Bisection
from .forks import ForkRunner, ScoredFork
from .records import DecidingStep, SearchLimit
from .service import DecidingSteps

# The search stops once this many forks, and at least a third of all forks, are missing or blocked.
MAX_WITHOUT_RESULT = 6


class _ForkTally:
    """What the forks so far have cost, and which of them gave no result."""

    def __init__(self, max_forks: int, max_cost: float | None, recorded_usd: float) -> None:
        self._max_forks, self._limits = max_forks, JobLimits(max_cost=max_cost, unit="fork")
        # The highest costs so far of running a fork and of scoring one.
        self._fork_usd, self._scoring_usd = recorded_usd, 0.0
        self.forks = self.unpriced_calls = 0
        self.missing: list[str] = []  # for each fork that had no result, the reason
        self.blocked: list[str] = []  # for each blocked fork, the first write tool that did not run

    @property
    def cost_usd(self) -> float | None:
        return None if self.unpriced_calls and not self._limits.spent_usd else round(self._limits.spent_usd, 12)

    def add(self, fork: ScoredFork) -> None:
        """Add a fork to the totals.

        If there is a spending cap and the fork's cost is unknown, raise `CheckreinError`.
        """
        traces = [fork.replay.trace, *fork.scoring]
        self.forks += 1
        self.unpriced_calls += sum(trace.unpriced_calls for trace in traces)
        self.missing += [fork.reason or ""] if fork.outcome is None else []
        self.blocked += [fork.blocked_tool] if fork.blocked_tool else []
        self._fork_usd = max(self._fork_usd, fork.replay.trace.priced_usd or 0)
        self._scoring_usd = max(self._scoring_usd, sum(trace.priced_usd or 0 for trace in fork.scoring))
        self._limits.count(JobUsage(traces, "completed" if fork.outcome else "missing", fork.reason))

    def reached_limit(self) -> SearchLimit | None:
        """Return the limit that forbids another fork, if there is one."""
        if len(self.missing) + len(self.blocked) >= max(MAX_WITHOUT_RESULT, self.forks / 3):
            return "blocked" if len(self.blocked) > len(self.missing) else "missing"
        cap = self._limits.max_cost
        if cap and self._limits.spent_usd + self._fork_usd + self._scoring_usd > cap:
            return "max_cost"
        return "max_forks" if self.forks >= self._max_forks else None


def find_deciding_step(runner: ForkRunner, max_forks: int = 100, max_cost: float | None = None) -> DecidingStep:
    """Search for the step that decided the failure of the runner's task, and store and return the result.

    Ctrl-C ends the search with what the forks have shown so far.

    Raises:
        CheckreinError: If the recorded task passes the scorer, so that there is no failure to explain. Also if the
            target does not take the recorded steps when it is replayed, or if a fork would run a tool that is not
            allowed. Also if `max_cost` is set and a fork's cost is unknown.
    """
    search, tally = Bisection(runner.steps), _ForkTally(max_forks, max_cost, runner.trace.priced_usd or 0)
    passing: dict[int, str] = {}  # the trace id of a successful fork, by step
    stopped_by: SearchLimit | None = None
    try:
        with progress("Forks, at most", max_forks) as advance:
            is_confirmed = False
            while search.verdict is None and not (stopped_by := tally.reached_limit()):
                step = search.next_step() if is_confirmed else runner.steps + 1
                fork = runner.run(step) if is_confirmed else runner.confirm_failure()
                tally.add(fork)
                if fork.outcome:
                    is_confirmed = True
                    search.add(step, fork.outcome)
                if fork.outcome == "succeeded":
                    passing[step] = fork.replay.trace_id
                advance()
    except KeyboardInterrupt:
        stopped_by = None if search.verdict else "interrupted"
    except CheckreinError:
        if tally.forks:
            print_note(
                f"Stopped after {plural(tally.forks, 'fork')} ({dollars(tally.cost_usd, tally.unpriced_calls)})."
            )
        raise
    finally:
        flush()
    _explain_lost_forks(tally)
    result = DecidingStep(
        runner.trace.trace_id,
        search.verdict or "cannot_tell",
        search.step,
        runner.steps,
        runner.score_name,
        *search.rates(),
        likely_steps=[] if search.verdict else search.likely_steps(),
        stopped_by=stopped_by,
        forks=tally.forks,
        missing=len(tally.missing),
        blocked=len(tally.blocked),
        cost_usd=tally.cost_usd,
        unpriced_calls=tally.unpriced_calls,
        passing_fork=passing.get(search.step or max(passing, default=0)),
        time_ns=time.time_ns(),
        by_step=search.counts(),
    )
    _store(result)
    return result


def _explain_lost_forks(tally: _ForkTally) -> None:
    """Print why forks had no result. The reasons may quote the trace, so they are not part of the stored result."""
    if tally.missing:
        print_note(f"The last fork with no result ended with: {shorten(tally.missing[-1], 300)}")
    for name in dict.fromkeys(tally.blocked):
        print_note(f"{name} may write, so it did not run. To score such forks, add --stand-in {name}=file.py:function.")


def _store(result: DecidingStep) -> None:
    """Store the result, unless no fork had an outcome or the failed task's trace is not in the store.

    The trace must be in the store because a result is deleted only when its trace is pruned. A result for a trace that
    exists only as a saved file would never be deleted.
    """
    try:
        if result.by_step and use(Store).span_ids(result.trace_id):
            use(DecidingSteps).save(result)
    except (AccessError, UnavailableError) as error:  # the forks are paid for, so the caller still gets the result
        print_note(f"The result was not stored: {error}")
