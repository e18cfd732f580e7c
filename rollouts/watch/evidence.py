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
    """Run a watch's tests on `units`, and return `(evidence, alarm)`.

    `evidence` has an item for each of `guards`, and a last item for missing traffic. `alarm` is a message if the two
    releases cannot be compared fairly, and otherwise None.
    """
    compared = [unit for unit in units if 0 < unit.chance < 1]  # any other unit's release follows from the counts
    traffic = CanaryGuard(TRAFFIC, MEASURE, 0, 0, lambda _: None)  # listed so that it shares the 5% of false alarms
    evidence = Evidence(compared, [*guards, traffic])
    found = [_with_matched_means(evidence.of(guard), compared) for guard in guards]
    return [*found, missing_traffic(units, share, margin, found[0].harm_needed)], evidence.alarm()


def _with_matched_means(guard: GuardEvidence, units: Sequence[Unit]) -> GuardEvidence:
    """Return a copy of `guard` in which each release's mean loss is weighted, so that the two means are comparable.

    Each block of time gets the same weight in the baseline's mean as in the candidate's. Unweighted means could differ
    between equally good releases, for example if the candidate's share rises just as the tasks get harder.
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
