"""The models of the read API's responses about problems."""

from typing import Literal, Self

from pydantic import Field

from ...problems import Finding, Problem
from .fields import NextCursor, Notes, PricedModel, ResponseModel, Time, cost_fields, utc_time


class BadScoreCounts(ResponseModel):
    """How many of the scored tasks with a finding have a bad score, and how many of the other scored tasks."""

    bad: int
    tasks: int
    other_bad: int
    other_tasks: int
    q_value: float | None = Field(description="The false discovery rate. Null unless the difference is significant.")


class FindingItem(ResponseModel):
    """One observation about a problem's tasks."""

    kind: str = Field(description="Such as error, loop, tool or topic.")
    title: str
    tasks: int = Field(description="The tasks to which it applies, among all that were read.")
    shared: int = Field(description="How many of those are the problem's tasks.")
    contrast: BadScoreCounts | None

    @classmethod
    def of(cls, finding: Finding) -> Self:
        return cls.build(finding, contrast=finding.contrast and BadScoreCounts.build(finding.contrast))


class ProblemItem(PricedModel):
    """Tasks that go wrong in the same way. A task can have several problems, so their costs must not be added up."""

    id: str
    title: str
    kind: str
    state: Literal["open", "dismissed", "fixed", "returned"]
    decided_by: str | None
    tasks: int
    users: int | None = Field(description="Null if none of the tasks names a user.")
    trend: Literal["rising", "falling", "unclear"]
    first_time: Time
    last_time: Time
    first_release: str | None
    examples: list[str] = Field(description="The trace ids of the latest few tasks.")
    findings: list[FindingItem] = Field(description="The first defines the problem.")

    @classmethod
    def of(cls, problem: Problem) -> Self:
        return cls.build(
            problem,
            trend=problem.trend.direction,
            first_time=utc_time(problem.first_ns),
            last_time=utc_time(problem.last_ns),
            findings=list(map(FindingItem.of, problem.findings)),
            **cost_fields(problem.cost_usd, problem.unpriced_calls, problem.cost_caveats),
        )


class ProblemList(ResponseModel):
    tasks: int = Field(description="The tasks that were read.")
    notes: Notes
    problems: list[ProblemItem]
    next_cursor: NextCursor
