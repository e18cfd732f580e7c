"""The search for the commit that made scores worse.

It reproduces the loss, bisects the commits, and then tests the commit that it found against that commit's parent. As in
the module `search`, this final test uses new trials. A wrong turn in the bisection can therefore make the search fail,
but cannot bias the test.
"""

import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Protocol

from ...core.errors import CheckreinError
from .parts import Part
from .search import (
    MAX_PAIRS,
    MAX_RETRIED,
    MAX_SEARCHED,
    MIN_PAIRS,
    TRIALS_PER_PART,
    Scores,
    Suspect,
    case_means,
    judge_suspects,
    least_trials,
    score_gains,
)

MAX_ROUNDS = 3  # the most batches of trials at one commit, while it is unclear whether the commit is good or bad

# Takes a title for the progress bar, the commits, and the case id of each trial. Returns each commit's scores.
RunCommits = Callable[[str, Sequence[str], Sequence[str]], Awaitable[list[Scores]]]


class CommitHistory(Protocol):
    """What the search needs to know about the repository."""

    def merged_route(self, good: str, bad: str) -> list[str]:
        """Return the commits of the branch that the commit `bad` merged into the commit `good`.

        The list starts with the commit at which the branch forked. It is empty if `bad` is not a merge into `good`.
        """

    def describe(self, route: list[str]) -> tuple[list[str], Part]:
        """Describe the commits that the search suspects, and return `(commit ids, part)`.

        `route` is a chain of commits from the last good one to the first bad one. The ids are those of the commits that
        made the changes along it. `part` is a single `Part` that stands for all those commits in the report.
        """


@dataclass
class CommitSearch:
    """One search for the commit that made scores worse.

    Attributes:
        route: The commits from the baseline's to the candidate's, in order.
        trials_left: The number of trials that the search may still run.
        step: `(last good commit, first bad commit)`. A commit is good if it scores like the baseline.
        commits: The commits that may have caused the loss. There are several only if some could not be tested.
        suspect: The result of the final test, which compares the two commits of `step`.
        means: For each of those two commits, each case's mean score in the final test.
    """

    route: list[str]
    history: CommitHistory
    run_commits: RunCommits
    trials_left: int
    retried: list[str] = field(default_factory=list)
    reproduced: list[str] = field(default_factory=list)
    searched: list[str] = field(default_factory=list)
    step: tuple[str, str] = ("", "")
    commits: list[str] = field(default_factory=list)
    suspect: Suspect | None = None
    means: list[dict[str, float]] = field(default_factory=list)
    ran_out: bool = False

    def __post_init__(self) -> None:
        self._halvings = math.ceil(math.log2(len(self.route) - 1))
        self._scores: dict[str, Scores] = {}  # by commit
        self._trials: list[str] = []
        if self.trials_left < (least := least_trials(self._halvings)):
            raise CheckreinError(
                f"A budget of {self.trials_left} trials is too small for {len(self.route) - 1} commits. "
                f"Give --max-trials {least} or more."
            )

    @property
    def is_confirmed(self) -> bool:
        return bool(self.suspect and self.suspect.confirmed)

    async def run(self, cases: Sequence[str]) -> None:
        """Run the search. `cases` holds the ids of the cases that got worse, largest loss first."""
        self.retried, ends = list(cases[: min(MAX_RETRIED, self.trials_left // 16)]), [self.route[0], self.route[-1]]
        self._scores = dict(zip(ends, await self._run("Reproducing", ends, self.retried * 2), strict=True))
        losses = score_gains(*map(case_means, self._scores.values()))
        self.reproduced = sorted(losses, key=lambda case: -losses[case])
        if not self.reproduced:
            return
        each = max(1, (self.trials_left - 2 * MIN_PAIRS) // (2 * self._halvings or 1))
        self.searched = self.reproduced[: min(MAX_SEARCHED, each)]
        self._trials = self.searched * max(1, min(TRIALS_PER_PART, each) // len(self.searched))
        route = await self._bisect(self.route)
        while len(route) == 2 and (branch := self.history.merged_route(*route)):
            if await self._is_good(branch[-1]) is not False or not await self._is_good(branch[0]):
                break  # the branch is fine alone, so the merge itself is the suspect
            route = await self._bisect(branch)
        await self._confirm(route)

    async def _bisect(self, route: list[str]) -> list[str]:
        """Bisect `route`, a chain of commits, and return the stretch from its last good commit to its first bad one.

        The result normally has just those two commits. It has more if the commits between them could not be tested.
        """
        untested = set(route[1:-1])
        while options := [index for index, commit in enumerate(route[1:-1], 1) if commit in untested]:
            index = options[len(options) // 2]
            untested.remove(route[index])
            if (is_good := await self._is_good(route[index])) is not None:
                route = route[index:] if is_good else route[: index + 1]
        return route

    async def _is_good(self, commit: str) -> bool | None:
        """Run trials at `commit`, and return whether it scores more like the baseline than like the candidate.

        Return None if no score could be obtained for the commit.
        """
        for _ in range(MAX_ROUNDS):
            if (position := self._position(commit)) is not None and not 0.25 < position < 0.75:
                break
            if self.trials_left - len(self._trials) < 2 * MIN_PAIRS:
                self.ran_out = True
                break
            [scores] = await self._run("Bisecting", [commit], self._trials)
            earlier = self._scores.get(commit, {})
            self._scores[commit] = earlier | {case: earlier.get(case, []) + scores[case] for case in scores}
            if not case_means(scores):
                break
        return None if (position := self._position(commit)) is None else position > 0.5

    def _position(self, commit: str) -> float | None:
        """Return where the commit's mean score lies between the candidate's and the baseline's.

        0 means that it equals the candidate's mean, and 1 that it equals the baseline's. Return None if the commit has
        no scores yet.
        """
        own, old, new = (case_means(self._scores.get(each, {})) for each in (commit, self.route[0], self.route[-1]))
        cases = [case for case in self.searched if case in own]
        if not cases:
            return None
        return fmean(own[case] - new[case] for case in cases) / fmean(old[case] - new[case] for case in cases)

    async def _confirm(self, route: list[str]) -> None:
        """Test on new trials whether the last commit of `route` scores worse than the first, and store the result.

        A harmless change is wrongly confirmed at most 2.5% of the time.
        """
        self.step, size = (route[0], route[-1]), min(MAX_PAIRS, self.trials_left // 2)
        losses = score_gains(*(case_means(self._scores[commit]) for commit in self.step))
        cases = [case for case in self.searched if case in losses] or self.searched
        good, bad = await self._run("Confirming", self.step, (cases * size)[:size])
        self.commits, part = self.history.describe(route)
        [self.suspect], self.means = judge_suspects([([part], good, bad)]), [case_means(good), case_means(bad)]

    async def _run(self, title: str, commits: Sequence[str], trials: Sequence[str]) -> list[Scores]:
        self.trials_left -= len(commits) * len(trials)
        return await self.run_commits(title, commits, trials)
