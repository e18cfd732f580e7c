"""The sequential tests of a canary.

For each guard, they test whether the candidate is harmful and whether it is safe. They also test whether the sizes of
the two arms fit the traffic split. Sizes that do not fit are called a sample ratio mismatch.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ...core.display import plural
from ...evals.statistics.non_inferiority import NonInferiorityTest, predict_losses
from ...evals.statistics.two_arms import Floats, TwoArmTest, split_mismatch
from ..plan import EVIDENCE_NEEDED, FAILURES
from ..records import GuardEvidence, Verdict
from .guards import CanaryGuard
from .units import Unit

Mask = NDArray[np.bool_]

MISMATCH_EVIDENCE = 1000  # the e-value at which the arms' sizes count as a sample ratio mismatch
MAX_UNITS_WITHOUT_SCORE = 50  # if none of this many units has a score, its guard is unknown


class Evidence:
    """Runs the statistical tests on a canary's `units`.

    The units must be listed in the order in which they were assigned to arms.
    """

    def __init__(self, units: Sequence[Unit], guards: Sequence[CanaryGuard]) -> None:
        self._units, self._guards = units, guards
        self._canary = np.array([unit.canary for unit in units], float)
        self._chance = np.array([unit.chance for unit in units], float)
        self._share = np.array([unit.share for unit in units], float)
        self._losses = {g.name: np.array([u.losses.get(g.name, math.nan) for u in units], float) for g in guards}
        self._with_unknown = [unit for unit in units if unit.unknown_guards]
        self._with_earlier = [(place, unit) for place, unit in enumerate(units) if unit.earlier]
        self._safety_tests: dict[str, NonInferiorityTest] = {}
        self._safety: dict[tuple[str, float], float] = {}  # by the guard's name and the margin

    def of(self, guard: CanaryGuard) -> GuardEvidence:
        """Test whether the candidate is harmful or safe on `guard`, and return the result.

        The e-value needed to show harm is multiplied by the number of guards. Any one guard can cause a rollback, so
        without this, more guards would mean more false rollbacks.
        """
        arms, note, needed = self._arms(guard), self.why_unknown(guard), EVIDENCE_NEEDED * len(self._guards)
        described = (guard.name, guard.measure)
        if not len(arms.loss):
            verdict: Verdict = "unknown" if note else "undecided"
            return GuardEvidence(*described, verdict, guard.tolerance, guard.margin, harm_needed=needed, note=note)
        harm, safety = float(arms.harm(guard.tolerance).max()), self.safety(guard, guard.margin)
        verdict = (
            "harmful" if harm >= needed else "unknown" if note else "safe" if safety >= EVIDENCE_NEEDED else "undecided"
        )
        shares = self._share[self._measured(guard)]
        means = [_mean(arms.loss[(shares == shares.max()) & (arms.canary == arm)]) for arm in (0, 1)]
        low, high = arms.interval()
        return GuardEvidence(
            *described,
            verdict,
            guard.tolerance,
            guard.margin,
            units=len(arms.loss),
            baseline=means[0],
            candidate=means[1],
            difference=arms.difference() if 0 < arms.canary.sum() < len(arms.canary) else None,
            low=low,
            high=high,
            harm=harm,
            harm_needed=needed,
            safety=safety,
            safety_needed=EVIDENCE_NEEDED,
            note=note,
        )

    def safety(self, guard: CanaryGuard, margin: float) -> float:
        """Return the evidence, as an e-value, that the candidate is worse on `guard` by less than `margin`, if at all.

        The candidate and the baseline are compared by their mean loss.
        """
        if (guard.name, margin) not in self._safety:
            evidence = self._safety_test(guard).evidence(margin)
            self._safety[guard.name, margin] = float(evidence[-1]) if len(evidence) else 1
        return self._safety[guard.name, margin]

    def can_forecast(self, guard: CanaryGuard) -> bool:
        """Return whether `guard` should be taken into account when estimating how long the canary will take.

        A guard on a score always is. Any other guard is left out until at least one unit has a value for it. For
        example, no unit has a value for the cost guard when a canary starts.
        """
        return guard.is_score or bool(self._measured(guard).any())

    def growth(self, guard: CanaryGuard, margin: float, chance: float) -> float:
        """Estimate how fast the evidence of safety on `guard` will grow, if the candidate is as good as the baseline.

        The result is how much one more unit is expected to add to the logarithm of `self.safety(guard, margin)`.
        `chance` is that unit's probability of getting the candidate. If the guard reads a score that only some units
        get, the estimate is lower, because a unit without the score adds nothing.
        """
        share_measured = float(self._measured(guard).mean()) if guard.is_score else 1
        return self._safety_test(guard).growth(margin, chance) * share_measured

    def why_unknown(self, guard: CanaryGuard, min_units: int = MAX_UNITS_WITHOUT_SCORE) -> str | None:
        """Return a message that says why `guard` cannot be measured, or None if it can be.

        One reason is that no unit has the score that the guard reads. That reason is given only once there are at least
        `min_units` units.
        """
        unknown = [unit.canary for unit in self._with_unknown if guard.name in unit.unknown_guards]
        for arm, arm_name in ((True, "candidate"), (False, "baseline")):
            if (count := unknown.count(arm)) > guard.max_unknown_share * (size := int((self._canary == arm).sum())):
                return f"{count:,} of the {arm_name}'s {plural(size, 'unit')} {guard.advice}"
        if guard.is_score and len(self._units) >= min_units and not self._measured(guard).any():
            return "no task was given that score within the window. Check the score's name, or raise --window"
        return None

    def lacks_canary_units(self) -> bool:
        """Return whether the canary arm has significantly fewer units than its share of traffic should give it."""
        everyone = np.ones(len(self._units), bool)
        return self._is_mismatched(everyone) and bool(self._canary.sum() < self._chance.sum())

    def alarm(self) -> str | None:
        """Return a warning if the sizes of the two arms do not fit the traffic split. Otherwise return None.

        The sizes are tested first for all units. Then, for each score that has a guard, they are tested for the units
        that have that score. Scores that are missing because their tasks failed cause no warning, since the guard on
        failures covers those tasks.
        """
        if self._is_mismatched(everyone := np.ones(len(self._units), bool)):
            return self._describe_mismatch(everyone)
        for guard in self._guards:
            measured = self._measured(guard)
            measured_or_failed = measured | (self._losses[FAILURES] > 0)
            if guard.is_score and self._is_mismatched(measured) and self._is_mismatched(measured_or_failed):
                return self._describe_mismatch(measured, f" with the score {guard.name}")
        return None

    def _measured(self, guard: CanaryGuard) -> Mask:
        measured: Mask = np.isfinite(self._losses[guard.name])
        return measured

    def _arms(self, guard: CanaryGuard) -> TwoArmTest:
        measured = self._measured(guard)
        return TwoArmTest(self._canary[measured], self._chance[measured], self._losses[guard.name][measured])

    def _safety_test(self, guard: CanaryGuard) -> NonInferiorityTest:
        if guard.name not in self._safety_tests:
            measured, arms = self._measured(guard), self._arms(guard)
            earlier = np.zeros((len(self._units), 2))
            for place, unit in self._with_earlier:
                if guard.name in unit.earlier:
                    earlier[place] = unit.earlier[guard.name]
            residual = arms.loss - predict_losses(arms.loss, earlier[measured, 0], earlier[measured, 1])
            self._safety_tests[guard.name] = NonInferiorityTest(arms.canary, arms.chance, residual)
        return self._safety_tests[guard.name]

    def _is_mismatched(self, among: Mask) -> bool:
        return bool(split_mismatch(self._canary[among], self._chance[among]).max(initial=0) >= MISMATCH_EVIDENCE)

    def _describe_mismatch(self, among: Mask, which: str = "") -> str:
        return (
            f"The candidate has {self._canary[among].sum():,.0f} of {plural(int(among.sum()), 'unit')}{which}, "
            f"where about {self._chance[among].sum():,.0f} were expected."
        )


def _mean(losses: Floats) -> float | None:
    return float(losses.mean()) if len(losses) else None
