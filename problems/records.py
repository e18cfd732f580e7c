"""The arguments and results of `Problems`."""

from dataclasses import dataclass, field
from typing import Literal

from ..tracing.queries.records import Filter, ScoreBound

ProblemState = Literal["open", "dismissed", "fixed", "returned"]


@dataclass(frozen=True)
class ProblemQuery:
    """A request for the problems among some tasks.

    Attributes:
        filter: Selects the tasks to read. If it names neither a run nor a purpose, production tasks are read. If no
            production task matches, the tasks of evaluations are read instead.
        bad: The condition for a bad task, such as `resolved < 1`. If the filter names a run, the default is that the
            run's primary score is below its best possible value. If few trials reach that value, the median is used
            instead.
        limit: The most problems to return.
        with_closed: Whether to include problems that were dismissed, or that were fixed and have not returned.
        sample: The most tasks to choose for a model to read, up to 200.
    """

    filter: Filter = field(default_factory=Filter)
    bad: ScoreBound | None = None
    limit: int = 20
    with_closed: bool = False
    sample: int = 0


@dataclass(frozen=True)
class ScoreContrast:
    """How often the tasks with a feature have a bad score, compared with the tasks without it.

    Only tasks that have a score are counted.

    Attributes:
        bad: The number of tasks that have the feature and a bad score.
        tasks: The number of tasks that have the feature.
        other_bad: The number of tasks that lack the feature and have a bad score.
        other_tasks: The number of tasks that lack the feature.
        q_value: The lowest false discovery rate at which the difference is significant. It is None unless the feature
            was tested and found significant.
    """

    bad: int
    tasks: int
    other_bad: int
    other_tasks: int
    q_value: float | None = None


@dataclass(frozen=True)
class Finding:
    """One observation about a problem's tasks.

    Attributes:
        kind: The kind of observation. It is either something wrong in itself, such as "error" or "loop", or something
            that is associated with a bad score, such as "tool" or "topic".
        title: The observation in words.
        tasks: The number of tasks to which the observation applies, among all the tasks that were read.
        shared: How many of those are the problem's tasks.
        contrast: How often those tasks have a bad score, compared with the other tasks. None if they have no score.
    """

    kind: str
    title: str
    tasks: int
    shared: int
    contrast: ScoreContrast | None = None


@dataclass(frozen=True)
class Trend:
    """How the number of tasks that have a problem changes over time.

    Attributes:
        direction: Whether the problem is more common ("rising") or less common ("falling") in the later half of all
            tasks than in the earlier half. "unclear" means that the change is not significant.
        start_ns: The start of the first period.
        period_ns: The length of each period.
        tasks: For each period, the number of tasks that have the problem.
        all_tasks: For each period, the total number of tasks.
    """

    direction: Literal["rising", "falling", "unclear"]
    start_ns: int
    period_ns: int
    tasks: list[int]
    all_tasks: list[int]


@dataclass(frozen=True)
class Problem:
    """A group of tasks that go wrong in the same way.

    Attributes:
        id: An id that stays the same in later searches.
        title: What goes wrong.
        kind: The kind of the first finding.
        tasks: The number of tasks.
        users: The number of their users, or None if none of them names a user.
        cost_usd: What the tasks cost, leaving out the calls that have no known price. None if no call has a price.
        cost_caveats: The caveats that apply to at least part of that cost: "inexact", "estimated" or "simulated".
        first_release: The release of the earliest task that has one.
        examples: The trace ids of the latest few tasks.
        findings: The finding that defines the problem, and then those that overlap with it.
        state: "open", "dismissed", "fixed" or "returned". A problem has "returned" if it was marked as fixed, and a
            task that began later has it again.
        decided_by: Who dismissed the problem or marked it as fixed.
        name: A title that a model wrote for the problem, if a model was asked. It has not been verified.
    """

    id: str
    title: str
    kind: str
    tasks: int
    users: int | None
    cost_usd: float | None
    unpriced_calls: int
    cost_caveats: list[str]
    trend: Trend
    first_ns: int
    last_ns: int
    first_release: str | None
    examples: list[str]
    findings: list[Finding]
    state: ProblemState = "open"
    decided_by: str | None = None
    name: str | None = None


@dataclass(frozen=True)
class SampledProblem:
    """A problem that a model reported in a sample of tasks. It is unverified, and how common it is overall is unknown.

    Attributes:
        title: What goes wrong, in the words of the model that first reported it.
        trace_ids: The tasks of this sample that have it, according to the model, newest first.
    """

    id: str
    title: str
    trace_ids: list[str]
    state: ProblemState = "open"


@dataclass(frozen=True)
class ModelReading:
    """What a model found in a sample of the tasks that the rules put in no problem, and what the model's calls cost.

    Attributes:
        closed: How many of the problems that the model reported are left out because they were dismissed or fixed.
        sample_size: The number of tasks that the model read.
        calls: The number of times that the model was asked, including the request to name the rules' problems.
        cost_usd: What those calls cost, leaving out any that have no known price. None if no call has a price.
        failures: Why a call failed, or why a part of a reply was ignored.
    """

    model: str
    problems: list[SampledProblem]
    closed: int
    sample_size: int
    calls: int
    cost_usd: float | None
    unpriced_calls: int
    failures: list[str]


@dataclass(frozen=True)
class ProblemReport:
    """The problems among some tasks, largest first.

    Attributes:
        total: The number of problems, including those beyond the limit.
        closed: The number of problems that are left out because they were dismissed or fixed.
        filter: The filter that was used, with its default purpose filled in.
        tasks: The number of tasks that were read. Tasks that have not ended are left out.
        without_content: How many of them have no recorded input, so that only some rules apply.
        bad: The condition for a bad task, if there is one.
        scored_tasks: The number of tasks that have that score.
        bad_tasks: The number of those that are bad.
        unexplained_tasks: The number of bad tasks that are in no problem.
        units: The number of distinct cases or users among the scored tasks. Each counts once in the tests.
        sample: The trace ids of a random sample of the tasks that are in no problem, if the query asked for one. If
            `bad` is set, only bad tasks are sampled.
        sampled_from: The number of tasks from which the sample was drawn.
        reading: What a model reported in that sample, if a model was asked.
    """

    problems: list[Problem]
    total: int
    closed: int
    filter: Filter
    tasks: int
    without_content: int
    bad: ScoreBound | None = None
    scored_tasks: int = 0
    bad_tasks: int = 0
    unexplained_tasks: int = 0
    units: int = 0
    sample: list[str] = field(default_factory=list)
    sampled_from: int = 0
    reading: ModelReading | None = None
