"""The models of the read API's responses about runs and comparisons."""

from types import SimpleNamespace
from typing import Any, Literal, Self

from pydantic import Field

from ...evals.comparisons.comparison import Comparison
from ...evals.comparisons.report import headline
from ...evals.comparisons.results import CaseChange, Metric
from ...evals.runs.run import Run
from ...evals.runs.run_log import RunListing
from ...evals.runs.trial import Trial
from ..readings import whole_cost
from .fields import CostCaveats, High, Low, NextCursor, Notes, ResponseModel, Time, utc_time


class RunItem(ResponseModel):
    """The results of one version on one dataset."""

    name: str
    created_time: Time
    version: str | None
    target: str | None
    dataset: str | None
    commit: str | None
    uncommitted_changes: bool | None = Field(description="Whether the code differed from `commit`.")
    score_names: list[str] = Field(description="The first is the primary score.")
    case_count: int
    trial_count: int
    stopped_early: bool = Field(description="Whether the run skipped cases because its verdict was settled.")

    @classmethod
    def of(cls, listing: RunListing, **given: Any) -> Self:
        info, code = listing.info, listing.info.code
        return cls.build(
            info,
            created_time=utc_time(info.created_ns),
            commit=code.commit if code else None,
            uncommitted_changes=code.changed if code and code.commit else None,
            score_names=info.scores,
            case_count=listing.cases,
            trial_count=listing.trials,
            **given,
        )


class RunList(ResponseModel):
    runs: list[RunItem]
    next_cursor: NextCursor


class RunScore(ResponseModel):
    mean: float | None = Field(description="The mean of the cases' means.")
    low: Low
    high: High
    missing: int = Field(description="The trials that lack the score.")


class TrialItem(ResponseModel):
    """One attempt at one case."""

    case: str
    trial: int = Field(description="The repeat's number, from 0.")
    outcome: Literal["completed", "failed", "missing"]
    error: str | None
    trace_id: str | None
    input: Any
    expected: Any
    output: Any
    metadata: dict[str, Any]
    scores: dict[str, float | None]
    reasons: dict[str, Any] = Field(description="The scorers' explanations, by score.")
    latency_ms: float | None
    cost_usd: float | None
    cost_caveats: CostCaveats
    reused_from: str | None = Field(description="The run that made the trial, if this run reused it.")

    @classmethod
    def of(cls, trial: Trial, score_names: list[str]) -> Self:
        return cls.build(trial, scores={name: trial.score(name) for name in score_names}, cost_caveats=trial.cost_notes)


class RunDetail(RunItem):
    """A run's mean scores and its cost, and a page of its trials."""

    scores: dict[str, RunScore]
    cost_usd: float | None = Field(description="Null if any trial's cost is unknown. Reused trials add nothing.")
    priced_usd: float | None = Field(description="The cost of the trials whose cost is known.")
    unpriced_trials: int
    cost_caveats: CostCaveats
    trials: list[TrialItem]
    next_cursor: NextCursor

    @classmethod
    def of_run(cls, run: Run, trials: list[Trial], next_cursor: str | None) -> Self:
        return cls.of(
            RunListing(run.info, len(run.cases), len(run.trials)),
            scores={name: RunScore.build(summary) for name, summary in run.scores.items()},
            cost_usd=whole_cost(run.cost.total_usd, run.cost.unknown_trials),
            priced_usd=run.cost.total_usd,
            unpriced_trials=run.cost.unknown_trials,
            cost_caveats=run.cost.notes,
            trials=[TrialItem.of(trial, run.info.scores) for trial in trials],
            next_cursor=next_cursor,
        )


class MetricVerdict(ResponseModel):
    """How the candidate differs from the baseline in a score, in dollars per trial, or in milliseconds of latency."""

    name: str
    kind: Literal["score", "cost", "latency"]
    verdict: Literal["better", "worse", "equivalent", "inconclusive"]
    baseline: float | None
    candidate: float | None
    difference: float | None = Field(description="The candidate minus the baseline.")
    low: Low
    high: High
    ratio: float | None = Field(description="The candidate divided by the baseline, if the test was of that ratio.")
    ratio_low: Low
    ratio_high: High
    p_value: float | None
    adjusted_p_value: float | None = Field(description="After Holm's correction. It decides the verdict.")
    fragile: bool = Field(description="Whether the missing results could change the verdict.")
    lower_is_better: bool
    cases: int = Field(description="The cases that have a value on both sides.")

    @classmethod
    def of(cls, metric: Metric) -> Self:
        return cls.build(SimpleNamespace(**metric.to_dict()))


class ChangedCase(ResponseModel):
    """A case whose mean primary score changed, with a trace from each run as an example."""

    case: str
    baseline: float
    candidate: float
    difference: float
    flaky: bool = Field(description="Whether the case's repeats vary so much that the change may be noise.")
    baseline_trace_id: str | None
    candidate_trace_id: str | None

    @classmethod
    def of(cls, change: CaseChange) -> Self:
        old, new = change.baseline_trial, change.candidate_trial
        return cls.build(change, baseline_trace_id=old.trace_id, candidate_trace_id=new.trace_id)


class RunComparison(ResponseModel):
    """The verdicts on a candidate run, and a page of the cases that changed."""

    baseline: str
    candidate: str
    margin: float | None
    primary: MetricVerdict = Field(description="The score that decides the comparison.")
    secondary: list[MetricVerdict] = Field(description="The other scores, the cost and the latency.")
    tries: list[MetricVerdict] = Field(description="pass@k and pass^k, if a pass/fail primary score has repeats.")
    improved_count: int
    regressed_count: int
    flaky_count: int
    missing_share: float = Field(description="The share of the primary score's results that are missing.")
    scored_differently: list[str] = Field(description="The scores that are left out because their scorers differ.")
    cost_caveats: CostCaveats
    notes: Notes
    changes: list[ChangedCase]
    next_cursor: NextCursor

    @classmethod
    def of(cls, comparison: Comparison, changes: list[CaseChange], next_cursor: str | None) -> Self:
        primary, *secondary = map(MetricVerdict.of, comparison.metrics)
        return cls.build(
            comparison,
            baseline=comparison.baseline.name,
            candidate=comparison.candidate.name,
            primary=primary,
            secondary=secondary,
            tries=list(map(MetricVerdict.of, comparison.tries)),
            improved_count=len(comparison.improved),
            regressed_count=len(comparison.regressed),
            flaky_count=len(comparison.flaky),
            cost_caveats=sorted({*comparison.baseline.cost.notes, *comparison.candidate.cost.notes}),
            notes=[headline(comparison)],
            changes=list(map(ChangedCase.of, changes)),
            next_cursor=next_cursor,
        )
