"""Stopping a candidate early when it is clearly worse. Equal versions are stopped at most 1% of the time."""

from collections.abc import Sequence
from statistics import fmean

from ...core.errors import CheckreinError
from ..statistics.sequential import EProcess
from ..trial import NOT_RUN, Trial

CLEAR_EVIDENCE = 100


class HarmMonitor:
    """Takes the cases in their shuffled order. The order in which they end would favour the quick ones."""

    def __init__(self, cases: Sequence[str], score: str, limits: tuple[float, float] | None) -> None:
        self._cases, self._score, self._limits = cases, score, limits or (0, 1)
        self._bets, self._seen = EProcess(), 0

    @property
    def next_case(self) -> str | None:
        return self._cases[self._seen] if self._seen < len(self._cases) and not self.is_clear else None

    @property
    def is_clear(self) -> bool:
        return self._bets.evidence >= CLEAR_EVIDENCE

    def see(self, baseline: Sequence[Trial], candidate: Sequence[Trial]) -> bool:
        """Take the next case's trials. False if some have yet to run."""
        if any(trial.error == NOT_RUN for trial in (*baseline, *candidate)):
            return False
        self._seen += 1
        before, after = self._share(baseline), self._share(candidate)
        if before is not None and after is not None:
            self._bets.add(before - after, bound=1)
        return True

    def _share(self, trials: Sequence[Trial]) -> float | None:
        low, high = self._limits
        values = [value for trial in trials if (value := trial.score(self._score)) is not None]
        if outside := [value for value in values if not low <= value <= high]:
            raise CheckreinError(
                f"--stop-on-harm needs to know the range of the score {self._score}, which gave {outside[0]:g}. "
                f'Declare it: Scorer("{self._score}", function, range=(lowest, highest)).'
            )
        return (fmean(values) - low) / (high - low) if values else None
