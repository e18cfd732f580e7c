"""Which cases of two runs are the same, and so can be compared."""

from dataclasses import dataclass

from ..runs.run import Run
from ..runs.trial import NOT_RUN, Trial


@dataclass(frozen=True)
class Pair:
    """One case's trials on each side. A side that lacks the case has none."""

    case: str
    baseline: list[Trial]
    candidate: list[Trial]


@dataclass(frozen=True)
class LeftOut:
    """The ids of the cases that the primary score was not compared on, by cause."""

    changed: list[str]  # the same id, with other content
    only_baseline: list[str]
    only_candidate: list[str]
    unscored_baseline: list[str]
    unscored_candidate: list[str]


class Pairing:
    def __init__(self, baseline: Run, candidate: Run) -> None:
        self.baseline, self.candidate = baseline, candidate
        self.pairs: list[Pair] = []
        self.changed: list[str] = []
        for case in baseline.cases | candidate.cases:
            pair = Pair(case, baseline.cases.get(case, []), candidate.cases.get(case, []))
            before, after = _hashes(pair.baseline), _hashes(pair.candidate)
            if candidate.info.stopped_against == baseline.name and _was_skipped(pair):
                continue
            if before and after and before != after:
                self.changed.append(case)
            else:
                self.pairs.append(pair)

    def left_out(self, score: str) -> LeftOut:
        shared = [pair for pair in self.pairs if pair.baseline and pair.candidate]
        return LeftOut(
            changed=self.changed,
            only_baseline=[pair.case for pair in self.pairs if not pair.candidate],
            only_candidate=[pair.case for pair in self.pairs if not pair.baseline],
            unscored_baseline=[pair.case for pair in shared if _unscored(pair.baseline, score) == 1],
            unscored_candidate=[pair.case for pair in shared if _unscored(pair.candidate, score) == 1],
        )

    def missing_share(self, score: str) -> float:
        """The share of results that cannot be compared. Each case counts by the side that lacks more of it."""
        lacking = [max(_unscored(pair.baseline, score), _unscored(pair.candidate, score)) for pair in self.pairs]
        cases = len(self.pairs) + len(self.changed)
        return round((sum(lacking) + len(self.changed)) / cases, 12) if cases else 1


def _was_skipped(pair: Pair) -> bool:
    """By a run that was stopped early for harm, whose other cases are a fair sample."""
    return any(trial.error == NOT_RUN for trial in pair.baseline + pair.candidate)


def _hashes(trials: list[Trial]) -> set[str]:
    return {trial.case_hash for trial in trials if trial.case_hash}


def _unscored(trials: list[Trial], score: str) -> float:
    return sum(trial.score(score) is None for trial in trials) / len(trials) if trials else 1
