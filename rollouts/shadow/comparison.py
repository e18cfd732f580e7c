"""Comparing a shadow's candidate with production, on pairs of a production task and the candidate's repeat of it.

One user's pairs are correlated, so the statistics treat them as repeated trials of one case.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

from ...core.backend import use
from ...core.display import dollars, plural
from ...evals.comparisons.pairing import Pairing
from ...evals.comparisons.report import change_cells
from ...evals.comparisons.results import Metric, level_text
from ...evals.reports.blocks import Grid, Paragraph, Report
from ...evals.reports.figures import p_text, score_text
from ...evals.reports.reported import Reported
from ...evals.runs.run import Run
from ...evals.runs.trial import RunInfo, Trial
from ...harness.shadow.pairs import LeftOut, PairSide, ShadowLog, ShadowPair, ShadowTotals
from ..display import describe_shadow_errors
from ..records import RolloutStatus

COMPLETED, TOOL_CALLS = "completed", "tool calls"
WHY_LEFT_OUT: dict[LeftOut, str] = {
    "unrecorded_write": "the candidate asked for a write that production had not made, which did not run",
    "needs_deps": "the candidate called a read tool that may need deps; pass the Agent a factory in deps=",
    "needs_loop": "async clients are bound to the event loop of Agent.run; serve with Agent.arun, or use --target",
    "outage": "the model's provider failed",
    "no_input": "the stored trace holds no input",
    "lost": "the shadow's process ended before it finished",
    "not_asked": "the task ended before it asked for the prompt",
    "shadow_fault": "running in shadow caused an error that is not the version's fault",
    "refused": "the shadow was refused",
}


@dataclass(frozen=True, repr=False)
class ShadowComparison(Reported):
    """A shadow's results: a verdict on each metric, and counts of the pairs that were compared or left out."""

    metrics: list[Metric]  # the scores, then completion, cost, latency and tool calls
    compared: int  # the number of pairs compared
    same_calls: int  # the number of compared pairs whose sides made identical tool calls
    left_out: dict[LeftOut, int]  # the number of other pairs, by the reason
    held_tools: dict[str, int]  # how often each write tool was held back
    cost_notes: list[str]
    totals: ShadowTotals
    pairs: list[ShadowPair]

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "pairs"}

    def report(self) -> Report:
        totals, report = self.totals, Report()
        if self.metrics:
            headers = ["metric", "production", "shadow", "change", "95% interval", "p", "verdict"]
            report.append(Grid(headers, [self._row(metric) for metric in self.metrics], headers[1:-1]))
        spent = "" if totals.spent_usd is None else f" The shadow has cost {dollars(totals.spent_usd)}."
        lines = [f"Compared: {plural(self.compared, 'pair')}, {self.same_calls:,} with the same tool calls.{spent}"]
        for why, count in self.left_out.items():
            errors = (
                f" {describe_shadow_errors([p for p in self.pairs if p.left_out == why])}"
                if why in ("not_asked", "shadow_fault")
                else ""
            )
            lines.append(f"Left out: {plural(count, 'pair')}, because {WHY_LEFT_OUT[why]}.{errors}".strip())
        if self.held_tools:
            tools = ", ".join(f"{name} ({count:,})" for name, count in self.held_tools.items())
            lines.append(f"Write tools held back: {tools}.")
        if totals.dropped:
            lines.append(f"Not shadowed, because the queue was full: {plural(totals.dropped, 'task')}. Lower --sample.")
        return [*report, Paragraph("\n".join(lines))]

    def _row(self, metric: Metric) -> list[str]:
        levels, name = (metric.baseline, metric.candidate), metric.name
        if name == TOOL_CALLS:
            texts = [score_text(level, pass_fail=False) for level in levels]
            metric = replace(metric, kind="score")
        else:
            texts = [level_text(metric, level, [n for n in self.cost_notes if n == "unpriced"]) for level in levels]
        if metric.kind == "cost":
            name = ", ".join(["cost per task", *(note for note in self.cost_notes if note != "unpriced")])
        verdict = metric.verdict + (", fragile" if metric.fragile else "")
        return [name, *texts, *change_cells(metric, metric), p_text(metric.adjusted_p_value), verdict]


def compare_shadow(status: RolloutStatus) -> ShadowComparison:
    """Load a shadow rollout's pairs, and compare its candidate with production."""
    rollout, pairs = status.rollout, use(ShadowLog).pairs(status.rollout.id)
    ranges = {each.name: (each.worst, each.best) for each in status.plan.metrics if each.worst < each.best != 1}
    ranges |= {score: ends for pair in pairs for score, ends in pair.ranges.items()}
    compared = [(pair.unit, pair.sides) for pair in pairs if pair.sides]
    return ShadowComparison(
        _metrics(compared, ranges) if compared else [],
        len(compared),
        sum(bool(pair.same_calls) for pair in pairs if pair.sides),
        dict(Counter(pair.left_out for pair in pairs if pair.left_out)),
        dict(Counter(tool for pair in pairs for tool in pair.held_tools).most_common()),
        sorted({note for _, sides in compared for side in sides for note in side.cost_notes}),
        use(ShadowLog).totals(rollout.id),
        pairs,
    )


def _metrics(
    compared: list[tuple[str, tuple[PairSide, PairSide]]], ranges: dict[str, tuple[float, float]]
) -> list[Metric]:
    """Compare the candidate with production on each score, and on completion, cost, latency and number of tool calls.

    `compared` holds `(unit, (production's result, the candidate's result))` for each pair. Scores that only production
    gets, such as user feedback, are left out.
    """
    from ...evals.comparisons.verdicts import PairedSample, compute_metrics, cost_and_latency_samples, score_sample

    shared = (name for _, (old, new) in compared for name in old.scores if name in new.scores)
    names = list(dict.fromkeys([*shared, COMPLETED]))
    trials = ([_trial(unit, number, sides[side]) for number, (unit, sides) in enumerate(compared)] for side in (0, 1))
    pairing = Pairing(*(Run(RunInfo("", names, 0, ranges=ranges), each) for each in trials))
    calls: dict[str, Any] = {}
    for unit, sides in compared:
        for counts, side in zip(calls.setdefault(unit, ([], [])), sides, strict=True):
            counts.append(len(side.tools))
    samples = [*(score_sample(pairing, name) for name in names), *cost_and_latency_samples(pairing)]
    if any(side.tools for _, sides in compared for side in sides):
        samples.append(PairedSample(TOOL_CALLS, "cost", calls))
    return [metric for metric, _ in compute_metrics(samples)]


def _trial(unit: str, number: int, side: PairSide) -> Trial:
    scores = side.scores | {COMPLETED: float(side.status == "completed")}
    return Trial(unit, number, scores, latency_ms=side.latency_ms, cost_usd=side.cost_usd, cost_notes=side.cost_notes)
