"""The rule by which `--until-decided` ends a run early.

A run may stop once the cases that have run so far are enough to give a verdict, or to pass or fail a gate.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from statistics import fmean

from ...core.errors import CheckreinError
from ..runs.run import Run
from ..runs.trial import RunInfo, Trial
from ..statistics.sequential import EProcess
from .comparison import compare_for_gate
from .gates import Gate, GateRules
from .results import MAX_MISSING, ComparisonResult

GROWTH_BETWEEN_CHECKS = 1.02  # a full check reads every case, so checking after each one would take quadratic time
# The cases that an early stop skips could have shown a larger loss. So stopping because the loss is within the margin
# needs this many times the usual evidence.
MARGIN_EVIDENCE_FACTOR = 2


@dataclass(frozen=True, kw_only=True)
class StoppingRule:
    """The condition on which `evaluate(until_decided=...)` may stop a run early.

    Afterwards, pass the same margin to `compare`, and the same limits to the gate.

    Args:
        margin: The largest acceptable loss in the primary score. Without it, two equally good versions are never
            decided, and so run every case.
        gate: Wait until the gate passes or fails, instead of waiting for a verdict. Setting `floors` or either ratio
            implies this.
        max_missing: The largest share of results that may be missing for the gate.
        floors: The lowest acceptable mean of the candidate's scores, by score name.
        max_cost_ratio: The highest acceptable ratio of the candidate's cost to the baseline's.
        max_latency_ratio: The highest acceptable ratio of the candidate's latency to the baseline's.
    """

    margin: float | None = None
    gate: bool = False
    max_missing: float = MAX_MISSING
    floors: Mapping[str, float] = field(default_factory=dict)
    max_cost_ratio: float | None = None
    max_latency_ratio: float | None = None


def gate_rules(rule: StoppingRule) -> GateRules | None:
    """Return the conditions of the gate that must pass or fail before `rule` lets a run stop.

    Return None if `rule` has no gate, and waits only for a verdict such as "better" or "worse".
    """
    rules = GateRules(rule.max_missing, rule.floors, rule.max_cost_ratio, rule.max_latency_ratio)
    return rules if rule.gate or rules.floors or rules.ratios else None


class StoppingTest:
    """Decides, by a `StoppingRule`, when one candidate's run may stop early.

    The cases must be added in an order that was fixed in advance.

    The decision comes from a full comparison of the runs. The final report uses the same code, so it agrees with the
    decision. A full comparison is slow, so this class also keeps e-values, which are cheap running measures of
    evidence. It skips the comparison while they are too small for any verdict.
    """

    def __init__(
        self, rule: StoppingRule, baseline: RunInfo | None, candidate: RunInfo, score: str, candidates: int = 1
    ) -> None:
        from ..statistics.early_stopping import evidence_to_stop

        self.cases = 0
        self._margin, self._gate = rule.margin, gate_rules(rule)
        self._baseline, self._candidate, self._score, self._candidates = baseline, candidate, score, candidates
        self._limits = candidate.ranges.get(score, (0, 1))
        self._margin_share = (rule.margin or 0) / (self._limits[1] - self._limits[0])
        self._before: list[Trial] = []
        self._after: list[Trial] = []
        self._better, self._worse, self._within_margin = EProcess(), EProcess(), EProcess()
        self._needed, self._evidence_of_change, self._next_check = evidence_to_stop(candidates), 1.0, 0.0

    def add(self, before: Sequence[Trial], after: Sequence[Trial]) -> None:
        """Add the baseline's and the candidate's trials of one case."""
        self.cases += 1
        self._before += before
        self._after += after
        if not self._baseline:
            return
        old, new = (normalized_mean(side, self._score, self._limits, "--until-decided") for side in (before, after))
        if old is None or new is None:
            return
        if new != old:
            self._better.add(new - old, bound=1)
            self._worse.add(old - new, bound=1)
            self._evidence_of_change = max(self._better.evidence, self._worse.evidence)
        if 0 < self._margin_share < 1:
            self._within_margin.add(new - old + self._margin_share, bound=1 - self._margin_share)

    def should_stop(self) -> bool:
        """Return whether the cases added so far are enough for the run to stop.

        Unlike `is_settled`, this usually skips the full comparison, so it is cheap enough to call after every case.
        """
        has_limits = self._gate and (self._gate.floors or self._gate.ratios)  # these can fail without a verdict
        may_settle = has_limits or self._evidence_of_change >= self._needed or self._is_well_within_margin()
        if self.cases < self._next_check or not may_settle:
            return False
        self._next_check = self.cases * GROWTH_BETWEEN_CHECKS
        return self.is_settled()

    def is_settled(self) -> bool:
        """Run the full comparison on the cases so far, and return whether it gives a verdict or decides the gate.

        Return False if missing scores could change the result.
        """
        candidate = Run(replace(self._candidate, until_decided=True, stopped_early=True), list(self._after))
        if self._baseline is None:
            return (gate := self._apply_gate(candidate)) is not None and gate.outcome != "undecided"
        baseline = Run(self._baseline, list(self._before))
        ratios = bool(self._gate and self._gate.ratios)
        result = compare_for_gate(baseline, candidate, self._score, self._margin, self._candidates, ratios)
        metric = result.metrics[0]
        may_accept = not self._margin or metric.verdict == "better" or self._is_well_within_margin()
        if self._gate is None:
            has_verdict = may_accept if metric.verdict == "equivalent" else metric.verdict != "inconclusive"
            return has_verdict and not metric.fragile
        if (gate := self._apply_gate(result)) is None:
            return False
        # More cases could still show that a loss which looks smaller than the margin is acceptable.
        may_pass = metric.fragile or (self._margin and (metric.difference or 0) >= -self._margin)
        deciding = gate.checks[1:] if may_pass else gate.checks
        return (gate.outcome == "pass" and may_accept) or any(check.outcome == "fail" for check in deciding)

    def _is_well_within_margin(self) -> bool:
        return self._within_margin.evidence >= MARGIN_EVIDENCE_FACTOR * self._needed

    def _apply_gate(self, result: ComparisonResult | Run) -> Gate | None:
        # A score whose first values are all 0 or 1 seems to have that range, and a higher floor is then refused.
        with suppress(CheckreinError):
            return self._gate.gate(result) if self._gate else None
        return None


def normalized_mean(trials: Sequence[Trial], score: str, limits: tuple[float, float], flag: str) -> float | None:
    """Return the trials' mean score, rescaled to lie between 0 and 1, or None if no trial has the score.

    `limits` is the score's lowest and highest value. A value outside them raises `CheckreinError`, whose message names
    the command-line option `flag`.
    """
    low, high = limits
    values = [value for trial in trials if (value := trial.score(score)) is not None]
    if outside := [value for value in values if not low <= value <= high]:
        raise CheckreinError(
            f"{flag} needs to know the range of the score {score}, which gave {outside[0]:g}. "
            f'Declare it: Scorer("{score}", function, range=(lowest, highest)).'
        )
    return (fmean(values) - low) / (high - low) if values else None
