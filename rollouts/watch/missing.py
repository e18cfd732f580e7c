"""The guard that detects whether some of the candidate's traffic is missing.

A release that crashes sends no traces, so it has fewer units than its share of traffic should give it. If a fraction m
of the candidate's units is missing, the odds that a unit belongs to the candidate are multiplied by 1 - m.

The test of harm asks whether m is above the margin. It computes the likelihood ratio of each of several larger values
of m against the margin, and averages the ratios. The average is an e-value, a measure of evidence that stays valid
however often it is checked.

The test of safety counts only completed tasks. So the candidate is safe only if its missing tasks and its extra failed
tasks together stay within the margin.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq

from ...evals.statistics.non_inferiority import BET_WEIGHTS, BETS, MOST_AT_RISK
from ...evals.statistics.two_arms import INTERVAL_EVIDENCE, Floats
from ..canary.evidence import MISMATCH_EVIDENCE
from ..canary.units import MAX_TASKS_PER_UNIT, Unit
from ..display import percent
from ..plan import EVIDENCE_NEEDED, FAILURES
from ..records import GuardEvidence, Verdict

TRAFFIC, MEASURE = "traffic", "missing traffic"
_FEWER = (0.9, 0.8, 0.6, 0.3, 0.05)  # factors of the odds, against which the expected odds are tested
_MORE = (1.1, 1.2, 1.5, 4)


@dataclass(frozen=True)
class _Split:
    """How a watch's units were divided between the two releases.

    Attributes:
        candidate: For each unit, 1 if it went to the candidate, and otherwise 0.
        share: For each unit, the share of traffic that the candidate should have had at that time.
    """

    candidate: Floats
    share: Floats

    def evidence(self, factor: float, alternatives: Sequence[float]) -> Floats:
        """Test a hypothesis about how much traffic the candidate gets, and return the e-value after each unit.

        The hypothesis is that a unit's odds of going to the candidate are `factor` times the odds that `self.share`
        gives. So a `factor` of 1 means that the candidate gets exactly its share. A high e-value is evidence against
        the hypothesis, and for the `alternatives`. Each alternative is a number by which the hypothesis's odds are
        multiplied.
        """
        chance = _chance_with_shortfall(self.share, 1 - factor)
        ratios = np.array(alternatives)[:, None]
        log_wealth = np.cumsum(self.candidate * np.log(ratios) - np.log1p(chance * (ratios - 1)), axis=1)
        evidence: Floats = np.exp(np.minimum(log_wealth, 700)).mean(axis=0)  # exp overflows above 700
        return evidence

    def estimate(self) -> float:
        """Estimate the fraction of the candidate's units that is missing. It is negative if there are too many."""
        seen, expected = self.candidate @ (1 - self.share), (1 - self.candidate) @ self.share
        return max(1 - float(seen / expected), -1) if expected else -1

    def interval(self) -> tuple[float, float]:
        """Return a 95% interval for the missing fraction of the candidate's units, from a confidence sequence."""

        def excess(missing: float, alternatives: Sequence[float]) -> float:
            return math.log(max(self.evidence(1 - missing, alternatives)[-1], 1e-300) / INTERVAL_EVIDENCE)

        return _root(lambda missing: -excess(missing, _FEWER)), _root(lambda missing: excess(missing, _MORE))


def missing_traffic(units: Sequence[Unit], share: float, margin: float, harm_needed: float) -> GuardEvidence:
    """Test whether the candidate has fewer units than its share of traffic should give it.

    No real split is exact, so the verdict is "harmful" only if the missing fraction is shown to be above `margin`. It
    is "safe" if the candidate's completed tasks are shown to fall short of its share by less than `margin`.

    Args:
        units: The watch's units. Those with a `share` of 0 came while the share was not known, and are left out.
        share: The candidate's current share, or 0 if none was given.
        margin: The plan's margin.
        harm_needed: The e-value that shows harm.
    """
    limits = margin, margin
    if not share:
        note = "a release that crashes sends no traces, and only --share reveals that"
        return GuardEvidence(TRAFFIC, MEASURE, "unknown", *limits, harm_needed=harm_needed, note=note)
    if not (counted := [(unit.canary, unit.share, _completed_tasks(unit)) for unit in units if unit.share]):
        return GuardEvidence(TRAFFIC, MEASURE, "undecided", *limits, harm_needed=harm_needed)
    candidate, shares, completed = np.array(counted, float).T
    split = _Split(candidate, shares)
    harm = float(split.evidence(1 - margin, _FEWER).max())
    safety = float(completion_evidence(candidate, shares, completed, margin)[-1])
    excess = _describe_excess(split, share, margin)
    verdict: Verdict = (
        "harmful"
        if harm >= harm_needed
        else "unknown"
        if excess
        else "safe"
        if safety >= EVIDENCE_NEEDED
        else "undecided"
    )
    estimate, (low, high) = split.estimate(), split.interval()
    return GuardEvidence(
        TRAFFIC,
        MEASURE,
        verdict,
        *limits,
        units=len(counted),
        candidate=max(estimate, 0),
        difference=estimate,
        low=low,
        high=high,
        harm=harm,
        harm_needed=harm_needed,
        safety=safety,
        safety_needed=EVIDENCE_NEEDED,
        note=excess,
    )


def completion_evidence(candidate: Floats, share: Floats, completed: Floats, margin: float) -> Floats:
    """Return the evidence that the candidate loses less than the fraction `margin` of its tasks.

    A task is lost if it is missing, or if it fails where the baseline would have completed it. The result holds the
    e-value as it stood after each unit.

    The e-value is computed as a gambler's wealth. For each unit, the gambler bets that the unit belongs to the
    candidate, at odds that would be fair if the candidate lost exactly `margin`. The stake is in proportion to the
    unit's completed tasks. So the wealth tends to grow only if the candidate loses less than `margin`.

    Args:
        candidate: For each unit, 1 if it went to the candidate, and otherwise 0.
        share: For each unit, the share of traffic that the candidate should have had at that time.
        completed: For each unit, its number of completed tasks, from 0 to `MAX_TASKS_PER_UNIT`.
        margin: The accepted shortfall, as a fraction of the tasks that the baseline would have completed.
    """
    chance = _chance_with_shortfall(share, margin)
    total, squares = (1 + np.cumsum(values) - values for values in (completed, completed * completed))
    best = (share - chance) / (chance * (1 - chance)) * total / squares  # for a candidate that loses nothing
    stakes = np.minimum(best, MOST_AT_RISK / (MAX_TASKS_PER_UNIT * chance))
    log_wealth = np.cumsum(np.log1p(np.outer(BETS, stakes * completed * (candidate - chance))), axis=1)
    evidence: Floats = np.array(BET_WEIGHTS) @ np.exp(np.minimum(log_wealth, 700))  # exp overflows above 700
    return evidence


def units_for_safety(share: float, margin: float) -> float:
    """Estimate how many units are needed to show that the candidate loses less than the fraction `margin` of its tasks.

    The estimate assumes that the candidate gets `share` of the traffic, and in fact loses no tasks.
    """
    chance = float(_chance_with_shortfall(np.array(share), margin))
    growth = share * math.log(share / chance) + (1 - share) * math.log((1 - share) / (1 - chance))
    return math.log(EVIDENCE_NEEDED) / growth if growth > 0 else math.inf


def _chance_with_shortfall(share: Floats, shortfall: float) -> Floats:
    """Return the probability that a recorded task belongs to the candidate.

    The candidate gets `share` of the traffic, but the fraction `shortfall` of the candidate's tasks goes missing.
    """
    return (1 - shortfall) * share / (1 - shortfall * share)


def _completed_tasks(unit: Unit) -> float:
    """Estimate how many of the unit's tasks completed, counting at most `MAX_TASKS_PER_UNIT`.

    A watch reads only one randomly chosen task of each unit. The unit's other tasks are assumed to have ended the same
    way.
    """
    return min(unit.stands_for, MAX_TASKS_PER_UNIT) * (1 - unit.losses[FAILURES])


def _describe_excess(split: _Split, share: float, margin: float) -> str | None:
    """Return a note if the candidate has clearly more units than `share` should give it, and otherwise None.

    The stated share is then too low, so missing units could go unnoticed.
    """
    current = _Split(split.candidate[split.share == share], split.share[split.share == share])
    if not len(current.share) or current.evidence(1 + margin, _MORE)[-1] < MISMATCH_EVIDENCE:
        return None
    return (
        f"the candidate has {percent(current.candidate.mean())} of the units, but its --share is {percent(share)}. "
        "If the split has changed, run the command again with the new --share"
    )


def _root(rising: Callable[[float], float]) -> float:
    """Return where a rising function crosses 0, clamped to the range from -1 to 1."""
    return -1.0 if rising(-1) >= 0 else 1.0 if rising(1) <= 0 else float(brentq(rising, -1, 1, xtol=1e-4))
