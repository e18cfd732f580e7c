"""The search for the edits ("parts") between two versions that made scores worse.

It reproduces the loss, reverts each edit in turn to find suspects, and then confirms the suspects with a statistical
test. Only a confirmed suspect is reported as a cause. The test uses new trials, so the trials that selected a suspect
cannot bias it.
"""

import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from ...core.errors import CheckreinError
from ..statistics.estimates import ALPHA, ROUNDING, holm
from ..statistics.pass_fail import mcnemar
from .parts import Part

MAX_RETRIED = 20  # cases that are run again to reproduce the loss
MAX_SEARCHED = 10  # cases on which each part is reverted
TRIALS_PER_PART = 6  # if there are few cases, they are repeated up to this many trials
FINALISTS = 3
MIN_PAIRS, MAX_PAIRS = 10, 20  # of new trials, to confirm one finalist

Reverted = tuple[Part, ...]
Scores = dict[str, list[float | None]]  # by case id, with one score per trial
# Takes a title for the progress bar, the variants, and the case id of each trial. Returns each variant's scores.
RunVariants = Callable[[str, Sequence[Reverted], Sequence[str]], Awaitable[list[Scores]]]


@dataclass(frozen=True)
class Suspect:
    """One or more edits that may have caused the loss, with the result of testing them on new trials.

    Attributes:
        parts: The edits, which were reverted together. Most often there is one.
        tried: The ids of the cases in the test. During the search, reverting the edits had seemed to fix them.
        cases: The ids in `tried` that reverting the edits fixed again in the test.
        pairs: The number of pairs of new trials. Each pair has one trial with the edits and one without.
        candidate: The mean score with the edits.
        reverted: The mean score with the edits reverted.
        p_value: The p-value of the sign test, with Holm's correction for the suspects that were tested together.
        confirmed: Whether reverting was significantly better.
    """

    parts: list[Part]
    tried: list[str]
    cases: list[str]
    pairs: int
    candidate: float | None
    reverted: float | None
    p_value: float
    confirmed: bool


@dataclass
class BlameSearch:
    """One search for the edits that made scores worse. `trials_left` is the number of trials that it may still run."""

    parts: list[Part]
    run_variants: RunVariants
    trials_left: int
    retried: list[str] = field(default_factory=list)
    reproduced: list[str] = field(default_factory=list)
    searched: list[str] = field(default_factory=list)
    fixed: dict[Part, list[str]] = field(default_factory=dict)  # the cases that improved when the part was reverted
    suspects: list[Suspect] = field(default_factory=list)
    ran_out: bool = False  # too few trials remained to revert parts together

    def __post_init__(self) -> None:
        if self.trials_left < (least := least_trials(len(self.parts))):
            raise CheckreinError(
                f"A budget of {self.trials_left} trials is too small for {len(self.parts)} parts. "
                f"Give --max-trials {least} or more."
            )

    async def run(self, cases: Sequence[str]) -> None:
        """Run the search, and record its findings in `suspects`.

        `cases` holds the ids of the cases that got worse, largest loss first.
        """
        self.retried = list(cases[: min(MAX_RETRIED, self.trials_left // 16)])
        tried = await self._run_variants("Reproducing", [tuple(self.parts), ()], self.retried * 2)
        await self.narrow(*map(case_means, tried))

    async def narrow(self, old: dict[str, float], new: dict[str, float]) -> None:
        """Find the edits that made cases worse, and store the results on this object.

        `old` maps each case id to its mean score with all the edits reverted, and `new` to its mean score with none
        reverted. Both must come from trials that `blame` has just run, and not from the two original runs.
        """
        losses = score_gains(old, new)
        self.reproduced = sorted(losses, key=lambda case: -losses[case])
        if not self.reproduced:
            return
        each = (self.trials_left - 2 * MIN_PAIRS) // len(self.parts)
        self.searched = self.reproduced[: max(1, min(MAX_SEARCHED, each // 2))]
        trials = self.searched * max(1, min(TRIALS_PER_PART, each // 2) // len(self.searched))
        if len(self.parts) == 1:
            self.fixed[self.parts[0]] = self.searched
            await self._confirm({tuple(self.parts): self.searched})
            return
        await self._confirm(await self._revert_each(trials, new))
        if not any(suspect.confirmed for suspect in self.suspects):
            await self._confirm(await self._revert_together(trials, old, new))

    async def _revert_each(self, trials: list[str], candidate: dict[str, float]) -> dict[Reverted, list[str]]:
        """Revert one edit at a time, and return up to `FINALISTS` edits whose removal improved the scores most.

        The result maps each such edit, as a 1-tuple, to the ids of the cases that improved. `trials` has the case id of
        each trial to run, and `candidate` has the candidate's mean score by case id.
        """
        tried = await self._run_variants("Reverting each part", [(part,) for part in self.parts], trials)
        gains = {
            part: score_gains(case_means(scores), candidate) for part, scores in zip(self.parts, tried, strict=True)
        }
        self.fixed = {part: list(found) for part, found in gains.items()}
        totals = {part: sum(found.values()) for part, found in gains.items() if found}
        ranked = sorted(totals, key=lambda part: -totals[part])
        return {(part,): self.fixed[part] for part in ranked[:FINALISTS] if totals[part] >= totals[ranked[0]] / 8}

    async def _revert_together(
        self, trials: list[str], baseline: dict[str, float], candidate: dict[str, float]
    ) -> dict[Reverted, list[str]]:
        """Find a set of edits that must all be reverted to fix the cases, because any one of them causes the loss.

        Start with every edit reverted. Then apply the edits again one at a time. An edit stays applied if the cases are
        still fixed with it, and is otherwise reverted again.

        Return a dict with one entry, from the tuple of edits that are still reverted to the ids of the cases that were
        tried. The dict is empty if no edit is still reverted, or if too few trials are left for this search.
        """
        trials = trials[: max(0, self.trials_left - 2 * MIN_PAIRS) // len(self.parts)]
        if not trials:
            self.ran_out = True
            return {}
        halfway, needed = fmean((baseline[case] + candidate[case]) / 2 for case in set(trials)), self.parts
        for part in self.parts:
            fewer = [other for other in needed if other != part]
            (scores,) = await self._run_variants("Reverting parts together", [tuple(fewer)], trials)
            if (means := case_means(scores)) and fmean(means.values()) > halfway:
                needed = fewer
        return {tuple(needed): list(dict.fromkeys(trials))} if needed else {}

    async def _confirm(self, finalists: dict[Reverted, list[str]]) -> None:
        """Test each suspected set of edits on new trials, and add the results to `suspects`.

        `finalists` maps each set of edits to the ids of the cases to test it on. One call of this method wrongly
        confirms a harmless edit at most 2.5% of the time, and a search calls it at most twice.
        """
        affordable = list(finalists.items())[: self.trials_left // (2 * MIN_PAIRS)]
        size = min(MAX_PAIRS, self.trials_left // (2 * len(affordable) or 1))
        tested = []
        for reverted, cases in affordable:
            without, with_it = await self._run_variants("Confirming", [reverted, ()], (cases * size)[:size])
            tested.append((list(reverted), without, with_it))
        self.suspects += judge_suspects(tested)

    async def _run_variants(self, step: str, variants: Sequence[Reverted], trials: Sequence[str]) -> list[Scores]:
        self.trials_left -= len(variants) * len(trials)
        return await self.run_variants(step, variants, trials)


def least_trials(parts: int) -> int:
    """Return the fewest trials that a search needs, if the change has `parts` edits that can be reverted."""
    return 2 * (parts + 2 * MIN_PAIRS)


def judge_suspects(tested: Sequence[tuple[list[Part], Scores, Scores]]) -> list[Suspect]:
    """Test whether each set of edits lowers the scores, and return a `Suspect` for each set.

    Each item of `tested` is `(edits, scores without them, scores with them)`. The scores come from pairs of new trials.
    """
    results = []
    for _, without, with_it in tested:
        both = (pair for case in without for pair in zip(without[case], with_it[case], strict=True))
        results.append([(a, b) for a, b in both if a is not None and b is not None])
    signs = [(sum(a > b for a, b in pairs), sum(a < b for a, b in pairs), len(pairs)) for pairs in results]
    p_values = holm([mcnemar(*counts).p_value if counts[2] else 1 for counts in signs])
    suspects = []
    for (parts, without, with_it), pairs, (up, down, size), p in zip(tested, results, signs, p_values, strict=True):
        after, before = (fmean(pair[side] for pair in pairs) if pairs else None for side in (0, 1))
        fixed = list(score_gains(case_means(without), case_means(with_it)))
        suspects.append(Suspect(parts, list(without), fixed, size, before, after, p, p < ALPHA and up > down))
    return suspects


def case_means(scores: Scores) -> dict[str, float]:
    known = {case: [value for value in values if value is not None] for case, values in scores.items()}
    return {case: fmean(values) for case, values in known.items() if values}


def score_gains(variant: dict[str, float], candidate: dict[str, float]) -> dict[str, float]:
    """Return `{case id: increase in score}` for the cases on which `variant` scored higher than `candidate`.

    Both arguments map case ids to scores. `variant` has the scores of the candidate version with some of its edits
    reverted.
    """
    return {case: gain for case in variant if (gain := variant[case] - candidate.get(case, math.inf)) > ROUNDING}
