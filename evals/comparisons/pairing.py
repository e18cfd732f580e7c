"""Matching the cases of two runs, so that each case is compared with itself."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..runs.run import Run
from ..runs.trial import NOT_RUN, Trial

if TYPE_CHECKING:
    from ..statistics.early_stopping import Sampling


@dataclass(frozen=True)
class Pair:
    """One case's trials in the baseline run and in the candidate run. A list is empty if that run lacks the case."""

    case: str
    baseline: list[Trial]
    candidate: list[Trial]


@dataclass(frozen=True)
class LeftOut:
    """The ids of the cases that were left out of the comparison of the primary score, by cause."""

    changed: list[str]  # same id, different content
    only_baseline: list[str]
    only_candidate: list[str]
    unscored_baseline: list[str]
    unscored_candidate: list[str]


class Pairing:
    """The cases of two runs, matched by id.

    A case whose content differs between the runs goes into `changed`, and not into `pairs`. A case that did not run
    because of an early stop goes into `skipped`. Skipped cases do not count as missing results, because the cases that
    did run are a random sample.
    """

    def __init__(self, baseline: Run, candidate: Run) -> None:
        self.baseline, self.candidate = baseline, candidate
        self.pairs: list[Pair] = []
        self.changed: list[str] = []
        self.skipped: list[str] = []
        is_harmful = candidate.info.stopped_against == baseline.name
        for case in baseline.cases | candidate.cases:
            pair = Pair(case, baseline.cases.get(case, []), candidate.cases.get(case, []))
            before, after = _hashes(pair.baseline), _hashes(pair.candidate)
            if case in baseline.skipped or case in candidate.skipped or (is_harmful and _is_unfinished(pair)):
                self.skipped.append(case)
            elif before and after and before != after:
                self.changed.append(case)
            else:
                self.pairs.append(pair)

    @property
    def sampling(self) -> Sampling:
        return joint_sampling([self.baseline, self.candidate])

    def left_out(self, score: str) -> LeftOut:
        shared = [pair for pair in self.pairs if pair.baseline and pair.candidate]
        return LeftOut(
            changed=self.changed,
            only_baseline=[pair.case for pair in self.pairs if not pair.candidate],
            only_candidate=[pair.case for pair in self.pairs if not pair.baseline],
            unscored_baseline=[pair.case for pair in shared if _unscored_share(pair.baseline, score) == 1],
            unscored_candidate=[pair.case for pair in shared if _unscored_share(pair.candidate, score) == 1],
        )

    def missing_share(self, score: str) -> float:
        """Return the share of results, from 0 to 1, that cannot be compared on `score`.

        For each case, take the share of its trials that lack the score, in whichever run that share is larger. The
        result is the mean over the cases. A case that only one run has, or whose content differs between the runs,
        counts as entirely missing.
        """
        lacking = [
            max(_unscored_share(pair.baseline, score), _unscored_share(pair.candidate, score)) for pair in self.pairs
        ]
        cases = len(self.pairs) + len(self.changed)
        return round((sum(lacking) + len(self.changed)) / cases, 12) if cases else 1


def joint_sampling(runs: Iterable[Run]) -> Sampling:
    """Return whether `runs` were subject to early stopping, which decides how confidence intervals are computed.

    The result is "stopped" if any run stopped early. It is "complete" if some run was allowed to stop early, but none
    did. It is "fixed" if no run was allowed to.
    """
    kinds = {run.sampling for run in runs}
    return "stopped" if "stopped" in kinds else "complete" if "complete" in kinds else "fixed"


def _is_unfinished(pair: Pair) -> bool:
    return any(trial.error == NOT_RUN for trial in pair.baseline + pair.candidate)


def _hashes(trials: list[Trial]) -> set[str]:
    return {trial.case_hash for trial in trials if trial.case_hash}


def _unscored_share(trials: list[Trial], score: str) -> float:
    return sum(trial.score(score) is None for trial in trials) / len(trials) if trials else 1
