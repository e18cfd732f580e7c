"""The arguments and results of `Problems`."""

from dataclasses import dataclass, field
from typing import Literal

from ..tracing.queries.records import Filter, ScoreBound

ProblemState = Literal["open", "dismissed", "fixed", "returned"]


@dataclass(frozen=True)
class ProblemQuery:
    """A request for the problems among some tasks.

    Attributes:
        filter: The tasks to read. Unless it names a run or a purpose, these are production tasks, or else the tasks of
            evaluations if no production task matches.
        bad: The condition for a bad task, such as `resolved < 1`. For a run, it defaults to the primary score being
            below its best value.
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
    """How often the scored tasks with a feature are bad, beside the other scored tasks.

    `q_value` is the false discovery rate at which the difference is significant. It is None if no test was made.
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
        kind: A fault, such as "error" or "loop", or a feature that goes with a bad score, such as "tool" or "topic".
        title: The observation in words.
        tasks: The number of tasks to which it applies.
        shared: How many of those are the problem's tasks.
        contrast: The score of the tasks that have this feature. None if no score was given.
    """

    kind: str
    title: str
    tasks: int
    shared: int
    contrast: ScoreContrast | None = None


@dataclass(frozen=True)
class Trend:
    """A problem's tasks over time.

    Attributes:
        direction: How its share changed from the earlier half of all tasks to the later half. "unclear" means that no
            change is significant.
        start_ns: The start of the first period.
        period_ns: The length of each period.
        tasks: The problem's tasks in each period.
        all_tasks: All tasks in each period.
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
        cost_usd: What the tasks cost, apart from `unpriced_calls`. None if no call has a price.
        cost_caveats: Those of "inexact", "estimated" and "simulated" that apply to some of that cost.
        first_release: The release of the earliest task that has one.
        examples: The trace ids of the latest few tasks.
        findings: The finding that defines the problem, and then those that overlap with it.
        state: "returned" means that a task began after the problem was marked as fixed.
        decided_by: Who dismissed the problem or marked it as fixed.
        name: A model's name for the problem, if one was asked. Nothing has checked it.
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
    """A problem that a model reported in a sample. Nothing has checked it, and its size among all tasks is unknown.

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
    """What a model reported in a sample of the tasks that are in no problem, and what its calls cost.

    Attributes:
        closed: The number of its problems that are left out because they were dismissed or fixed.
        sample_size: The number of tasks that the model read.
        calls: The number of questions that it was asked, including the one for the problems' names.
        cost_usd: What they cost, apart from `unpriced_calls`. None if none has a price.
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
        units: The number of distinct cases or users among the scored tasks. Each counts once in the tests.
        sample: The trace ids of a random sample of the tasks that are in no problem, if the query asked for one. With
            a score, it has only bad tasks.
        sampled_from: The number of tasks from which the sample was drawn.
        reading: What a model reported in that sample, if one was asked.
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
    units: int = 0
    sample: list[str] = field(default_factory=list)
    sampled_from: int = 0
    reading: ModelReading | None = None
