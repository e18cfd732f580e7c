"""The evidence of a watch: the canary's tests on each guard, and the test for missing traffic."""

import dataclasses
from collections.abc import Sequence

from ..canary.evidence import Evidence
from ..canary.guards import CanaryGuard
from ..canary.units import Unit
from ..records import GuardEvidence
from .missing import MEASURE, TRAFFIC, missing_traffic


def weigh_evidence(
    units: Sequence[Unit], guards: Sequence[CanaryGuard], share: float, margin: float
) -> tuple[list[GuardEvidence], str | None]:
    """Return the evidence on each guard and then on missing traffic, and an alarm if a score favours one release."""
    compared = [unit for unit in units if 0 < unit.chance < 1]  # any other unit's release follows from the counts
    traffic = CanaryGuard(TRAFFIC, MEASURE, 0, 0, lambda _: None)  # listed so that it shares the 5% of false alarms
    evidence = Evidence(compared, [*guards, traffic])
    found = [_with_matched_means(evidence.of(guard), compared) for guard in guards]
    return [*found, missing_traffic(units, share, margin, found[0].harm_needed)], evidence.alarm()


def _with_matched_means(guard: GuardEvidence, units: Sequence[Unit]) -> GuardEvidence:
    """Replace the two releases' mean losses with means that give each block the same weight in both.

    Plain means would show a difference between equal releases if the split changed while traffic drifted.
    """
    sums, weights = [0.0, 0.0], [0.0, 0.0]
    for unit in units:
        if (loss := unit.losses.get(guard.name)) is not None:
            weight = abs(unit.canary - unit.chance)
            sums[unit.canary] += weight * loss
            weights[unit.canary] += weight
    baseline, candidate = (total / weight if weight else None for total, weight in zip(sums, weights, strict=True))
    difference = None if baseline is None or candidate is None else candidate - baseline
    return dataclasses.replace(guard, baseline=baseline, candidate=candidate, difference=difference)
