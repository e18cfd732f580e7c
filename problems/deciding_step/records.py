"""The result of a search for the deciding step."""

from dataclasses import dataclass, field
from typing import Literal

StepVerdict = Literal["found", "fails_from_start", "cannot_tell"]
SearchLimit = Literal["max_forks", "max_cost", "missing", "blocked", "interrupted"]


@dataclass(frozen=True)
class ForkRate:
    """How often the forks that ran live from `step` succeeded. `low` and `high` are a 95% interval for that rate."""

    step: int
    successes: int
    forks: int
    low: float
    high: float


@dataclass(frozen=True)
class ForkCount:
    """How many of the forks that ran live from `step` succeeded, failed, or were blocked.

    A fork is "blocked" if its outcome is unknown because a write tool was not allowed to run.

    Do not compute a success rate from these counts. It would be biased, because the search decided from earlier
    outcomes how many forks to run.
    """

    step: int
    succeeded: int
    failed: int
    blocked: int


@dataclass(frozen=True)
class DecidingStep:
    """The result of the search for the step that decided one task's failure. It holds no text from the trace.

    Attributes:
        verdict: "found" if a deciding step was found. "fails_from_start" if forks rarely succeed even when they run
            every step again. "cannot_tell" if the forks showed neither.
        step: The number of the deciding step, if one was found.
        steps: The number of steps in the trace.
        score: The name of the score that decided whether a fork succeeded.
        before: The success rate of forks that run the deciding step again. If no deciding step was found, this is the
            rate of forks that ran live from step 1.
        after: The success rate of forks that keep the deciding step as it was recorded.
        likely_steps: The steps that are most likely to be the deciding one, if the search was stopped before it could
            decide.
        stopped_by: What stopped the search before it could decide, such as "max_forks". Otherwise None.
        forks: The number of forks that ran, including those with no result.
        missing: The number of forks that have no result because of an outage or a scorer's error.
        blocked: The number of forks whose outcome is unknown, because a write tool gave an error instead of running.
        cost_usd: The cost in dollars of the forks and their scorers. Calls with no known price are left out, and
            counted in `unpriced_calls`.
        passing_fork: The trace id of a fork that succeeded, to compare with the failed task.
        time_ns: When the result was made.
        by_step: For each step that was forked at, how many forks succeeded, failed or were blocked.
    """

    trace_id: str
    verdict: StepVerdict
    step: int | None
    steps: int
    score: str
    before: ForkRate | None = None
    after: ForkRate | None = None
    likely_steps: list[int] = field(default_factory=list)
    stopped_by: SearchLimit | None = None
    forks: int = 0
    missing: int = 0
    blocked: int = 0
    cost_usd: float | None = None
    unpriced_calls: int = 0
    passing_fork: str | None = None
    time_ns: int | None = None
    by_step: list[ForkCount] = field(default_factory=list)
