"""Choosing which two runs to compare, when the baseline or the candidate version has several runs."""

import functools
import itertools
from collections.abc import Sequence

from ...core.backend import use
from ..runs.run_log import RunLog
from ..runs.trial import RunInfo
from .fairness import is_scored_alike

MAX_PAIRS = 50  # the most pairs of runs whose cases are read and compared


def comparable_runs(baselines: Sequence[RunInfo], candidates: Sequence[RunInfo]) -> tuple[str, str, str] | None:
    """Choose one of `baselines` and one of `candidates`, and return `(baseline's name, candidate's name, score)`.

    `score` is the name of the score to compare the two runs on. At most `MAX_PAIRS` pairs of runs are tried: first
    those on the same dataset, and among those the newest first. The first pair whose runs have results for exactly the
    same cases is chosen. If there is no such pair, the pair that shares the most cases is chosen.

    Return None if no pair that was tried shares both a case and a score.
    """

    def promise(pair: tuple[RunInfo, RunInfo]) -> tuple[bool, bool, int]:
        old, new = pair
        same_content = bool(old.dataset_hash) and old.dataset_hash == new.dataset_hash
        return same_content, old.dataset == new.dataset, old.created_ns + new.created_ns

    pairs = sorted(itertools.product(baselines, candidates), key=promise, reverse=True)
    scored = ((old.name, new.name, score) for old, new in pairs if (score := _shared_score(old, new)))
    finished, best, most = functools.cache(use(RunLog).finished_cases), None, 0
    for choice in itertools.islice(scored, MAX_PAIRS):
        before, after = finished(choice[0]), finished(choice[1])
        hashes = ((before[case], after[case]) for case in before.keys() & after.keys())
        shared = sum(old == new or None in (old, new) for old, new in hashes)  # as `Pairing` matches them
        if shared == len(before) == len(after) > 0:
            return choice
        if shared > most:
            best, most = choice, shared
    return best


def _shared_score(old: RunInfo, new: RunInfo) -> str | None:
    return next((score for score in old.scores if score in new.scores and is_scored_alike(score, old, new)), None)
