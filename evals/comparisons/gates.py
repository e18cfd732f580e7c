"""Gates: whether a version may be released, given its verdict, floors on its scores, and limits on cost and latency."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from statistics import fmean
from typing import TYPE_CHECKING, Any

from ...core.errors import CheckreinError
from ..reports.blocks import Paragraph, Report, Tone
from ..reports.figures import score_text
from ..reports.reported import Reported
from ..runs.run import Run
from .results import (
    COST_EXACT_FROM,
    MAX_MISSING,
    MIN_CASES,
    ComparisonResult,
    GateReason,
    Kind,
    Outcome,
    outcome_of,
    size_text,
)

if TYPE_CHECKING:
    from ..scorers import Scorer


_OUTCOME_TEXT: dict[Outcome, tuple[str, Tone]] = {
    "fail": ("failed", "bad"),
    "undecided": ("undecided", "open"),
    "pass": ("passed", "good"),
}  # most severe first


@dataclass(frozen=True)
class GateCheck:
    """One condition of a gate, and its result."""

    name: str
    reason: GateReason
    summary: str

    @property
    def outcome(self) -> Outcome:
        return outcome_of(self.reason)


@dataclass(frozen=True, repr=False)
class Gate(Reported):
    """The result of a gate, which passes only if all its checks pass. Printing it shows the report.

    Attributes:
        outcome: "fail" if any check failed, else "undecided" if any check was undecided, else "pass".
        summary: One sentence with the outcome and the reasons for it.
    """

    checks: list[GateCheck]

    @property
    def reason(self) -> GateReason:
        """The reason code of the check that decides the gate, such as "worse" or "within_margin".

        That is the first check that failed. If none failed, it is the first undecided check. If all passed, it is the
        first check.
        """
        return min(self.checks, key=lambda check: list(_OUTCOME_TEXT).index(check.outcome)).reason

    @property
    def outcome(self) -> Outcome:
        return outcome_of(self.reason)

    @property
    def summary(self) -> str:
        deciding = "; ".join(check.summary for check in self.checks if check.outcome == self.outcome)
        return f"Gate {_OUTCOME_TEXT[self.outcome][0]}: {deciding}."

    def to_dict(self) -> dict[str, Any]:
        """Convert the gate's result to plain data.

        Returns:
            A dict with the `outcome`, `reason` and `summary`, and the same for each of the `checks`.
        """
        checks = [asdict(check) | {"outcome": check.outcome} for check in self.checks]
        return {"outcome": self.outcome, "reason": self.reason, "summary": self.summary, "checks": checks}

    def report(self) -> Report:
        others = [
            f"{_OUTCOME_TEXT[c.outcome][0].title()}: {c.summary}." for c in self.checks if c.outcome != self.outcome
        ]
        verdict = Paragraph(self.summary, _OUTCOME_TEXT[self.outcome][1])
        return [verdict, Paragraph("\n".join(others), "note")] if others else [verdict]


@dataclass(frozen=True)
class GateRules:
    """The conditions that a gate checks. `Comparison.gate` describes the fields."""

    max_missing: float = MAX_MISSING
    floors: Mapping[str, float] = field(default_factory=dict)
    max_cost_ratio: float | None = None
    max_latency_ratio: float | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.max_missing <= 1:
            raise CheckreinError(f"--max-missing is {self.max_missing:g}, and must be from 0 to 1. For 5%, give 0.05.")
        for kind, ratio in self.ratios.items():
            if not 0 < ratio < math.inf:
                raise CheckreinError(f"The limit on {kind} is {ratio:g}. Give a ratio above 0: 1.1 allows 10% more.")

    @property
    def ratios(self) -> dict[Kind, float]:
        given: dict[Kind, float | None] = {"cost": self.max_cost_ratio, "latency": self.max_latency_ratio}
        return {kind: ratio for kind, ratio in given.items() if ratio is not None}

    def check_floors(self, scorers: Sequence[Scorer]) -> None:
        """Raise `CheckreinError` if a floor (a minimum for a score's mean) does not fit `scorers`.

        Call this before running trials, so that a mistake costs no money. A floor must lie within its score's range. A
        floor for an unknown score name is an error only if all scorers are built in, because a custom scorer may return
        a dict of scores with other names.
        """
        ranges = {scorer.name: scorer.range for scorer in scorers}
        for name, floor in self.floors.items():
            if name not in ranges and all(scorer.is_built_in for scorer in scorers):
                raise CheckreinError(
                    f"There is a floor for {name!r}, but no scorer gives that score. "
                    f"Add its --scorer, or use: {', '.join(ranges)}."
                )
            _check_floor(name, floor, ranges.get(name))

    def gate(self, result: ComparisonResult | Run) -> Gate:
        """Check `result` against these rules, and return the `Gate` with the outcome.

        A comparison is checked against all the rules. A single run is checked only against `floors`, the minimum means
        of its scores.
        """
        if isinstance(result, Run):
            if self.ratios or not self.floors:
                raise CheckreinError(
                    "A single run can only be checked against floors. Give a floor, or compare it with a baseline."
                )
            return Gate(self._floors(result))
        too_many_missing = result.cases and result.missing_share > self.max_missing
        reason = "missing" if too_many_missing else result.gate_reason
        verdict = GateCheck(f"{result.metrics[0].name} verdict", reason, gate_clause(result, reason, self.max_missing))
        limits = [GateCheck(f"{kind} limit", *self._limit(result, kind, ratio)) for kind, ratio in self.ratios.items()]
        return Gate([verdict, *self._floors(result.candidate), *limits])

    def _floors(self, run: Run) -> list[GateCheck]:
        return [GateCheck(f"{name} floor", *self._floor(run, name, floor)) for name, floor in self.floors.items()]

    def _floor(self, run: Run, name: str, floor: float) -> tuple[GateReason, str]:
        """Check that the run's mean for the score `name` is at least `floor`, and return `(reason code, explanation)`.

        - The check passes if the mean reaches `floor` even when every missing score is given the worst value.
        - It fails if the mean is below `floor` even when every missing score is given the best value.
        - It is undecided in between, and also whenever too many scores are missing.

        If the run stopped early, the cases that it skipped could move the mean. The check is then undecided unless the
        mean's whole confidence interval is on one side of `floor`.
        """
        from ..runs.summary import mean_interval, score_limits

        if name not in run.scores:
            raise CheckreinError(
                f"The run {run.name} has no score {name!r} for a floor. It has: {', '.join(run.scores)}."
            )
        score = run.scores[name]
        known = [value for trial in run.trials if (value := trial.score(name)) is not None]
        limits = score_limits(known, run.info.ranges.get(name))
        _check_floor(name, floor, limits if known else None)
        trials = len(run.counted_trials)
        if score.mean is None or score.missing / trials > self.max_missing:
            return "missing", f"{score.missing:,} of {trials:,} {name} results for {run.name} are missing"
        at_worst, at_best = (_imputed_means(run, name, fill) for fill in limits or (min(known), max(known)))
        worst, best = round(fmean(at_worst), 12), round(fmean(at_best), 12)
        if run.info.stopped_early:
            low, high = mean_interval(at_worst, limits, "stopped")[0], mean_interval(at_best, limits, "stopped")[1]
            is_known = limits or len(at_worst) >= COST_EXACT_FROM
            worst, best = (low, high) if is_known and low is not None and high is not None else (-math.inf, math.inf)
        mean, least = (score_text(value, bool(score.pass_hat_k)) for value in (score.mean, floor))
        if worst >= floor:
            return "within_limit", f"{name} is {mean}, which meets the floor of {least}"
        if best < floor:
            return "past_limit", f"{name} is {mean}, under the floor of {least}"
        if run.info.stopped_early:
            doubt = f"the cases that did not run could put it on either side of the floor of {least}"
            return "stopped_early", f"{name} is {mean}, and {doubt}"
        return (
            "fragile",
            f"{name} is {mean}, and the missing results could put it on either side of the floor of {least}",
        )

    def _limit(self, comparison: ComparisonResult, kind: Kind, limit: float) -> tuple[GateReason, str]:
        """Check that the candidate's cost or latency is at most `limit` times the baseline's.

        Return `(reason code, explanation)`. The check uses the ratio of the candidate's value to the baseline's:

        - It passes if the ratio's whole 95% interval is at or below `limit`.
        - It fails if the ratio is above `limit`, and the ratio's whole interval is above `min(limit, 1)`.
        - Otherwise it is undecided.
        """
        metric = next((metric for metric in comparison.metrics if metric.kind == kind), None)
        if metric is None or not metric.cases:
            return "no_pairs", f"the change in {kind} is unknown"
        runs, skipped = (comparison.baseline, comparison.candidate), set(comparison.skipped)
        counted = [[trial for trial in run.trials if trial.case not in skipped] for run in runs]
        shares = metric.missing_baseline / len(counted[0]), metric.missing_candidate / len(counted[1])
        if max(shares) > self.max_missing:
            return "missing", f"the {kind} of {min(max(shares), 1):.1%} of the trials is unknown"
        for run, trials, missing in zip(runs, counted, shares, strict=True):
            inexact = sum("inexact" in trial.cost_notes and trial.cost_usd is not None for trial in trials)
            if kind == "cost" and inexact and missing + inexact / len(trials) > self.max_missing:
                return "missing", f"the cost of {inexact:,} of the {len(trials):,} trials of {run.name} is inexact"
        if comparison.sampling == "stopped" and metric.cases < COST_EXACT_FROM:  # so few could miss a rare, huge value
            return "stopped_early", f"after an early stop, a limit on {kind} needs at least {COST_EXACT_FROM} cases"
        if metric.candidate == 0:
            return "within_limit", f"the {kind} of {comparison.candidate.name} is 0"
        if metric.baseline == 0:
            return "past_limit", f"the {kind} of {comparison.baseline.name} was 0, so any {kind} is over the limit"
        ratio, low, high = metric.difference, metric.low, metric.high
        if metric.cases < MIN_CASES or metric.scale != "ratio" or ratio is None or low is None or high is None:
            return "limit_open", f"a limit on {kind} needs at least {MIN_CASES} cases with a known {kind}"
        found = f"{kind} is {ratio:.2f} times the baseline's (95% interval {low:.2f} to {high:.2f})"
        if round(high, 12) <= limit:
            return "within_limit", f"{found}, within the limit of {limit:g}"
        if ratio > limit and low > min(limit, 1):
            return "past_limit", f"{found}, over the limit of {limit:g}"
        return "limit_open", f"{found}, which may be over the limit of {limit:g}"


def _check_floor(name: str, floor: float, limits: tuple[float, float] | None) -> None:
    if not math.isfinite(floor) or (limits and not limits[0] <= floor <= limits[1]):
        allowed = f"from {limits[0]:g} to {limits[1]:g}, the score's range" if limits else "a finite number"
        raise CheckreinError(f"The floor {name}={floor:g} must be {allowed}. For a pass rate of 90%, give 0.9.")


def _imputed_means(run: Run, name: str, fill: float) -> list[float]:
    """Return the mean score `name` of each case that was not skipped, with every missing score replaced by `fill`."""
    cases = ([trial.score(name) for trial in trials] for case, trials in run.cases.items() if case not in run.skipped)
    return [fmean(fill if value is None else value for value in values) for values in cases]


def gate_clause(comparison: ComparisonResult, reason: GateReason, max_missing: float) -> str:
    """Put the gate's reason code `reason` into words for its summary, such as "v2 is better"."""
    metric, new = comparison.metrics[0], comparison.candidate.name
    margin = size_text(metric, comparison.margin or 0)
    reasons = {
        "not_worse": f"{new} is not significantly worse (to require proof that any loss is small, add --margin)",
        "within_margin": f"{new} is shown to be no more than {margin} worse",
        "worse": f"{new} is worse",
        "no_pairs": f"no case of {new} could be compared",
        "missing": f"{comparison.missing_share:.1%} of the results for {new} are missing or left out, "
        f"and --max-missing allows {max_missing:.1%}",
        "fragile": f"{new} would not pass if the missing results were the worst possible for it",
        "rare_failures": f"{new} looks no more than {margin} worse, "
        "but there are too few cases to rule out rare, large drops",
        "margin_open": f"{new} may be more than {margin} worse",
        "loss_open": f"{metric.name} fell by {size_text(metric, metric.difference or 0)} in {new}, which is over 10% "
        "of the score's range, but there are too few cases to tell whether that is chance",
        "stopped_early": f"the cases that did not run could still show that {new} is worse (run them with --resume)",
        "all_worst": f"every trial of both versions has the worst {metric.name} score, "
        "so a regression could not be detected",
    }
    if comparison.verdict == "better":
        reasons["not_worse"] = f"{new} is better"
    return reasons[reason]
