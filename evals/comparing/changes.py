"""The cases whose score moved, and the flaky ones, whose own repeats disagree as much as the versions do."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, variance
from typing import TYPE_CHECKING

from ..run import Run
from ..trial import Trial
from .pairing import Pairing

if TYPE_CHECKING:
    from .samples import PairedSample

CLEAR = 2.1  # standard errors. For passes and fails: 5 of 5 against 1 of 5, and not 4 of 4 against 1 of 4


@dataclass(frozen=True)
class CaseChange:
    """A case's mean primary score on each side, with the two trials that show its change best."""

    case: str
    baseline: float
    candidate: float
    difference: float
    flaky: bool
    baseline_trial: Trial
    candidate_trial: Trial


def case_changes(pairing: Pairing, sample: PairedSample) -> list[CaseChange]:
    """The greatest loss first. A case that passes only at times is flaky even where its mean stayed."""

    def ranked(run: Run, case: str) -> list[Trial]:
        scored = [trial for trial in run.cases[case] if trial.score(sample.name) is not None]
        return sorted(scored, key=lambda trial: trial.score(sample.name) or 0)

    changes = []
    for (case, means), difference in zip(sample.means.items(), sample.differences, strict=True):
        if difference or (sample.pass_fail and 0 < means[0] < 1):
            before, after = ranked(pairing.baseline, case), ranked(pairing.candidate, case)
            flaky = _is_noise(*([trial.score(sample.name) or 0 for trial in side] for side in (before, after)))
            shown = (before[-1], after[0]) if difference <= 0 else (before[0], after[-1])
            changes.append(CaseChange(case, *means, float(difference), flaky, *shown))
    return sorted(changes, key=lambda change: change.difference)


def _is_noise(before: Sequence[float], after: Sequence[float]) -> bool:
    """Whether the sides overlap, and dealing their trials out anew would often part the means as far."""
    if max(before) < min(after) or max(after) < min(before):
        return False
    spread = math.sqrt(variance([*before, *after]) * (1 / len(before) + 1 / len(after)))
    return abs(fmean(after) - fmean(before)) < CLEAR * spread
