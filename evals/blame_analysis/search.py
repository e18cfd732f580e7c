"""The search: see that the loss comes back, revert each part in turn, then test the likeliest on fresh trials.

Only the last step makes a claim, and none of its trials had a say in what it tests.
"""

import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from ...core.errors import CheckreinError
from ..statistics.estimates import ALPHA, ROUNDING, holm
from ..statistics.pass_fail import mcnemar
from .parts import Part

MOST_RETRIED = 20  # cases
MOST_SEARCHED = 10
TRIALS_A_PART = 6  # where the cases are few, they are repeated up to this
FINALISTS = 3
FEWEST_PAIRS, MOST_PAIRS = 10, 20  # of fresh trials, for one finalist

Reverted = tuple[Part, ...]
Scores = dict[str, list[float | None]]  # by case, one a trial
# Takes the step's name, the variants, and the case of each trial. Gives each variant's scores.
Trier = Callable[[str, Sequence[Reverted], Sequence[str]], Awaitable[list[Scores]]]


@dataclass(frozen=True)
class Suspect:
    """Parts that were reverted together, and how that did on fresh trials of the cases that it seemed to mend."""

    parts: list[Part]
    tried: list[str]  # cases
    cases: list[str]  # those of them that it mended again
    pairs: int  # of fresh trials
    candidate: float | None
    reverted: float | None
    p_value: float  # of the sign test, adjusted for the suspects tested with it
    confirmed: bool


@dataclass
class BlameSearch:
    parts: list[Part]
    try_out: Trier
    left: int  # trials
    retried: list[str] = field(default_factory=list)
    reproduced: list[str] = field(default_factory=list)
    searched: list[str] = field(default_factory=list)
    mended: dict[Part, list[str]] = field(default_factory=dict)  # the searched cases that did better without it
    suspects: list[Suspect] = field(default_factory=list)
    ran_out: bool = False  # before it could try parts together

    def __post_init__(self) -> None:
        if self.left < (least := 2 * (len(self.parts) + 2 * FEWEST_PAIRS)):
            raise CheckreinError(
                f"A budget of {self.left} trials is too small for {len(self.parts)} parts. "
                f"Give --max-trials {least} or more."
            )

    async def run(self, cases: Sequence[str]) -> None:
        """`cases` got worse, the most first."""
        self.retried = list(cases[: min(MOST_RETRIED, self.left // 16)])
        tried = await self._try("Reproducing", [tuple(self.parts), ()], self.retried * 2)
        old, new = map(_means, tried)
        losses = _gains(old, new)
        self.reproduced = sorted(losses, key=lambda case: -losses[case])
        if not self.reproduced:
            return
        each = (self.left - 2 * FEWEST_PAIRS) // len(self.parts)
        self.searched = self.reproduced[: max(1, min(MOST_SEARCHED, each // 2))]
        trials = self.searched * max(1, min(TRIALS_A_PART, each // 2) // len(self.searched))
        if len(self.parts) == 1:
            self.mended[self.parts[0]] = self.searched
            await self._confirm({tuple(self.parts): self.searched})
            return
        await self._confirm(await self._singly(trials, new))
        if not any(suspect.confirmed for suspect in self.suspects):
            await self._confirm(await self._together(trials, old, new))

    async def _singly(self, trials: list[str], candidate: dict[str, float]) -> dict[Reverted, list[str]]:
        tried = await self._try("Reverting each part", [(part,) for part in self.parts], trials)
        gains = {part: _gains(_means(scores), candidate) for part, scores in zip(self.parts, tried, strict=True)}
        self.mended = {part: list(found) for part, found in gains.items()}
        totals = {part: sum(found.values()) for part, found in gains.items() if found}
        ranked = sorted(totals, key=lambda part: -totals[part])
        return {(part,): self.mended[part] for part in ranked[:FINALISTS] if totals[part] >= totals[ranked[0]] / 8}

    async def _together(
        self, trials: list[str], baseline: dict[str, float], candidate: dict[str, float]
    ) -> dict[Reverted, list[str]]:
        """For edits that each do the same harm. From the baseline, put back each part that leaves the cases mended."""
        trials = trials[: max(0, self.left - 2 * FEWEST_PAIRS) // len(self.parts)]
        if not trials:
            self.ran_out = True
            return {}
        halfway, needed = fmean((baseline[case] + candidate[case]) / 2 for case in set(trials)), self.parts
        for part in self.parts:
            fewer = [other for other in needed if other != part]
            (scores,) = await self._try("Reverting parts together", [tuple(fewer)], trials)
            if (means := _means(scores)) and fmean(means.values()) > halfway:
                needed = fewer
        return {tuple(needed): list(dict.fromkeys(trials))} if needed else {}

    async def _confirm(self, finalists: dict[Reverted, list[str]]) -> None:
        """Each call names a harmless part at most 2.5% of the time, and there are at most two."""
        affordable = list(finalists.items())[: self.left // (2 * FEWEST_PAIRS)]
        size = min(MOST_PAIRS, self.left // (2 * len(affordable) or 1))
        results, mended = [], []
        for reverted, cases in affordable:
            without, with_it = await self._try("Confirming", [reverted, ()], (cases * size)[:size])
            mended.append(list(_gains(_means(without), _means(with_it))))
            both = (pair for case in without for pair in zip(without[case], with_it[case], strict=True))
            results.append([(a, b) for a, b in both if a is not None and b is not None])
        signs = [(sum(a > b for a, b in pairs), sum(a < b for a, b in pairs), len(pairs)) for pairs in results]
        p_values = holm([mcnemar(*counts).p_value if counts[2] else 1 for counts in signs])
        for index, (reverted, cases) in enumerate(affordable):
            pairs, (up, down, size), p_value = results[index], signs[index], p_values[index]
            after, before = (fmean(pair[side] for pair in pairs) if pairs else None for side in (0, 1))
            confirmed = p_value < ALPHA and up > down
            self.suspects.append(Suspect(list(reverted), cases, mended[index], size, before, after, p_value, confirmed))

    async def _try(self, step: str, variants: Sequence[Reverted], trials: Sequence[str]) -> list[Scores]:
        self.left -= len(variants) * len(trials)
        return await self.try_out(step, variants, trials)


def _means(scores: Scores) -> dict[str, float]:
    known = {case: [value for value in values if value is not None] for case, values in scores.items()}
    return {case: fmean(values) for case, values in known.items() if values}


def _gains(variant: dict[str, float], candidate: dict[str, float]) -> dict[str, float]:
    """The cases on which the variant beat the candidate, and by how much."""
    return {case: gain for case in variant if (gain := variant[case] - candidate.get(case, math.inf)) > ROUNDING}
