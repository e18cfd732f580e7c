"""The guard that detects whether some of the candidate's traffic is missing.

A release that crashes sends no traces, so it has fewer units than its share of traffic should give it. If a fraction m
of the candidate's units is missing, the odds that a unit belongs to the candidate are multiplied by 1 - m.

Each test takes one value of m as its hypothesis. It computes the likelihood ratio of each of several alternatives to
that hypothesis, and averages the ratios. The average is an e-value, so it stays valid however often it is checked.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq

from ...evals.statistics.two_arms import INTERVAL_EVIDENCE, Floats
from ..canary.evidence import MISMATCH_EVIDENCE
from ..canary.units import Unit
from ..display import percent
from ..plan import EVIDENCE_NEEDED
from ..records import GuardEvidence, Verdict

TRAFFIC, MEASURE = "traffic", "missing traffic"
MARGIN_FACTOR = 3  # this makes the guard need about as many units as the guard on failures
_MAX_MARGIN = 0.99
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
        chance = factor * self.share / (1 - self.share + factor * self.share)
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
    is "safe" if that fraction is shown to be below `MARGIN_FACTOR` times `margin`.

    Args:
        units: The watch's units. Those with a `share` of 0 came while the share was not known, and are left out.
        share: The candidate's current share, or 0 if none was given.
        margin: The plan's margin.
        harm_needed: The e-value that shows harm.
    """
    limits = margin, min(MARGIN_FACTOR * margin, _MAX_MARGIN)
    if not share:
        note = "a release that crashes sends no traces, and only --share reveals that"
        return GuardEvidence(TRAFFIC, MEASURE, "unknown", *limits, harm_needed=harm_needed, note=note)
    if not (counted := [(unit.canary, unit.share) for unit in units if unit.share]):
        return GuardEvidence(TRAFFIC, MEASURE, "undecided", *limits, harm_needed=harm_needed)
    split = _Split(*np.array(counted, float).T)
    harm = float(split.evidence(1 - limits[0], _FEWER).max())
    safety = float(split.evidence(1 - limits[1], _MORE)[-1])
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
